"""A kernel as a `torch.library` custom operator."""

from typing import Any

import torch

from ferrule._errors import ContractError
from ferrule._module import Kernel, python_name

NUMBERS = {
    "bool": "bool",
    **dict.fromkeys(("f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"), "float"),
    **{f"{sign}{bits}": "SymInt" for sign in "iu" for bits in (8, 16, 32, 64)},
}


def register(kernel: Kernel, name: str) -> Any:
    declared, mutated = [], []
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
        if parameter["is_written"]:
            mutated.append(spelled)

    def launch(*arguments: object, **keywords: object) -> None:
        kernel(*arguments, **keywords)

    # Without the tag, a compiler may hand over the same elements under strides that the contract refuses.
    schema, tags = f"({', '.join(declared)}) -> ()", (torch.Tag.needs_exact_strides,)
    operator = torch.library.custom_op(name, launch, mutates_args=mutated, schema=schema, tags=tags)
    operator.register_fake(lambda *_, **__: None)
    return operator
