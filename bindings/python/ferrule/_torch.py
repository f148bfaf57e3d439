"""Registers operators with PyTorch's dispatcher, and among them a kernel that mutates its arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ferrule import _native, _tensors
from ferrule._errors import ContractError
from ferrule._functional import Input, list_inputs
from ferrule._module import Kernel, python_name

Key = torch.DispatchKey

libraries: dict[str, torch.library.Library] = {}
"""By operator. A library takes its registrations with it when it is destroyed."""


def declare(parameter: Input, alias: str = "") -> str:
    if parameter.is_array:
        kind = f"Tensor{alias}" + "?" * parameter.is_optional
    else:
        kind = "bool" if parameter.element == "bool" else "SymInt" if parameter.element[0] in "iu" else "float"
    return f"{kind} {python_name(parameter.name)}"


def define(
    name: str,
    schema: str,
    backend: _native.OperatorBackend,
    fake: Callable[..., Any],
    record: Callable[..., Any],
    tags: Sequence[torch.Tag] = (),
) -> Any:
    """`record` is for a call that autograd may have to know of. It takes a function that goes on with the call, and
    then the arguments. An operator that has this name already is replaced."""
    namespace, separator, short_name = name.partition("::")
    if not (separator and namespace.isidentifier() and short_name.isidentifier()):
        raise ValueError(f"an operator's name has the form 'namespace::name', but is {name!r}")
    if name in libraries:
        libraries.pop(name)._destroy()
    library = libraries[name] = torch.library.Library(namespace, "FRAGMENT")
    library.define(short_name + schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    overload = getattr(getattr(torch.ops, namespace), short_name).default

    def leads_to_backend(keys: torch.DispatchKeySet) -> bool:
        key = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
        return key in (Key.CPU, Key.CUDA) and not torch._C._dispatch_has_kernel_for_dispatch_key(name, key)

    def enter_autograd(keys: torch.DispatchKeySet, *arguments: object) -> Any:
        def go_on(*arguments: object) -> Any:
            with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
                return overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

        return record(go_on, *arguments)

    shortcut = _native.AutogradShortcut(
        backend, _tensors.uncompiled(leads_to_backend), _tensors.uncompiled(enter_autograd)
    )
    library.impl(short_name, backend, "CompositeExplicitAutograd")
    library.impl(short_name, shortcut, "Autograd", with_keyset=True)
    torch.library.register_fake(name, fake, lib=library)
    return overload


def refuse(kernel: Kernel, parameter: str, problem: str | None) -> None:
    if problem is not None:
        raise ContractError(f"cannot launch {kernel.__name__!r}: {python_name(parameter)!r} {problem}")


def find_tensors(kernel: Kernel, inputs: Sequence[Input], arguments: Sequence[object]) -> dict[str, torch.Tensor]:
    """Refuses those of forward-mode AD, whose tangents the operator would drop."""
    named = zip(inputs, arguments, strict=False)
    tensors = {parameter.name: value for parameter, value in named if isinstance(value, torch.Tensor)}
    for name, tensor in tensors.items():
        if _tensors.has_tangent(tensor):
            refuse(kernel, name, "has a forward-mode tangent, and the kernel has no derivative")
    return tensors


def register(kernel: Kernel, name: str) -> Any:
    inputs = list_inputs(kernel, keeps_written=True)
    aliases = {each["name"]: f"(a{slot}!)" for slot, each in enumerate(kernel._parameters()) if each["is_written"]}

    def record(go_on: Callable[..., None], *arguments: object) -> None:
        """PyTorch's own rule for an operator without results lets what it writes pass for a constant."""
        tensors = find_tensors(kernel, inputs, arguments)
        written = {parameter: tensor for parameter, tensor in tensors.items() if parameter in aliases}
        sources = [tensor for tensor in tensors.values() if tensor.requires_grad and torch.is_grad_enabled()]
        for parameter, tensor in written.items():
            gains_gradient = bool(sources) and _tensors.is_differentiable(tensor)
            refuse(kernel, parameter, _tensors.write_problem(tensor, gains_gradient))
        go_on(*arguments)
        for tensor in written.values():
            _tensors.note_write(tensor, kernel.__name__, sources)

    schema = f"({', '.join(declare(each, aliases.get(each.name, '')) for each in inputs)}) -> ()"
    backend = _native.OperatorBackend(kernel, [kernel._slot(each.name) for each in inputs], [], [], None, None)
    # Without the tag, a compiler may hand over the same elements under strides that the contract refuses.
    return define(name, schema, backend, lambda *_: None, record, [torch.Tag.needs_exact_strides])
