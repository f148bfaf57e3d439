"""Ferrule: one module from GPU code in several languages, and launches that are checked against contracts."""

from typing import TYPE_CHECKING

from ferrule._declarations import contract, declare
from ferrule._errors import ContractError, Error, KernelFault, LinkError, TrustWarning
from ferrule._imports import import_late
from ferrule._linking import link

__all__ = [
    "ContractError",
    "Error",
    "Functional",
    "Kernel",
    "KernelFault",
    "LinkError",
    "Module",
    "TrustWarning",
    "contract",
    "declare",
    "link",
    "load",
    "serve",
    "synchronize",
]

if TYPE_CHECKING:
    from ferrule._functional import Functional
    from ferrule._module import Kernel, Module, load, synchronize
    from ferrule._serving import serve
else:
    # The linker imports this package with its Python inputs, under any interpreter, so the extension loads late.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
        module = {"serve": "ferrule._serving", "Functional": "ferrule._functional"}.get(name, "ferrule._module")
        globals()[name] = getattr(import_late(module), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
