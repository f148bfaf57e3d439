"""Which variant a launch takes: by its estimated cost, and by the choices of `ferrule tune`."""

import re

import numpy as np
import pytest

import ferrule
from launches import launch
from workbench import DEVICE

SOURCE = """
    template <int ROUNDS> __global__ void mark(const float* x, float* y, int n) {
      const int i = blockIdx.x * 128 + threadIdx.x;
      if (i >= n) return;
      float value = x[i];
      for (int round = 0; round < ROUNDS; ++round) value = value * value * 0.5F - 0.25F;
      y[i] = value < 100 ? ROUNDS : 0;
    }
"""
CONTRACT = """
    kernel mark(x: read f32[n], y: write f32[n], n: i32)
      for ROUNDS in 20000, 10000, 1
      from "mark<{ROUNDS}>"
      block 128
      grid ceil_div(n, 128)
      when ROUNDS != 1 || n <= 1500
"""


def link(bench, *others, clauses="", status=0):
    contract = bench.contract(CONTRACT + f"      {clauses}\n")
    return bench.link(bench.write("mark.cu", SOURCE), contract, *others, status=status)


def taken(bench, *sizes):
    app, found = ferrule.load(bench.folder / "app.fer"), []
    for size in sizes:
        launch(app.mark, np.zeros(size, np.float32), y := np.zeros(size, np.float32))
        found.append(y[0])
    return found


def test_a_launch_takes_the_first_variant_that_fits(bench):
    link(bench)
    assert taken(bench, 1, 2000) == [20000, 20000]


def test_a_launch_takes_the_cheapest_variant_that_fits(bench):
    link(bench, clauses="cost n < 100 ? -ROUNDS : ROUNDS")
    assert taken(bench, 99, 100, 1501, 99) == [20000, 1, 10000, 20000]


def test_a_safe_kernel_states_its_cost(bench):
    source = """
        #include <ferrule/simt.hpp>
        template <int N> FERRULE_KERNEL() void mark(Slice<float> x, Disjoint<float> y) {
          FERRULE_COST(ceil_div(x.size(), N) * (N + 8));
          if (auto slot = y.mine()) *slot = N;
        }
        template __global__ void mark<4>(Slice<float>, Disjoint<float>);
        template __global__ void mark<64>(Slice<float>, Disjoint<float>);
    """
    bench.link(bench.write("mark.simt.cpp", source))
    assert taken(bench, 4, 64, 20) == [4, 64, 4]


def test_a_choice_holds_for_sizes_that_round_alike_and_beats_the_cost(bench):
    tuning = "# By hand.\r\nmark n=1024: ROUNDS = 10000\r\n\r\nmark n=700: ROUNDS = 20000\r\nmark n=2000: ROUNDS = 1"
    (bench.folder / "app.tuning").write_text(tuning, "utf-16")
    link(bench, "app.tuning", clauses="cost ROUNDS")
    assert taken(bench, 512, 513, 700, 1024, 1025, 2000) == [1, 10000, 20000, 10000, 1, 10000]


def test_the_fastest_variant_is_written_down_for_the_next_link(bench):
    link(bench)
    bench.write("app.tuning", "# Kept.\nmark n=1000: ROUNDS = 20000\nmark n=7: ROUNDS = 10000\n")
    bench.write("shapes.txt", "x=1000\n\nx=f32:2000\n")
    printed = bench.ferrule(f"tune app.fer mark --shapes shapes.txt -o app.tuning --device {DEVICE}").stdout
    assert sorted(re.findall(r"\d us  ROUNDS = (\d+)", printed)) == ["1", "10000", "10000", "20000", "20000"]
    first, second = re.findall(r"^x=.*\n.* us  ROUNDS = (\d+)", printed, re.M)
    written = f"# Kept.\nmark n=1000: ROUNDS = {first}\nmark n=7: ROUNDS = 10000\nmark n=2000: ROUNDS = {second}\n"
    assert (bench.folder / "app.tuning").read_text() == written
    link(bench, "app.tuning")
    assert taken(bench, 1000, 2000, 8, 9) == [int(first), int(second), 10000, 20000]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mark n=5", "is of the form 'KERNEL SIZE=NUMBER...: VARIANT'"),
        ("mark n=five: ROUNDS = 1", "'n=five' is not of the form SIZE=NUMBER"),
        ("other n=5: ROUNDS = 1", "no input has a kernel 'other'"),
        ("mark x=5: ROUNDS = 1", "'mark' has no size 'x'"),
        ("mark n=5: ROUNDS = 2", "'mark' has no variant 'ROUNDS = 2'; delete this line, or tune it again"),
        ("mark n=4: ROUNDS = 10000", "these sizes already have another variant"),
    ],
)
def test_a_wrong_line_is_named(bench, line, message):
    errors = link(bench, bench.write("app.tuning", f"mark n=4: ROUNDS = 1\n{line}\n"), status=1)
    assert "app.tuning:2:" in errors
    assert message in errors


def test_a_failed_tuning_keeps_the_file(bench):
    link(bench)
    bench.write("app.tuning", "mark n=4: ROUNDS = 1\n")
    assert "'x'" in bench.ferrule(f"tune app.fer mark x=4x4 -o app.tuning --device {DEVICE}", status=1).stderr
    assert (bench.folder / "app.tuning").read_text() == "mark n=4: ROUNDS = 1\n"
