"""Compiles a Triton kernel as far as PTX, without a GPU."""

from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.runtime import JITFunction

from ferrule_producer.model import Contract, ContractError, Parameter, Target, Type, Unit

LANGUAGE = "Triton"
DEFAULT_WARPS = 4
FLOATS = {"f8e4m3": "fp8e4nv", "f8e5m2": "fp8e5", "f16": "fp16", "f32": "fp32", "f64": "fp64", "bool": "u1"}


def type_name(contract: Contract, declared: Type, is_array: bool = False) -> str:
    if not declared.scalar:
        raise ContractError(contract, f"Triton has no type for '{declared.name or declared.kind}'")
    return "*" * is_array + FLOATS.get(declared.scalar, declared.scalar)


def warp_count(contract: Contract) -> int:
    if contract.block is None:
        return DEFAULT_WARPS
    if contract.block[1:] != [1, 1] or contract.block[0] < 32 or contract.block[0].bit_count() != 1:
        raise ContractError(contract, "the block of a Triton kernel is num_warps * 32: a constant power of two from 32")
    return contract.block[0] // 32


def bind_parameters(kernel: Any, contract: Contract) -> tuple[dict[str, Parameter], dict[str, object]]:
    """Splits the kernel's parameters into those that are passed and those that are compiled in."""
    free = [parameter for parameter in kernel.params if parameter.name not in contract.constants]
    for parameter in free:
        if parameter.is_constexpr and not parameter.has_default:
            raise ContractError(contract, f"'{contract.name}' needs a clause 'const {parameter.name} = ...'")
    passed = contract.match_parameters(
        [parameter.name for parameter in free if not parameter.is_constexpr],
        {parameter.name for parameter in free if not parameter.has_default},
    )
    fixed = (parameter for parameter in kernel.params if parameter.name not in passed)
    return passed, {parameter.name: contract.constants.get(parameter.name, parameter.default) for parameter in fixed}


def run_stages(source: Any, warps: int, target: Target) -> tuple[str, dict[str, Any]]:
    """`triton.compile` would go on to ptxas, which refuses a call into another language."""
    gpu = GPUTarget("cuda", target.architecture, 32)
    backend = make_backend(gpu)
    options = backend.parse_options({"num_warps": warps})
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    code = source.make_ir(gpu, options, backend.get_codegen_implementation(options), backend.get_module_map(), context)
    metadata = {"target": gpu, **vars(options)}
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    for name, stage in stages.items():
        if name != "cubin":
            code = stage(code, metadata)
    return code, metadata


def compile_function(kernel: Any, contract: Contract, target: Target) -> list[Unit]:
    if not isinstance(kernel, JITFunction):
        raise ContractError(
            contract, f"'{contract.name}' is wrapped in @autotune or @heuristics; name its '.fn' instead"
        )
    if not contract.is_kernel:
        raise ContractError(contract, f"'{contract.name}' is a Triton kernel, so its contract starts with 'kernel'")
    passed, constants = bind_parameters(kernel, contract)
    signature = {
        name: type_name(contract, passed[name].type, passed[name].array is not None) if name in passed else "constexpr"
        for name in kernel.arg_names
    }
    aligned = (name for name, parameter in passed.items() if parameter.multiple_of_16)
    attributes = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    ptx, metadata = run_stages(ASTSource(kernel, signature, constants, attributes), warp_count(contract), target)

    # Should a release add another hidden parameter, the linker finds that this recipe is too short for the PTX.
    scratch = [metadata[size] for size in ("global_scratch_size", "profile_scratch_size") if size in metadata]
    steps = [parameter.name for parameter in passed.values()]
    steps += [f"scratch({size})" if size else "ptr(0)" for size in scratch]
    if metadata["name"] != contract.name:
        ptx = ptx.replace(f".entry {metadata['name']}(", f".entry {contract.name}(")
    recipes = {contract.name: ", ".join(steps)}
    return [Unit(LANGUAGE, contract.name, ptx, recipes, metadata["num_warps"] * 32, metadata["shared"])]


def explain(error: Exception, kernel: Any) -> tuple[int | None, str]:
    """The line of the kernel's file that is at fault, and why."""
    if not isinstance(error, CompilationError) or not hasattr(error.node, "lineno"):
        return None, f"{type(error).__name__}: {error}"
    decorators = len(kernel.raw_src) - len(kernel.src.splitlines())
    cause: BaseException = error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    return kernel.starting_line_number + decorators + error.node.lineno - 1, getattr(cause, "error_message", "") or str(
        cause
    )


def call_foreign(contract: Contract, arguments: Sequence[Any], semantic: Any) -> Any:
    """Calls a device function on each element of its broadcast arguments."""
    name = contract.name
    if len(arguments) != len(contract.parameters):
        raise TypeError(f"'{name}' takes {len(contract.parameters)} arguments, but is given {len(arguments)}")
    # Triton may give one element to several threads, and each of them makes the call.
    if (
        not arguments
        or contract.result.kind == "void"
        or any(p.array and not p.array.read_only for p in contract.parameters)
    ):
        raise TypeError(
            f"Triton can call only functions that have arguments and a result and write no array, unlike '{name}'"
        )
    tensors = []
    for argument, parameter in zip(arguments, contract.parameters, strict=True):
        wanted = tl.str_to_ty(type_name(contract, parameter.type, parameter.array is not None), None)
        value = argument.value if isinstance(argument, tl.constexpr) else argument
        if isinstance(value, int) or (isinstance(value, float) and wanted.is_floating()):
            value = semantic.scalar_constant(value, wanted)
        value = semantic.to_tensor(value)
        if value.dtype != wanted:
            raise TypeError(f"'{name}' takes {wanted} as '{parameter.name}', but is given {value.dtype}")
        tensors.append(value)
    widest = tensors[0]
    for tensor in tensors:
        widest, _ = semantic.broadcast_impl_value(widest, tensor)
    handles = [semantic.broadcast_impl_value(tensor, widest)[0].handle for tensor in tensors]
    result = tl.str_to_ty(type_name(contract, contract.result), None)
    if widest.type.is_block():
        result = widest.type.with_element_ty(result)
    call = semantic.builder.create_extern_elementwise("", "", name, handles, result.to_ir(semantic.builder), False)
    return tl.tensor(call, result)
