"""`ferrule compile`, and the same bytes from the same inputs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from workbench import Workbench, apply_kernel, elementwise, random

EXAMPLE = Path(__file__).parents[2] / "docs/examples/five_languages"
SOURCES = ["activate.cu", "softplus.ptx", "mix.cu", "kernels.py"]


def outcome(bench):
    x = random(4, 50)
    results = [bench.run("activate", x=x, t=0.5, n=200), bench.run("softmax", x=x)]
    results.append(bench.run("standardise", "x", x=x, mean=x[0], deviation=x[1]))
    return bench.verdicts(), {name: body["language"] for name, body in bench.bodies().items()}, np.array(results)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    bench = Workbench(Path(shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("units") / "example")))
    bench.shell("nvcc -arch=sm_80 -rdc=true -ptx softplus.cu")
    bench.link(*SOURCES, "app.contract")
    return bench, (bench.folder / "app.fer").read_bytes(), outcome(bench)


@pytest.mark.parametrize("ending", ["ptx", "bc"])
def test_compiled_units_link_as_their_sources_do(example, ending):
    bench, _, (verdicts, languages, results) = example
    units = [f"unit{index}.{ending}" for index in range(len(SOURCES))]
    for source, unit in zip(SOURCES, units, strict=True):
        bench.ferrule(f"compile {source} app.contract -o {unit}")
    for contracts in ("", "app.contract"):
        bench.link(*units, contracts)
        actual = outcome(bench)
        assert actual[:2] == (verdicts, languages)
        np.testing.assert_allclose(actual[2], results, rtol=1e-5)


def test_the_same_inputs_give_the_same_bytes_in_another_folder(example, tmp_path):
    bench = Workbench(Path(shutil.copytree(example[0].folder, tmp_path / "elsewhere")))
    bench.link(*SOURCES, "app.contract")
    assert (bench.folder / "app.fer").read_bytes() == example[1]


@pytest.mark.parametrize("ending", ["ptx", "bc"])
def test_a_unit_keeps_its_source_types(bench, ending):
    bench.source("callee", 'extern "C" __device__ float first(const int* p) { return *p; }')
    bench.ferrule(f"compile callee.cu -o unit.{ending}")
    caller = bench.source("caller", apply_kernel('extern "C" __device__ float first(const float* p);', "first(x + i)"))
    errors = bench.refuse(caller, f"unit.{ending}")
    assert (
        f"is pointer to i32 in unit.{ending}, but pointer to f32 in caller.cu\n  callee.cu:1:29: defined in CUDA C++"
        in errors
    )


def test_a_units_contract_cannot_be_replaced_silently(bench):
    bench.ferrule(f"compile {bench.source('k', apply_kernel('', '1'))} {bench.contract(elementwise())} -o unit.ptx")
    assert "'apply' has two contracts that differ" in bench.refuse(
        "unit.ptx", bench.contract(elementwise().replace("128", "64"))
    )


def test_an_index_of_safe_code_wraps_in_a_unit_as_in_its_source(bench):
    source = """
        #include <ferrule/simt.hpp>
        FERRULE_KERNEL(block(1)) void k(Slice<int> x, Disjoint<int> y, int i, int s) {
          int sum = 0;
          if (x.contains(i)) sum = x[i];
          if (x.contains(i + s)) sum += x[i + s];
          if (auto slot = y.mine()) *slot = sum;
        }"""
    bench.ferrule(f"compile {bench.write('k.simt.cpp', source)} -o k.ptx")
    bench.link("k.ptx", "--strict --no-guard")
    arguments = {"x": np.array([7], np.int32), "y": np.zeros(1, np.int32), "i": -(2**31), "s": -(2**31)}
    assert bench.run("k", **arguments).tolist() == [7]
