"""Compiles functions under their contracts, in parallel where that pays."""

import contextlib
import importlib
import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from typing import Any

from ferrule_producer.model import Contract, ContractError, Target, Unit
from ferrule_producer.observations import Queries, recorder
from ferrule_producer.wrappers import is_gluon, producer_of

Job = tuple[Contract, Any]


@dataclass
class Failure:
    language: str
    headline: str
    is_contracts_fault: bool
    line: int | None = None
    notes: list[str] = field(default_factory=list)


Outcome = list[Unit] | Failure
Pending = Future[tuple[Outcome, Queries | None]]

# Functions cannot be pickled. Forked workers find them here.
inherited: list[Job] = []


def compile_job(number: int, target: Target) -> Outcome:
    contract, function = inherited[number]
    producer = importlib.import_module(f"ferrule_producer.{producer_of(function)}_producer")
    try:
        return list(producer.compile_function(function, contract, target))
    except ContractError as error:
        return Failure(producer.LANGUAGE, str(error), True)
    except Exception as error:
        line, details = producer.explain(error, function)
        notes = [text for text in re.sub(r"\x1b\[[0-9;]*m", "", details).splitlines() if text.strip()]
        return Failure(producer.LANGUAGE, f"{producer.LANGUAGE} cannot compile '{contract.name}'", False, line, notes)


def compile_in_worker(number: int, target: Target) -> tuple[Outcome, Queries | None]:
    return compile_job(number, target), recorder.collect()


def start_workers(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"))


def await_job(started: Pending | None, number: int, target: Target) -> Outcome:
    """A worker that dies takes all pending jobs with it, so each of those is run again alone, to find the cause."""
    try:
        if started is None or isinstance(started.exception(), BrokenProcessPool):
            with start_workers(1) as alone:
                started = alone.submit(compile_in_worker, number, target)
        outcome, queries = started.result()
    except BrokenProcessPool:
        name, architecture = inherited[number][0].name, f"sm_{target.architecture}{target.suffix}"
        advice = "if the kernel is written for another GPU, name that with --arch"
        return Failure("Triton", f"Triton crashed while it compiled '{name}' for {architecture}", False, notes=[advice])
    recorder.merge(queries)
    return outcome


def compile_in_workers(numbers: list[int], target: Target, ask_for_cores: Callable[[int], int]) -> dict[int, Outcome]:
    """Other inputs are being compiled too, so the linker is asked for cores again whenever a job ends."""
    started: dict[int, Pending] = {}
    running: set[Pending] = set()
    waiting = list(numbers)
    with contextlib.suppress(BrokenProcessPool), start_workers(min(len(numbers), len(os.sched_getaffinity(0)))) as pool:
        while waiting or running:
            cores = ask_for_cores(len(waiting) + len(running))
            while waiting and len(running) < cores:
                number = waiting.pop(0)
                started[number] = pool.submit(compile_in_worker, number, target)
                running.add(started[number])
            running = wait(running, return_when=FIRST_COMPLETED).not_done
    ask_for_cores(1)
    return {number: await_job(started.get(number), number, target) for number in numbers}


def compile_jobs(jobs: list[Job], target: Target, ask_for_cores: Callable[[int], int]) -> list[Outcome]:
    """Numba's stay in this process: it takes longer to start than to compile, and numbers its symbols as it goes."""
    inherited[:] = jobs
    of_triton = [number for number, (_, function) in enumerate(jobs) if producer_of(function) == "triton"]
    is_parallel = min(len(of_triton), len(os.sched_getaffinity(0))) > 1
    # Gluon can name an instruction that the target lacks, and Triton's LLVM then aborts the process.
    needs_workers = is_parallel or any(is_gluon(jobs[number][1]) for number in of_triton)
    done = compile_in_workers(of_triton, target, ask_for_cores) if needs_workers else {}
    return [done[number] if number in done else compile_job(number, target) for number in range(len(jobs))]
