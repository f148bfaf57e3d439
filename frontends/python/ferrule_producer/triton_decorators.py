"""Does at the link what `@triton.autotune` and `@triton.heuristics` do at each launch, or refuses the kernel.

A module has no Python in it. What these decorators compute must follow from the contract, and what they do to memory
cannot be kept. The autotuner's `reset_to_zero`, `restore_value` and `post_hook` only undo its own trial runs, of which
there are none here.
"""

import dis
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import triton
from triton.runtime import Autotuner, Heuristics

from ferrule_producer import wrappers
from ferrule_producer.model import Contract, ContractError
from ferrule_producer.triton_placeholders import Placeholder, UnknownError

OPTIONS = ["num_warps", "num_ctas", "num_stages", "maxnreg", "enable_fp_fusion"]
"""Those that a contract can state."""

Values = dict[str, Any]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from instructions(inner)


def is_self_contained(value: Any, callers: tuple[object, ...] = ()) -> bool:
    """Whether it leads to nothing that could be changed. A function of this kind can change only its arguments."""
    if isinstance(value, tuple):
        return all(is_self_contained(part, callers) for part in value)
    if isinstance(value, int | float | str | triton.language.constexpr | None) or any(value is f for f in callers):
        return True
    if inspect.ismodule(value) or callable(value):
        home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or ""
        if home.partition(".")[0] in ("triton", "math"):
            return True
    if not inspect.isfunction(value):
        return False
    reached = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    reached += [cell.cell_contents for cell in value.__closure__ or ()]
    for instruction in instructions(value.__code__):
        is_outer_store = instruction.opname == "STORE_DEREF" and instruction.argval in value.__code__.co_freevars
        if is_outer_store or instruction.opname in ("STORE_GLOBAL", "IMPORT_NAME"):
            return False
        if instruction.opname == "LOAD_GLOBAL":
            reached.append(value.__globals__.get(instruction.argval))
    return is_self_contained(tuple(reached), (*callers, value))


class Decorators:
    """Goes through a kernel's decorators from the outside in, as a launch does."""

    def __init__(self, function: Any, contract: Contract, arguments: Values, stated: Values) -> None:
        self.contract = contract
        self.arguments = arguments
        self.stated = stated
        self.supplied: Values = {}
        """The keyword arguments that they add. What the contract states is left out, since that wins."""
        *outer, kernel = wrappers.layers(function)
        for layer in outer:
            if isinstance(layer, Autotuner):
                self.tune(layer)
            elif type(layer).run is Heuristics.run:
                self.apply_heuristics(layer)
            else:
                raise self.refusal(f"the decorator {type(layer).__name__}")
        if kernel.pre_run_hooks:
            raise self.refusal("a hook from add_pre_run_hook")

    def refusal(self, what: str) -> ContractError:
        return ContractError(
            self.contract,
            f"'{self.contract.name}' has {what}, which Triton runs before the kernel and a module cannot; "
            "do its work before each launch, and link the kernel without it",
        )

    def known(self) -> Values:
        return self.arguments | self.supplied | self.stated

    def apply_heuristics(self, layer: Any) -> None:
        for name, rule in layer.values.items():
            if name in self.stated:
                continue
            try:
                self.supplied[name] = value = rule(self.known())
                if isinstance(value, Placeholder):
                    raise UnknownError
            except (UnknownError, KeyError, TypeError):
                raise ContractError(
                    self.contract,
                    f"@heuristics computes '{name}' from a launch's arguments, so {self.needs([name])}",
                ) from None

    def needs(self, names: list[str]) -> str:
        clauses = " and ".join(f"'{'option' if name in OPTIONS else 'const'} {name} = ...'" for name in names)
        return f"'{self.contract.name}' needs {'a clause' if len(names) == 1 else 'the clauses'} {clauses}"

    def agrees(self, config: Any) -> bool:
        return all(self.stated.get(name, value) == value for name, value in config.all_kwargs().items())

    def tune(self, tuner: Any) -> None:
        if tuner.user_defined_pre_hook and len(tuner.configs) > 1:
            raise self.refusal("a pre_hook on @autotune")
        # A contract may state values that no config has. What all configs share still holds for it.
        configs = self.prune(tuner)[:1] or tuner.configs
        first, *others = (config.all_kwargs() for config in configs)
        passed = {parameter.name for parameter in self.contract.parameters}
        for name, value in first.items():
            if name not in {*self.stated, *passed} and all(name in row and row[name] == value for row in others):
                self.supplied[name] = value
        for hook in {config.pre_hook for config in configs if config.pre_hook}:
            self.run_hook(hook)

    def prune(self, tuner: Any) -> list[Any]:
        """The configs that agree with the contract. Pruning may remove wrong ones, such as too small a block."""
        agreeing = list(filter(self.agrees, tuner.configs))
        if tuner.early_config_prune is None or len(agreeing) < 2:
            return agreeing
        takes_keywords = inspect.getfullargspec(tuner.early_config_prune).varkw is not None
        try:
            kept = tuner.early_config_prune(tuner.configs, self.known(), **(self.known() if takes_keywords else {}))
            if chosen := list(filter(self.agrees, kept)):
                return chosen
        # It may also ask for a GPU.
        except (UnknownError, Exception):
            pass
        first, *others = (config.kwargs for config in agreeing)
        if open_names := [name for name in first if any(row.get(name) != first[name] for row in others)]:
            raise ContractError(
                self.contract, f"prune_configs_by chooses the config at each launch, so {self.needs(open_names)}"
            )
        return agreeing

    def run_hook(self, hook: Callable[[Values], object]) -> None:
        """It may only set the block shapes of descriptors, which the placeholders note."""
        try:
            if not is_self_contained(hook):
                raise UnknownError
            hook(self.known())
        except (UnknownError, Exception):
            raise self.refusal("a pre_hook in its config") from None
