"""Runs the cases of one caller against one callee.

The legal cases share one link and one launch. So do the refusals, whose errors one link reports together. Where a batch
fails, the cases that the errors name are taken out, or else it is halved. So no fault hides or fails another case.
"""

import re
import shutil
import time
from dataclasses import dataclass, field
from enum import Enum

from ferrule_conformance.callees import write_callees
from ferrule_conformance.callers import Kernel, write_callers
from ferrule_conformance.manifest import Frontend, InexpressibleError
from ferrule_conformance.model import TABLE, Case
from ferrule_conformance.npy import read_elements, write_array
from ferrule_conformance.spelling import device_contract, struct_contract, structs_of
from ferrule_conformance.tools import AbsentError, Done, Tools
from ferrule_conformance.values import THREADS, bits_of, is_nan, spell, width


class Status(Enum):
    PASSED = "passed"
    FAILED = "failed"
    INEXPRESSIBLE = "not expressible"
    ABSENT = "not installed"


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str = ""


@dataclass
class Cell:
    caller: Frontend
    callee: Frontend
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """By the case's name."""
    seconds: float = 0

    def count(self, status: Status) -> int:
        return sum(outcome.status is status for outcome in self.outcomes.values())


@dataclass(frozen=True)
class Source:
    frontend: Frontend
    stem: str
    text: str
    contracts: list[str]


def obstacle(frontend: Frontend, role: str, case: Case) -> str | None:
    """Why the frontend cannot play this role in the case."""
    try:
        frontend.refuse_what_it_lacks(case.name, role)
        if role == "callee":
            write_callees(frontend, [case])
        else:
            write_callers(frontend, [Kernel("probe", [case])])
    except InexpressibleError as error:
        return str(error)
    return None


def errors_about(case: Case, output: str) -> str:
    errors = re.findall(r"^(?:\S.*: )?error: .*(?:\n .*)*", output, re.MULTILINE)
    return "\n".join(error for error in errors if re.search(rf"'(?:call_)?{case.symbol}'", error))


def compare(case: Case, found: list[int]) -> Outcome:
    kind = case.result.type
    wrong = [
        f"thread {thread} got {spell(kind, bits)}, not {spell(kind, wanted)}"
        for thread, (bits, wanted) in enumerate(zip(found, case.result.bits, strict=True))
        if bits != wanted and not (case.result.any_nan and is_nan(kind, bits) and is_nan(kind, wanted))
    ]
    if not wrong:
        return Outcome(Status.PASSED)
    return Outcome(Status.FAILED, "\n".join([f"{len(wrong)} of {THREADS} results are wrong", *wrong[:3]]))


class CellRunner:
    def __init__(self, cell: Cell, tools: Tools, device: str) -> None:
        self.cell = cell
        self.tools = tools
        self.device = device
        self.home = self.folder = tools.folder / f"{cell.caller.name}.{cell.callee.name}"
        self.links = 0

    def run(self, cases: list[Case]) -> Cell:
        start = time.monotonic()
        shutil.rmtree(self.home, ignore_errors=True)
        outcomes = self.cell.outcomes
        for case in cases:
            if reason := self.obstacle(case):
                outcomes[case.name] = Outcome(Status.INEXPRESSIBLE, reason)
        try:
            self.settle([case for case in cases if case.name not in outcomes and not case.refusal])
            for case in cases:
                twin = outcomes.get(f"{case.name}/twin")
                if case.name not in outcomes and twin and twin.status is not Status.PASSED:
                    outcomes[case.name] = Outcome(
                        twin.status, f"a refusal shows nothing without its twin: {twin.detail}"
                    )
            self.settle([case for case in cases if case.name not in outcomes])
        except AbsentError as absence:
            outcomes |= {case.name: Outcome(Status.ABSENT, str(absence)) for case in cases if case.name not in outcomes}
        self.cell.outcomes = {case.name: outcomes[case.name] for case in cases}
        self.cell.seconds = time.monotonic() - start
        return self.cell

    def settle(self, cases: list[Case]) -> None:
        if not cases:
            return
        is_refused = cases[0].refusal is not None
        kernels = [Kernel(f"call_{case.symbol}", [case]) for case in cases] if is_refused else [Kernel("calls", cases)]
        failure = self.link(kernels)
        if failure is None and is_refused:
            # Safe code may check as it runs what it cannot check beforehand.
            for kernel in kernels:
                self.judge(kernel.cases[0], self.launch(kernel) or Done(0, "it was linked, and ran without a fault"))
        elif failure := failure or self.launch(kernels[0]):
            self.isolate(cases, failure)
        else:
            self.check(kernels[0])

    def isolate(self, cases: list[Case], failure: Done) -> None:
        named = cases if len(cases) == 1 else [case for case in cases if errors_about(case, failure.output)]
        for case in named:
            self.judge(case, failure)
        rest = [case for case in cases if case.name not in self.cell.outcomes]
        for part in [rest] if named else [rest[: len(rest) // 2], rest[len(rest) // 2 :]]:
            self.settle(part)

    def judge(self, case: Case, failure: Done) -> None:
        errors = errors_about(case, failure.output)
        if case.refusal and failure.status == 1 and re.search(case.refusal, errors):
            outcome = Outcome(Status.PASSED, errors)
        else:
            wanted = f"an error like /{case.refusal}/ was expected, but:\n" if case.refusal else ""
            outcome = Outcome(Status.FAILED, wanted + (errors or failure.output or f"status {failure.status}"))
        self.cell.outcomes[case.name] = outcome

    def obstacle(self, case: Case) -> str | None:
        return obstacle(self.cell.callee, "callee", case) or obstacle(self.cell.caller, "caller", case)

    def sources(self, kernels: list[Kernel]) -> list[Source]:
        caller, callee = self.cell.caller, self.cell.callee
        cases = [case for kernel in kernels for case in kernel.cases]
        devices = [
            device_contract(case.symbol, case.function) for case in cases if "device" not in callee.own_contracts
        ]
        entries = [kernel.contract(caller) for kernel in kernels if "kernel" not in caller.own_contracts]
        return [
            Source(callee, "callees", write_callees(callee, cases), devices),
            Source(caller, "callers", write_callers(caller, kernels), entries),
        ]

    def other_arguments(self, kernel: Kernel) -> list[str]:
        """For `ferrule run`: those that are not among the kernel's arrays."""
        write_array(self.folder / "table.npy", "f32", (len(TABLE),), [bits_of("f32", value) for value in TABLE])
        return ["table=table.npy"]

    def link(self, kernels: list[Kernel]) -> Done | None:
        self.links += 1
        self.folder = self.home / str(self.links)
        self.folder.mkdir(parents=True)
        cases = [case for kernel in kernels for case in kernel.cases]
        structs = structs_of(function for case in cases for function in (case.function, case.as_declared))
        (self.folder / "structs.contract").write_text("".join(struct_contract(kind) + "\n" for kind in structs))
        inputs = ["structs.contract"]
        for source in self.sources(kernels):
            contracts = "\n\n".join(source.contracts) + "\n"
            built = self.tools.build(source.frontend, source.stem, source.text, contracts, self.folder)
            if isinstance(built, Done):
                # Another compiler's error is no refusal of Ferrule's.
                return Done(2, built.output)
            inputs += built
        architecture = ["--arch", "sm_80"] * (self.device == "cpu")
        done = self.tools.run([self.tools.ferrule, "link", *inputs, *architecture, "-o", "app.fer"], self.folder)
        return done if done.status != 0 else None

    def launch(self, kernel: Kernel) -> Done | None:
        words = self.other_arguments(kernel)
        for role, name, scalar, count in kernel.arrays():
            if role == "input":
                columns = kernel.inputs[scalar]
            elif role == "output":
                # Each element starts wrong, so a thread that stores nothing fails.
                flip = 1 << width(scalar) - 2
                columns = [[bits ^ flip for bits in case.result.bits] for case in kernel.outputs[scalar]]
                words += ["--save", f"{name}={name}.result.npy"]
            else:
                columns = [[0] * THREADS] * count
            rows = [column[thread] for thread in range(THREADS) for column in columns]
            write_array(self.folder / f"{name}.npy", scalar, (THREADS, count), rows)
            words.append(f"{name}={name}.npy")
        command = [self.tools.ferrule, "run", "app.fer", kernel.name, "--device", self.device, *words]
        done = self.tools.run(command, self.folder)
        return done if done.status != 0 else None

    def check(self, kernel: Kernel) -> None:
        for scalar, cases in kernel.outputs.items():
            elements = read_elements(self.folder / f"out_{scalar}.result.npy", scalar, THREADS * len(cases))
            for column, case in enumerate(cases):
                self.cell.outcomes[case.name] = compare(case, elements[column :: len(cases)])
