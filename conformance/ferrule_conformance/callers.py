"""Writes the kernels that make the calls. A thread reads its row of each input, and fills its row of each output."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ferrule_conformance.manifest import Frontend
from ferrule_conformance.model import TABLE, Argument, Array, Body, Case, Memory, Table, Value
from ferrule_conformance.spelling import SPELLED_TABLE, Speller
from ferrule_conformance.values import THREADS, Struct, Type, leaves

ONE_BLOCK = {"threads": THREADS, "block": THREADS, "blocks": 1}


@dataclass
class Kernel:
    """Several cases in one launch."""

    name: str
    cases: list[Case]
    inputs: dict[str, list[list[int]]] = field(default_factory=dict)
    """The columns of the array `in_TYPE`, by type."""
    outputs: dict[str, list[Case]] = field(default_factory=dict)
    """The case that fills each column of `out_TYPE`."""
    scratch: dict[str, int] = field(default_factory=dict)
    """The arrays of f32 that are lent from global memory, and their columns."""

    def __post_init__(self) -> None:
        for case in self.cases:
            self.outputs.setdefault(case.result.type, []).append(case)
            for argument in case.arguments:
                if isinstance(argument, Memory) and argument.space == "global":
                    self.scratch[f"{case.symbol}_0"] = len(argument.columns)
                for scalar, column in columns_of(argument):
                    self.inputs.setdefault(stored_as(scalar), []).append(column)

    def arrays(self) -> Iterator[tuple[str, str, str, int]]:
        """The role, name, element type and columns of each parameter, but for the table."""
        yield from (("output", f"out_{scalar}", scalar, len(cases)) for scalar, cases in self.outputs.items())
        yield from (("input", f"in_{scalar}", scalar, len(columns)) for scalar, columns in self.inputs.items())
        yield from (("scratch", name, "f32", columns) for name, columns in self.scratch.items())

    def array_contracts(self) -> list[str]:
        access = {"output": "write", "input": "read", "scratch": "mut"}
        return [f"{name}: {access[role]} {kind}[{THREADS}, {count}]" for role, name, kind, count in self.arrays()]

    def contract(self, frontend: Frontend) -> str:
        parameters = ", ".join([*self.array_contracts(), f"table: read f32[{len(TABLE)}]"])
        clauses = frontend.say("launch_clauses", **ONE_BLOCK).splitlines()
        return "\n  ".join([f"kernel {self.name}({parameters})", *clauses])


def stored_as(scalar: str) -> str:
    """Not every language has arrays of bool."""
    return "u8" if scalar == "bool" else scalar


def columns_of(argument: Argument) -> list[tuple[str, list[int]]]:
    if isinstance(argument, Value):
        return list(zip(leaves(argument.type), argument.columns, strict=True))
    return [("f32", column) for column in argument.columns] if isinstance(argument, Memory) else []


class CallerWriter(Speller):
    def __init__(self, frontend: Frontend, kernel: Kernel) -> None:
        super().__init__(frontend)
        self.kernel = kernel
        self.statements: list[str] = []

    def loads(self, argument: Argument, overruns: bool = False) -> Iterator[str]:
        for scalar, column in columns_of(argument):
            columns = self.kernel.inputs[stored_as(scalar)]
            at = next(index for index, other in enumerate(columns) if other is column)
            value = self.say(
                "load", array=f"in_{stored_as(scalar)}", column=len(columns) if overruns else at, columns=len(columns)
            )
            yield self.convert(value, stored_as(scalar), scalar)

    def in_memory(self, space: str, template: str, name: str, **values: object) -> str:
        return self.say(f"{space}_{template}", name=name, type=self.type("f32"), count=4, threads=THREADS, **values)

    def prepare(self, argument: Argument, name: str) -> str:
        """Returns the argument, or for an array its address."""
        if isinstance(argument, Value):
            return self.construct(argument.type, self.loads(argument))
        if isinstance(argument, Table):
            if argument.space == "global":
                return self.say("table_address", name="table")
            self.statements.append(self.in_memory("constant", "array", name, values=SPELLED_TABLE))
        else:
            assert isinstance(argument, Memory)
            self.statements.append(self.in_memory(argument.space, "array", name))
            for index, value in enumerate(self.loads(argument)):
                target = self.in_memory(argument.space, "element", name, index=index)
                self.statements.append(self.say("assign", target=target, value=value))
        return self.in_memory(argument.space, "address", name)

    def lend(self, prepared: str, kind: Type | Array) -> str:
        if not isinstance(kind, Array):
            return prepared
        return self.say(f"{kind.template}_argument", address=prepared, count=kind.count)

    def call(self, case: Case) -> str:
        """Adds the statements of a case, and returns what its thread stores."""
        function = case.as_declared
        prepared: dict[int, str] = {}
        for index, argument in enumerate(case.arguments):
            if id(argument) not in prepared:
                prepared[id(argument)] = self.prepare(argument, f"{case.symbol}_{index}")
        pairs = zip(case.arguments, function.parameters, strict=True)
        arguments = ", ".join(self.lend(prepared[id(argument)], entry.type) for argument, entry in pairs)
        call = self.say("call", name=case.symbol, arguments=arguments)
        if function.body is Body.UPDATE:
            array = case.arguments[0]
            assert isinstance(array, Memory)
            self.statements.append(self.say("statement", value=call))
            elements = (self.in_memory(array.space, "element", f"{case.symbol}_0", index=index) for index in range(4))
            return self.checksum((element, "f32") for element in elements)
        assert function.result
        if isinstance(function.result, Struct):
            name = f"{case.symbol}_result"
            self.statements.append(self.say("let", name=name, type=self.type(function.result), value=call))
            return self.checksum(self.scalars_of(name, function.result))
        return self.convert(call, function.result, case.result.type)

    def step(self, case: Case) -> str:
        self.statements = []
        value = self.call(case)
        cases = self.kernel.outputs[case.result.type]
        text = self.say(
            "store",
            statements="\n".join(filter(None, self.statements)),
            value=value,
            array=f"out_{case.result.type}",
            type=self.type(case.result.type),
            column=cases.index(case),
            columns=len(cases),
            threads=THREADS,
        )
        return self.say("in_some_threads", body=text) if case.diverges else text

    def array_parameters(self) -> list[str]:
        return [
            self.say(f"{role}_parameter", name=name, type=self.type(kind), columns=columns, threads=THREADS)
            for role, name, kind, columns in self.kernel.arrays()
        ]

    def kernel_text(self, others: dict[str, str], shape: dict[str, int]) -> str:
        """`others` are the parameters that follow its arrays, by name."""
        parameters = ", ".join([*self.array_parameters(), *others.values()])
        arguments = ", ".join([*(name for _, name, _, _ in self.kernel.arrays()), *others])
        shapes = [
            self.say("shape", name=name, columns=count, threads=THREADS) for _, name, _, count in self.kernel.arrays()
        ]
        body = "\n".join([*filter(None, shapes), *map(self.step, self.kernel.cases)])
        return self.say("kernel", name=self.kernel.name, parameters=parameters, arguments=arguments, body=body, **shape)

    def definition(self) -> str:
        table = self.say("table_parameter", name="table", type=self.type("f32"), count=len(TABLE))
        return self.kernel_text({"table": table}, ONE_BLOCK)


def write_callers(frontend: Frontend, kernels: list[Kernel]) -> str:
    speller = Speller(frontend)
    cases = [case for kernel in kernels for case in kernel.cases]
    declarations = [
        speller.say("declaration", **speller.signature(case.symbol, case.as_declared, is_import=True)) for case in cases
    ]
    definitions = [CallerWriter(frontend, kernel).definition() for kernel in kernels]
    return speller.file([case.as_declared for case in cases], ["\n".join(declarations), *definitions])
