"""Compiles the Triton and Numba functions of one Python file to PTX. ../frontend.cpp describes the protocol."""
