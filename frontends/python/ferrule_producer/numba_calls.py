"""Calls from Numba code to functions of other languages, and tuples that stand for structs."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.core.errors import TypingError
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import intrinsic

from ferrule_producer.model import Contract, Parameter
from ferrule_producer.numba_types import result_type, stored_type, value_steps, value_type

import_recipes: dict[str, str] = {}
"""How each declared function is called, by its name."""


def converts(given: Any, wanted: Any) -> bool:
    """Numba widens arithmetic on its own, so numbers may narrow again. But a float is no integer."""
    if isinstance(wanted, types.BaseTuple):
        same_shape = isinstance(given, types.BaseTuple) and len(given) == len(wanted)
        return same_shape and all(map(converts, given, wanted))
    if isinstance(given, types.Integer | types.Boolean):
        return True
    return isinstance(given, types.Number) and not isinstance(wanted, types.Integer | types.Boolean)


def convert(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    if not isinstance(wanted, types.BaseTuple):
        return context.cast(builder, value, given, wanted)
    parts = zip(cgutils.unpack_tuple(builder, value, len(given)), given, wanted, strict=True)
    return context.make_tuple(builder, wanted, [convert(context, builder, *part) for part in parts])


def flatten(context: Any, builder: Any, value: Any, kind: Any) -> Iterator[Any]:
    if not isinstance(kind, types.BaseTuple):
        yield context.get_value_as_argument(builder, kind, value)
        return
    for part, part_kind in zip(cgutils.unpack_tuple(builder, value, len(kind)), kind, strict=True):
        yield from flatten(context, builder, part, part_kind)


def check_argument(contract: Contract, parameter: Parameter, given: Any) -> None:
    if parameter.array is None:
        wanted = value_type(contract, parameter.type)
        fits = converts(given, wanted)
    else:
        element = stored_type(contract, parameter.type)
        wanted = (
            f"a {'' if parameter.array.read_only else 'writable '}{'dense ' * parameter.array.dense}array of {element}"
        )
        fits = isinstance(given, types.Array | types.CPointer) and given.dtype == element
        if isinstance(given, types.Array):
            fits &= (given.layout == "C" or not parameter.array.dense) and (given.mutable or parameter.array.read_only)
    if not fits:
        raise TypingError(f"'{contract.name}' takes {wanted} as '{parameter.name}', but is given {given}")


def foreign_function_type(contract: Contract) -> Any:
    result = result_type(contract)
    import_recipes[contract.name] = ", ".join(step for entry in contract.parameters for step in value_steps(entry))

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        physical: list[Any] = []
        values = cgutils.unpack_tuple(builder, packed[0], len(contract.parameters))
        for parameter, value, given in zip(contract.parameters, values, signature.args[0], strict=True):
            if parameter.array is None:
                wanted = value_type(contract, parameter.type)
                physical += flatten(context, builder, convert(context, builder, value, given, wanted), wanted)
            else:
                pointer = (
                    context.make_array(given)(context, builder, value).data if isinstance(given, types.Array) else value
                )
                physical.append(builder.bitcast(pointer, cgutils.voidptr_t))
        returned = ir.VoidType() if result == types.void else context.get_data_type(result)
        callee_type = ir.FunctionType(returned, [value.type for value in physical])
        call = builder.call(cgutils.get_or_insert_function(builder.module, callee_type, contract.name), physical)
        if result == types.void:
            return context.get_dummy_value()
        return context.data_model_manager[result].from_data(builder, call)

    def call_foreign(typing_context: Any, *arguments: Any) -> Any:
        if len(arguments) != len(contract.parameters):
            raise TypingError(
                f"'{contract.name}' takes {len(contract.parameters)} arguments, but is given {len(arguments)}"
            )
        for parameter, given in zip(contract.parameters, arguments, strict=True):
            check_argument(contract, parameter, given)
        return result(types.StarArgTuple.from_types([types.unliteral(given) for given in arguments])), generate

    call_foreign.__name__ = contract.name
    handle = intrinsic(call_foreign)
    cuda_target.typing_context.refresh()
    return cuda_target.typing_context.resolve_value_type(handle)


def result_converter(contract: Contract) -> Any:
    """A device function that turns what a Numba function returns into the contract's result."""
    wanted = result_type(contract)

    def as_result(typing_context: Any, given: Any) -> Any:
        if not converts(given, wanted):
            raise TypingError(f"'{contract.name}' returns {given}, but its contract says {wanted}")
        return wanted(given), lambda context, builder, _, values: convert(context, builder, values[0], given, wanted)

    return intrinsic(as_result)
