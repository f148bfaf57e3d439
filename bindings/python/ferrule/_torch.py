"""A kernel as a `torch.library` custom operator."""

from typing import Any

import torch

from ferrule import _tensors
from ferrule._errors import ContractError
from ferrule._module import Kernel, python_name

NUMBERS = {
    "bool": "bool",
    **dict.fromkeys(("f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"), "float"),
    **{f"{sign}{bits}": "SymInt" for sign in "iu" for bits in (8, 16, 32, 64)},
}

AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradMeta")

libraries: dict[str, torch.library.Library] = {}
"""By operator. A library takes its registrations with it when it is destroyed."""


def register_autograd(name: str, kernel: str, parameters: list[str], mutated: list[str]) -> None:
    """PyTorch's own rule for an operator without results lets what it writes pass for a constant."""
    namespace, _, short_name = name.partition("::")
    overload = getattr(getattr(torch.ops, namespace), short_name).default

    def refuse(parameter: str, problem: str | None) -> None:
        if problem is not None:
            raise ContractError(f"cannot launch {kernel!r}: {parameter!r} {problem}")

    def launch(keys: torch.DispatchKeySet, *arguments: object) -> None:
        named = zip(parameters, arguments, strict=True)
        tensors = {parameter: value for parameter, value in named if isinstance(value, torch.Tensor)}
        written = {parameter: tensors[parameter] for parameter in mutated if parameter in tensors}
        sources = [tensor for tensor in tensors.values() if tensor.requires_grad and torch.is_grad_enabled()]
        for parameter, tensor in tensors.items():
            if _tensors.has_tangent(tensor):
                refuse(parameter, "has a forward-mode tangent, and the kernel has no derivative")
        for parameter, tensor in written.items():
            refuse(parameter, _tensors.write_problem(tensor, bool(sources) and _tensors.is_differentiable(tensor)))
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)
        for tensor in written.values() if sources else ():
            _tensors.note_write(tensor, kernel, sources)

    libraries[name] = torch.library.Library(namespace, "FRAGMENT")
    for key in AUTOGRAD_KEYS:
        libraries[name].impl(short_name, launch, key, with_keyset=True)


def register(kernel: Kernel, name: str) -> Any:
    declared, names, mutated = [], [], []
    for index, parameter in enumerate(kernel._parameters()):
        if parameter["is_derived"]:
            continue
        spelled = python_name(parameter["name"])
        if parameter["is_array"]:
            kind = "Tensor" + f"(a{index}!)" * parameter["is_written"] + "?" * parameter["is_optional"]
        elif (kind := NUMBERS.get(parameter["element"], "")) == "":
            raise ContractError(
                f"cannot make an operator of {kernel.__name__!r}: {spelled!r} is {parameter['text']}, "
                "and an operator takes only tensors and numbers"
            )
        declared.append(f"{kind} {spelled}")
        names.append(spelled)
        if parameter["is_written"]:
            mutated.append(spelled)

    def launch(*arguments: object, **keywords: object) -> None:
        kernel(*arguments, **keywords)

    if name in libraries:
        libraries.pop(name)._destroy()
    # Without the tag, a compiler may hand over the same elements under strides that the contract refuses.
    schema, tags = f"({', '.join(declared)}) -> ()", (torch.Tag.needs_exact_strides,)
    operator = torch.library.custom_op(name, launch, mutates_args=mutated, schema=schema, tags=tags)
    operator.register_fake(lambda *_, **__: None)
    register_autograd(name, kernel.__name__, names, mutated)
    return operator
