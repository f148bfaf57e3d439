"""Ferrule: one module from GPU code in several languages."""

from ferrule._declarations import contract, declare

__all__ = ["contract", "declare"]
