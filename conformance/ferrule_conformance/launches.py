"""Writes and runs the kernels of the launch cases, which every producer of kernels can take part in."""

from collections.abc import Iterator

from ferrule_conformance.callers import CallerWriter, Kernel
from ferrule_conformance.cell import CellRunner, Source
from ferrule_conformance.manifest import Frontend, InexpressibleError
from ferrule_conformance.model import Body, Case, Matrix, Uniform
from ferrule_conformance.npy import write_array
from ferrule_conformance.spelling import Typed
from ferrule_conformance.values import THREADS, number

BLOCKS = 4
SHAPE = {"threads": THREADS, "block": THREADS // BLOCKS, "blocks": BLOCKS}
MATRIX_SIZES = ("rows", "columns", "stride0", "stride1")


def parameters_of(case: Case) -> Iterator[tuple[str, Uniform | Matrix]]:
    """Those that a case has to itself."""
    for index, argument in enumerate(case.arguments):
        if isinstance(argument, Uniform | Matrix):
            yield f"{case.symbol}_{index}", argument


def launch_contract(frontend: Frontend, kernel: Kernel) -> str:
    parameters, clauses = kernel.array_contracts(), frontend.say("launch_clauses", **SHAPE).splitlines()
    for name, argument in (each for case in kernel.cases for each in parameters_of(case)):
        if isinstance(argument, Uniform):
            parameters.append(f"{name}: {argument.type}")
            continue
        rows, columns, *strides = sizes = [f"{name}_{size}" for size in MATRIX_SIZES]
        parameters += [
            f"{name}: read f32[{rows}, {columns}] strides [{', '.join(strides)}]",
            *(f"{size}: i64" for size in sizes),
        ]
        clauses.append(f"requires {rows} >= {THREADS} && {columns} >= 2")
    return "\n  ".join([f"kernel {kernel.name}({', '.join(parameters)})", *clauses])


class LaunchWriter(CallerWriter):
    def numbers(self, case: Case) -> Iterator[Typed]:
        own = {id(argument): name for name, argument in parameters_of(case)}
        for argument in case.arguments:
            if isinstance(argument, Uniform):
                yield own[id(argument)], argument.type
            elif isinstance(argument, Matrix):
                name = own[id(argument)]
                yield from ((self.say(f"matrix_{size}", name=name), "i64") for size in ("rows", "columns"))
                yield self.say("matrix_element", name=name, column=1), "f32"
            else:
                yield from ((value, case.result.type) for value in self.loads(argument, case.overruns))

    def call(self, case: Case) -> str:
        numbers = list(self.numbers(case))
        return (
            self.checksum(numbers)
            if case.function.body is Body.CHECKSUM
            else self.convert(*numbers[-1], case.result.type)
        )

    def definition(self) -> str:
        parameters = {}
        for name, argument in (each for case in self.kernel.cases for each in parameters_of(case)):
            template, kind = ("value", argument.type) if isinstance(argument, Uniform) else ("matrix", "f32")
            parameters[name] = self.say(f"{template}_parameter", name=name, type=self.type(kind))
        return self.kernel_text(parameters, SHAPE)


def write_kernels(frontend: Frontend, kernels: list[Kernel]) -> str:
    writers = [LaunchWriter(frontend, kernel) for kernel in kernels]
    return writers[0].file([], [writer.definition() for writer in writers])


class LaunchRunner(CellRunner):
    """Its cell's caller is the host."""

    def obstacle(self, case: Case) -> str | None:
        try:
            self.cell.callee.refuse_what_it_lacks(case.name, "kernel")
            write_kernels(self.cell.callee, [Kernel("probe", [case])])
        except InexpressibleError as error:
            return str(error)
        return None

    def sources(self, kernels: list[Kernel]) -> list[Source]:
        frontend = self.cell.callee
        contracts = [launch_contract(frontend, each) for each in kernels if "kernel" not in frontend.own_contracts]
        return [Source(frontend, "kernels", write_kernels(frontend, kernels), contracts)]

    def other_arguments(self, kernel: Kernel) -> list[str]:
        words = []
        for name, argument in (each for case in kernel.cases for each in parameters_of(case)):
            if isinstance(argument, Uniform):
                words.append(f"{name}={number(argument.type, argument.bits)!r}")
                continue
            rows = list(zip(*argument.columns, strict=True))
            shape = (len(rows), len(argument.columns))
            write_array(self.folder / f"{name}.npy", "f32", shape, [bits for row in rows for bits in row])
            words.append(f"{name}={name}.npy")
        return words
