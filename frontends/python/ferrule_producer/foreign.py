"""What `ferrule.declare` returns: one object that both Triton and Numba can call."""

from functools import cached_property
from typing import Any

from ferrule_producer.model import Contract


class ForeignFunction:
    __triton_builtin__ = True

    def __init__(self, contract: Contract) -> None:
        self.contract = contract

    def __call__(self, *arguments: Any, _semantic: Any = None) -> Any:
        if _semantic is None:
            raise RuntimeError(f"'{self.contract.name}' can be called only from a Triton or Numba function")
        from ferrule_producer.triton_producer import call_foreign

        return call_foreign(self.contract, arguments, _semantic)

    @cached_property
    def _numba_type_(self) -> Any:
        from ferrule_producer.numba_calls import foreign_function_type

        return foreign_function_type(self.contract)
