"""What Triton's JIT reads off a launch's arguments, read off a contract."""

from typing import Any

import triton.language as tl

from ferrule_producer import triton_release, wrappers
from ferrule_producer.model import Contract, ContractError, Json, Parameter, Type, TypeName

FLOATS = {"f8e4m3": "fp8e4nv", "f8e5m2": "fp8e5", "f16": "fp16", "f32": "fp32", "f64": "fp64", "bool": "u1"}
OPTIONS = ["num_warps", "num_ctas", "num_stages", "maxnreg", "enable_fp_fusion"]


def type_name(contract: Contract, declared: Type, is_array: bool = False) -> str:
    if not declared.scalar:
        raise ContractError(contract, f"Triton has no type for '{declared.name or declared.kind}'")
    return "*" * is_array + FLOATS.get(declared.scalar, declared.scalar)


def as_triton(value: object) -> object:
    return tl.str_to_ty(FLOATS.get(value, value), None) if isinstance(value, TypeName) else value


def stated_options(contract: Contract, is_gluon: bool) -> dict[str, object]:
    kinds = ["descriptor", "layout"] if is_gluon else ["descriptor"]
    of_arrays = [f"{parameter.name}_{kind}" for parameter in contract.parameters if parameter.array for kind in kinds]
    contract.check_options("Triton", OPTIONS + of_arrays)
    options = {name: value for name, value in contract.options.items() if name in OPTIONS}
    if contract.block is None:
        return options
    if contract.block[1:] != [1, 1] or contract.block[0] < 32 or contract.block[0].bit_count() != 1:
        raise ContractError(contract, "the block of a Triton kernel is num_warps * 32: a constant power of two from 32")
    return {"num_warps": contract.block[0] // 32} | options


class Specialisation:
    """Splits a kernel's parameters into those that are passed and those that are compiled in."""

    def __init__(self, function: Any, contract: Contract) -> None:
        self.contract = contract
        self.kernel = wrappers.jit_function(function)
        self.is_gluon = wrappers.is_gluon(function)
        stated = {name: self.constant(value) for name, value in contract.constants.items()}
        stated |= stated_options(contract, self.is_gluon)
        ours = {parameter.name for parameter in contract.parameters}
        tuned = wrappers.first_config(function, stated)
        values = {name: value for name, value in tuned.items() if name not in ours} | stated
        self.options = {name: values[name] for name in OPTIONS if name in values}

        heuristics = {name: rule for name, rule in wrappers.heuristics(function).items() if name not in values}
        free = [parameter for parameter in self.kernel.params if parameter.name not in {*values, *heuristics}]
        for parameter in free:
            if parameter.is_constexpr and not parameter.has_default:
                raise ContractError(contract, f"'{contract.name}' needs a clause 'const {parameter.name} = ...'")
        self.passed = contract.match_parameters(
            [parameter.name for parameter in free if not parameter.is_constexpr],
            {parameter.name for parameter in free if not parameter.has_default},
        )
        self.constants = {
            parameter.name: values.get(parameter.name, parameter.default)
            for parameter in self.kernel.params
            if parameter.name not in self.passed and parameter.name not in heuristics
        }
        for parameter in self.kernel.params:
            if ours_now := self.passed.get(parameter.name):
                self.fix_if_known(parameter, ours_now)
        for name, rule in heuristics.items():
            (self.options if name in OPTIONS else self.constants)[name] = self.apply_heuristic(name, rule)
        if self.options.get("num_ctas", 1) not in (1, 2, 4, 8, 16):
            raise ContractError(contract, "'num_ctas' is 1, 2, 4, 8 or 16")

    def constant(self, value: object) -> object:
        if self.is_gluon:
            from ferrule_producer import gluon_layouts

            if gluon_layouts.is_layout(value):
                return gluon_layouts.parse(str(value), self.contract.constants, self.contract)
        return as_triton(value)

    def fix_if_known(self, theirs: Any, ours: Parameter) -> None:
        is_absent = ours.array is not None and ours.array.absent
        if is_absent or (ours.is_one and ours.type.scalar != "bool" and not theirs.do_not_specialize):
            self.constants[theirs.name] = None if is_absent else 1
            del self.passed[theirs.name]

    def apply_heuristic(self, name: str, rule: Any) -> object:
        arrays = {theirs: object() for theirs, ours in self.passed.items() if ours.array}
        try:
            return rule(wrappers.Known(self.constants | arrays))
        except (wrappers.UnknownError, AttributeError, TypeError):
            clause = "option" if name in OPTIONS else "const"
            raise ContractError(
                self.contract,
                f"@heuristics computes '{name}' from a launch's arguments, "
                f"so '{self.contract.name}' needs a clause '{clause} {name} = ...'",
            ) from None

    def box(self, parameter: Parameter) -> list[int] | None:
        """The block shape of an array that the kernel takes as a tensor descriptor."""
        option = f"{parameter.name}_descriptor"
        if option not in self.contract.options or parameter.array is None:
            return None
        known = self.constants | self.contract.constants
        words = [word.strip() for word in str(self.contract.options[option]).split(",")]
        box = [int(word) if word.isdecimal() else known.get(word) for word in words]
        extents = [extent for extent in box if isinstance(extent, int)]
        if len(box) != len(extents) or len(box) != parameter.array.rank:
            raise ContractError(
                self.contract, f"'{option}' needs a number or a constant for each axis of '{parameter.name}'"
            )
        return extents

    def shared_layout(self, parameter: Parameter, box: list[int]) -> str:
        """The end of a descriptor's type. Gluon has the layout of its block there, where Triton picks that itself."""
        if not self.is_gluon:
            return ""
        from ferrule_producer import gluon_layouts

        text = self.contract.options.get(f"{parameter.name}_layout")
        if text is None:
            element = tl.str_to_ty(type_name(self.contract, parameter.type), None)
            return f",{gluon_layouts.default_for_descriptor(box, element)!r}"
        return f",{gluon_layouts.parse(str(text), self.constants | self.contract.constants, self.contract)!r}"

    def signature(self) -> dict[str, str]:
        signature = dict.fromkeys(self.kernel.arg_names, "constexpr")
        for name, parameter in self.passed.items():
            box = self.box(parameter)
            spelled = type_name(self.contract, parameter.type, parameter.array is not None and not box)
            signature[name] = f"tensordesc<{spelled}{box}{self.shared_layout(parameter, box)}>" if box else spelled
        return signature

    def attributes(self) -> dict[tuple[int], list[list[object]]]:
        aligned = (name for name, ours in self.passed.items() if ours.multiple_of_16 and not self.box(ours))
        return {(self.kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}

    def steps(self, descriptors: list[Json]) -> list[str]:
        """The recipe. Triton says how it wants each descriptor, or nothing if the target has no TMA."""
        steps = []
        layouts = iter(descriptors)
        for parameter in self.passed.values():
            name, axes = parameter.name, range(len(self.box(parameter) or ()))
            if not axes:
                steps.append(name)
                continue
            strides = [f"i64(stride({name}, {axis}))" for axis in axes]
            if layout := next(layouts, None):
                if layout["fp4_padded"]:
                    raise ContractError(
                        self.contract, f"Ferrule cannot make '{name}' a descriptor that pads 4-bit floats"
                    )
                swizzle = (0, 32, 64, 128)[layout["swizzle"]]
                steps.append(f"descriptor({name}, {swizzle}, {', '.join(map(str, layout['block_size']))})")
            else:
                steps += [name, *(f"i64(extent({name}, {axis}))" for axis in axes), *strides]
                steps += ["u8(0)"] * triton_release.DESCRIPTOR_FLAGS
            steps += [*(f"i32(extent({name}, {axis}))" for axis in axes), *strides]
        return steps
