"""Compiles functions under their contracts, side by side where that pays."""

import contextlib
import importlib
import multiprocessing
import os
import re
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from typing import Any

from ferrule_producer.model import Contract, ContractError, Target, Unit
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


def start_workers(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"))


def await_job(started: Future[Outcome], number: int, target: Target) -> Outcome:
    """A worker that dies takes all pending jobs with it, so each of those is run again alone, to find the cause."""
    with contextlib.suppress(BrokenProcessPool):
        return started.result()
    with contextlib.suppress(BrokenProcessPool), start_workers(1) as alone:
        return alone.submit(compile_job, number, target).result()
    headline = (
        f"Triton crashed while it compiled '{inherited[number][0].name}' for sm_{target.architecture}{target.suffix}"
    )
    return Failure("Triton", headline, False, notes=["if the kernel is written for another GPU, name that with --arch"])


def compile_jobs(jobs: list[Job], target: Target) -> list[Outcome]:
    """Numba's stay in this process: it takes longer to start than to compile, and numbers its symbols as it goes."""
    inherited[:] = jobs
    spread = [number for number, (_, function) in enumerate(jobs) if producer_of(function) == "triton"]
    workers = min(len(spread), len(os.sched_getaffinity(0)))
    # Gluon can name an instruction that the target lacks, and Triton's LLVM then aborts the process.
    if workers < 2 and not any(is_gluon(jobs[number][1]) for number in spread):
        return [compile_job(number, target) for number in range(len(jobs))]
    with start_workers(workers) as pool:
        started = {number: pool.submit(compile_job, number, target) for number in spread}
        here = {number: compile_job(number, target) for number in range(len(jobs)) if number not in started}
    return [
        here[number] if number in here else await_job(started[number], number, target) for number in range(len(jobs))
    ]
