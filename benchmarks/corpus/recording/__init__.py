"""Runs a Triton package's own host code on CPU tensors, and writes each kernel's first launch as a contract.

No kernel runs. This is a process of its own, since it replaces parts of Triton and PyTorch.
"""
