"""`cuda.jit(debug=True)`, under which a failed `assert`, a `raise` or a division by zero reaches the host.

Numba's launcher reads those from variables that it adds to the kernel. Here they fail an assertion, as CUDA C++ does.
"""

import os
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic


def fail_assertion(context: Any, builder: Any, code: Any) -> None:
    def text(string: str) -> Any:
        return context.insert_string_const_addrspace(builder, string)

    line, size_of_letter = ir.IntType(32)(code.co_firstlineno), ir.IntType(64)(1)
    arguments = [
        text(f"{code.co_name} raises no exception"),
        text(os.path.basename(code.co_filename)),
        line,
        text(code.co_name),
        size_of_letter,
    ]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "__assertfail"), arguments)


def reporting_exceptions(function: Any) -> Any:
    """Calls a device function, and looks at the status that Numba's own callers would only pass on."""

    def call_and_check(typing_context: Any, *arguments: Any) -> Any:
        given = tuple(types.unliteral(kind) for kind in arguments)
        compiled = function.compile_device(given)

        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            context.add_linking_libs([compiled.library])
            values = cgutils.unpack_tuple(builder, packed[0], len(given))
            status, result = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values)
            with cgutils.if_unlikely(builder, status.is_error):
                fail_assertion(context, builder, function.py_func.__code__)
            return result

        return compiled.signature.return_type(types.StarArgTuple.from_types(given)), generate

    return intrinsic(call_and_check)
