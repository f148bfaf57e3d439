"""Proofs run in parallel and are cached, and neither shows in the result."""

import os
import subprocess

import pytest

from workbench import apply_kernel, elementwise

OTHER = 'extern "C" __global__ void other(float* y) { if (y == nullptr) __nanosleep(%d); }\n'


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path / "cache"))


def proofs(bench):
    """The entries of the cache that hold one."""
    return [entry for entry in (bench.folder / "cache/entries").iterdir() if b'"was_executed"' in entry.read_bytes()]


def link(bench, expression="x[i]", contract=None, number=0, flags="", status=0):
    inputs = [bench.write("k.cu", apply_kernel("", expression)), bench.write("other.cu", OTHER % number)]
    return bench.link(*inputs, bench.contract(contract or elementwise()), "--arch sm_80", flags, status=status)


def test_a_proof_serves_while_another_input_changes(bench):
    link(bench)
    (first,) = proofs(bench)
    link(bench, number=1)
    assert proofs(bench) == [first]
    assert set(bench.verdicts()["apply"].values()) == {"proved"}


def test_other_code_or_another_contract_is_proved_anew(bench):
    link(bench)
    assert "reads index" in link(bench, "x[i + 1]", status=1)
    assert "reads index" in link(bench, contract=elementwise().replace("read f32[n]", "read f32[n - 1]"), status=1)


def test_a_cached_counterexample_reads_the_same_and_follows_its_contracts_lines(bench):
    cold = link(bench, "x[i + 1]", status=1)
    assert link(bench, "x[i + 1]", number=1, status=1) == cold
    moved = link(bench, "x[i + 1]", "# A comment.\n" + elementwise(), status=1)
    assert moved == cold.replace("app.contract:1:", "app.contract:2:") != cold


def test_a_cached_proof_guards_the_same_accesses(bench):
    link(bench, "x[(int)x[i]]")
    cold = bench.final_ptx()
    link(bench, "x[(int)x[i]]", number=1)
    link(bench, "x[(int)x[i]]", flags="--strict")
    assert len(proofs(bench)) == 1
    assert bench.final_ptx() == cold and bench.verdicts()["apply"]["bounds"] == "guarded"


def test_one_core_gives_the_module_and_the_warnings_that_all_do(bench):
    names = [f"k{number}" for number in range(6)]
    source = "".join(
        apply_kernel("", "x[(int)x[i]]" if name < "k3" else "x[i]").replace("apply", name) for name in names
    )
    command = f"link {bench.write('k.cu', source)} {bench.contract(''.join(map(elementwise, names)))} --no-cache -o"
    said = bench.ferrule(f"{command} all.fer").stderr
    assert bench.shell(f"taskset -c {min(os.sched_getaffinity(0))} ferrule {command} one.fer").stderr == said.replace(
        "all.fer", "one.fer"
    )
    assert (bench.folder / "one.fer").read_bytes() == (bench.folder / "all.fer").read_bytes()


def test_dumped_queries_are_a_script_that_z3_answers_as_it_did(bench):
    link(bench, "x[i < 7 || i % 3 == 0 ? i / 2 : (i ^ 1) / 2]")
    link(bench, "x[i < 7 || i % 3 == 0 ? i / 2 : (i ^ 1) / 2]", flags="--dump-queries queries")
    script = bench.folder / "queries/apply.sm_80.smt2"
    answers = [line[2:] for line in script.read_text().splitlines() if line.startswith("; ")]
    z3 = bench.ferrule("--prefix").stdout.strip() + "/lib/ferrule/z3"
    assert "sat" in answers
    assert subprocess.run([z3, script], capture_output=True, text=True, check=True).stdout.splitlines() == answers
