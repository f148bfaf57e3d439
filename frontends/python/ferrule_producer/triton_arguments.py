"""What Triton's JIT reads off a launch's arguments, read off a contract."""

from typing import Any

import triton.language as tl

from ferrule_producer import triton_release, wrappers
from ferrule_producer.model import Contract, ContractError, Json, Parameter, TypeName
from ferrule_producer.triton_decorators import OPTIONS, Decorators
from ferrule_producer.triton_placeholders import Descriptor, Placeholder
from ferrule_producer.triton_types import SPELLINGS, Passed, pass_argument, type_constant, type_name


def as_triton(value: object) -> object:
    return tl.str_to_ty(SPELLINGS.get(value, value), None) if isinstance(value, TypeName) else value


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

    def __init__(self, function: Any, contract: Contract, promotes: bool = True) -> None:
        self.contract = contract
        self.promotes = promotes
        self.kernel = wrappers.jit_function(function)
        self.is_gluon = wrappers.is_gluon(function)
        if not hasattr(self.kernel, "params"):
            raise ContractError(
                contract, f"'{contract.name}' was defined under TRITON_INTERPRET, and cannot be compiled"
            )
        stated = {name: self.constant(value) for name, value in contract.constants.items()}
        stated |= stated_options(contract, self.is_gluon)
        self.parameters = self.match_parameters(function, stated)
        arguments = {each.name: each.default for each in self.kernel.params if each.has_default}
        arguments |= {name: self.placeholder(ours) for name, ours in self.parameters.items()}
        supplied = Decorators(function, contract, arguments, stated).supplied
        # Triton takes its options from the same keywords as the kernel's arguments, and ignores the rest.
        self.options = supplied | {name: stated[name] for name in OPTIONS if name in stated}
        if self.options.get("num_ctas", 1) not in (1, 2, 4, 8, 16):
            raise ContractError(contract, "'num_ctas' is 1, 2, 4, 8 or 16")

        self.values = arguments | supplied | stated
        self.constants: dict[str, object] = {}
        self.passed: dict[str, Passed] = {}
        for theirs in self.kernel.params:
            if theirs.name not in self.values:
                raise ContractError(contract, f"'{contract.name}' needs a clause 'const {theirs.name} = ...'")
            self.add(theirs, theirs.name in stated)
        self.check_block_shapes()

    def match_parameters(self, function: Any, stated: dict[str, object]) -> dict[str, Parameter]:
        """The contract's parameters, by Triton's names for them."""
        ours = {parameter.name for parameter in self.contract.parameters}
        tuned = {name for config in wrappers.configs(function) for name in config} - ours
        given = {*stated, *tuned, *wrappers.heuristics(function)}
        free = [theirs for theirs in self.kernel.params if theirs.name not in given]
        for theirs in free:
            if theirs.is_constexpr and not theirs.has_default:
                raise ContractError(self.contract, f"'{self.contract.name}' needs a clause 'const {theirs.name} = ...'")
        return self.contract.match_parameters(
            [theirs.name for theirs in free if not theirs.is_constexpr],
            {theirs.name for theirs in free if not theirs.has_default},
        )

    def constant(self, value: object) -> object:
        if self.is_gluon:
            from ferrule_producer import gluon_layouts

            if gluon_layouts.is_layout(value):
                return gluon_layouts.parse(str(value), self.contract.constants, self.contract)
        return as_triton(value)

    def placeholder(self, ours: Parameter) -> object:
        if ours.array is None:
            return 1 if ours.is_one and ours.type.is_integer else Placeholder(ours)
        if ours.array.absent:
            return None
        is_descriptor = f"{ours.name}_descriptor" in self.contract.options
        return Descriptor(ours, self.is_gluon) if is_descriptor else Placeholder(ours)

    def add(self, theirs: Any, is_stated: bool) -> None:
        """Triton specialises no annotated parameter. A `const` is like a `tl.constexpr` that is given to a launch."""
        value, ours = self.values[theirs.name], self.parameters.get(theirs.name)
        if ours is None:
            is_plain = theirs.is_constexpr or (is_stated and not theirs.annotation_type)
            self.constants[theirs.name] = value if is_plain else type_constant(self.contract, theirs, value)
        elif theirs.annotation_type or isinstance(value, Placeholder) or (value == 1 and theirs.do_not_specialize):
            self.passed[theirs.name] = pass_argument(self.contract, theirs, ours, self.promotes)
        else:
            self.constants[theirs.name] = value

    def check_block_shapes(self) -> None:
        for name, ours in self.parameters.items():
            value = self.values[name]
            hooked = vars(value).get("block_shape") if isinstance(value, Descriptor) else None
            if hooked is not None and hooked != self.box(ours):
                raise ContractError(
                    self.contract,
                    f"the config's pre_hook gives '{name}' the block shape {hooked}, "
                    f"but '{ours.name}_descriptor' says {self.box(ours)}",
                )

    def box(self, parameter: Parameter) -> list[int] | None:
        """The block shape of an array that the kernel takes as a tensor descriptor."""
        option = f"{parameter.name}_descriptor"
        if option not in self.contract.options or parameter.array is None:
            return None
        known = self.values | self.contract.constants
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
        for name, (ours, spelled, *_) in self.passed.items():
            box, element = self.box(ours), type_name(self.contract, ours.type)
            signature[name] = f"tensordesc<{element}{box}{self.shared_layout(ours, box)}>" if box else spelled
        return signature

    def attributes(self) -> dict[tuple[int], list[list[object]]]:
        aligned = (name for name, (ours, *_) in self.passed.items() if ours.multiple_of_16 and not self.box(ours))
        return {(self.kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}

    def steps(self, descriptors: list[Json]) -> list[str]:
        """The recipe. Triton says how it wants each descriptor, or nothing if the target has no TMA."""
        steps = []
        layouts = iter(descriptors)
        for parameter, _, step, _ in self.passed.values():
            name, axes = parameter.name, range(len(self.box(parameter) or ()))
            if not axes:
                steps.append(step)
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
