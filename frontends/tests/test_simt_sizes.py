"""Safe kernels that are long, have large arrays, or have clauses that double at every step."""

import numpy as np
import pytest

from workbench import random

KERNEL = "#include <ferrule/simt.hpp>\nFERRULE_KERNEL(block(1), grid(1)) void k"


def source(bench, parameters, lines):
    """Its first statement is on line 3."""
    return bench.write("k.simt.cpp", f"{KERNEL}({parameters}) {{\n" + "\n".join(lines) + "\n}\n")


def chain(bench, step, count, clause):
    constants = ["const Index a0 = n;", *(f"const Index a{j + 1} = {step.format(f'a{j}')};" for j in range(count))]
    return source(bench, "Disjoint<int> y, int n", [*constants, clause, "if (auto slot = y.mine()) *slot = n;"])


@pytest.mark.parametrize(("step", "last"), [("{0} + {0}", 3 << 28), ("3 * {0} - {0} + 1", (4 << 28) - 1)])
def test_a_chain_of_sums_in_a_clause_keeps_its_value(bench, step, last):
    bench.link(chain(bench, step, 28, f"FERRULE_REQUIRES(a28 == {last});"))
    assert bench.run("k", y=np.zeros(1, np.int32), n=3).tolist() == [3]
    assert f"== {last}" in bench.fault("k", y=np.zeros(1, np.int32), n=4)


@pytest.mark.parametrize("clause", ["FERRULE_REQUIRES(a70 > 0);", "FERRULE_GRID(a70);"])
@pytest.mark.parametrize("step", ["{0} * {0}", "{0} + {0}", "{0} > 1 && {0} < 9"])
def test_a_chain_that_no_contract_can_hold_is_refused(bench, step, clause):
    assert "a clause has at most 1000 operands" in bench.refuse(chain(bench, step, 70, clause))


def test_sizes_that_double_from_view_to_view_are_all_required(bench):
    views = "".join(f"Slice<int> x{j}, " for j in range(13))
    clauses = [f"FERRULE_REQUIRES(x{j + 1}.size() == x{j}.size() + x{j}.size());" for j in range(12)]
    bench.link(source(bench, views + "Disjoint<Index> y", [*clauses, "if (auto slot = y.mine()) *slot = x12.size();"]))
    arrays = {f"x{j}": np.zeros(1 << j, np.int32) for j in range(13)} | {"y": np.zeros(1, np.int64)}
    assert bench.run("k", **arrays).tolist() == [4096]
    for name in ("x1", "x9", "x12"):
        assert "error" in bench.fault("k", **arrays | {name: np.zeros(3, np.int32)})


def test_arithmetic_on_a_large_array_stays_a_loop(bench):
    lines = [
        "struct Pair { int count; Array<float, 4096> values; };",
        "const auto twice = [](Pair p) { return Pair{p.count + 1, p.values + p.values}; };",
        "Array<float, 4096> a;",
        "for (Index j = 0; j < 4096; ++j) a[j] = x[j];",
        "a += 1 - a * 3.f;",
        "Pair p{0, a};",
        "while (p.count < 3) p = twice(p);",
        "for (auto slot : y.each()) *slot = p.values[slot.index()];",
    ]
    bench.link(source(bench, "Slice<float> x, Disjoint<float> y", lines), "--strict")
    x = random(4096)
    np.testing.assert_allclose(bench.run("k", x=x, y=np.zeros_like(x)), 8 * (1 - 2 * x), atol=1e-4)
    assert bench.final_ptx().count("\n") < 2000


def test_hundreds_of_checks_share_their_reports_and_the_first_fault_is_named(bench):
    """Every third statement has nested checks, and one has a barrier."""
    lines = [f"run[{j}] = " + (f"m(0, {j});" if j % 3 == 0 else f"x[{j}];") for j in range(150)]
    lines[0] = "const auto run = y.mine(); " + lines[0]
    lines[70] += " sync_block();"
    bench.link(source(bench, "Slice<float> x, View2D<float> m, Disjoint<float, per_thread(150)> y", lines), "--strict")
    assert 0 < bench.final_ptx().count("call.uni") < 50
    x, m = random(150), random(1, 150) + 1
    arrays = {"x": x, "m": m, "y": np.zeros_like(x)}
    np.testing.assert_array_equal(bench.run("k", **arrays), np.where(np.arange(150) % 3 == 0, m[0], x))
    for short, line, index, extent in [
        ({"x": x[:37]}, 40, 37, 37),
        ({"x": x[:72]}, 76, 73, 72),
        ({"m": random(1, 100)}, 105, 102, 100),
        ({"y": x[:149]}, 152, 149, 149),
        ({"x": x[:22], "y": x[:21]}, 24, 21, 21),
    ]:
        errors = bench.fault("k", **arrays | short)
        assert f"k.simt.cpp:{line}:" in errors
        assert f"index {index} is out of bounds for extent {extent}" in errors


def test_a_large_array_crosses_between_files(bench):
    heading = "#include <ferrule/simt.hpp>\nFERRULE_DEVICE Array<float, 512> ramp(float step)"
    body = "{ Array<float, 512> a; for (int j = 0; j < 512; ++j) a[j] = j; return a * step; }"
    kernel = "FERRULE_KERNEL(block(1)) void k(Disjoint<float> y, int at) { *y.mine() = ramp(2)[at]; }"
    bench.link(bench.write("ramp.simt.cpp", heading + body), bench.write("k.simt.cpp", f"{heading};\n{kernel}"))
    assert bench.run("k", y=np.zeros(1, np.float32), at=511).tolist() == [1022]
