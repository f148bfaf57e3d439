"""Tile programs that work together: in the parts of a split, in pairs that share a strip, and one after another."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from launches import assert_near, fenced, launch, load, output, with_and_without_hopper
from workbench import random

TILE = "#include <ferrule/tile.hpp>\n"


def build(bench, architecture, source):
    return load(bench, architecture, bench.write("k.tile.cpp", source, TILE))


def clusters(bench):
    return {name for name, body in bench.bodies().items() if "\n  cluster " in body["contract"]}


def wide(array):
    return array.astype(np.float64)


@with_and_without_hopper
def test_parts_are_combined_in_order_and_each_store_is_made_once(bench, architecture):
    source = """
        auto digits(Tensor<int, 2> x, Index row) {
          return split<3>([&](auto part) { return x.load<16, 64>(row, 64 * part.index()); },
                          [](const auto& before, const auto& next) { return before * 10 + next; });
        }
        FERRULE_KERNEL() void spread(Tensor<int, 2> x, Partition<int, 16, 64> y, AtomicTensor<int, 1> count) {
          const auto before = y.load();
          y.store(before + digits(x, y.row()));
          count.add(1, 0);
        }
        FERRULE_KERNEL() void reduced(Tensor<int, 2> x, Partition<int, 16, 64> y, AtomicTensor<int, 1> count) {
          const auto all = digits(x, y.row());
          y.store(y.load() + all);
          count.add(sum(all) != 0, 0);
        }
        FERRULE_KERNEL() void stored_before(Tensor<int, 2> x, Partition<int, 16, 64> y, AtomicTensor<int, 1> count) {
          count.add(1, 0);
          y.store(y.load() + digits(x, y.row()));
        }
    """
    app = build(bench, architecture, source)
    assert clusters(bench) == ({"spread", "reduced"} if architecture == "sm_90a" else set())
    x = fenced(np.random.default_rng(0).integers(1, 10, (150, 192), np.int32))
    for name in ("spread", "reduced", "stored_before"):
        launch(app[name], x, y := output((150, 64), np.int32), count := fenced(np.int32([0])))
        np.testing.assert_array_equal(y, 77 + np.einsum("rpc,p->rc", x.reshape(-1, 3, 64), [100, 10, 1]))
        assert count[0] == 10


@with_and_without_hopper
@pytest.mark.parametrize(("rows", "parts"), [(16, 4), (128, 3), (256, 4), (64, 16)])
def test_the_parts_of_a_pipeline_take_each_step_once(bench, architecture, rows, parts):
    source = f"""
        FERRULE_KERNEL() void k(Tensor<bf16, 2> a, Tensor<bf16, 2> b, Partition<float, {rows}, 64> c) {{
          c.store(split<{parts}>([&](auto part) {{
            auto sum = zeros<float, {rows}, 64>();
            for (auto [left, right] : pipeline<64>(a.rows_of(c), b.columns_of(c).streamed()).share(part)) sum = mma(left, right, sum);
            return sum;
          }}));
        }}
    """
    app = build(bench, architecture, source)
    for depth, layout in ((0, "dense"), (64, "dense"), (1100, "padded"), (333, "askew")):
        a, b = (fenced(random(*shape).round().astype(bfloat16), layout) for shape in ((131, depth), (depth, 200)))
        launch(app.k, a, b, c := output((131, 200)))
        np.testing.assert_array_equal(c, wide(a) @ wide(b))


LOOPS = {
    "skipped": ("if (n == 0) v = split<4>([&](auto) { return v + 1; });", 0),
    "left_early": ("if (n == 1) return y.store(y.load() + 7); v = split<4>([&](auto) { return v + 1; });", 7),
    "repeated": ("for (int turn = 0; turn <= n; ++turn) v = split<4>([&](auto) { return v + 1; });", 20),
    "counted": ("int seen = n; v = split<4>([&](auto) { return v + ++seen; });", 14),
    "remembered": ("int last = 0; split<4>([&](auto part) { return last = part.index(); }); v += last;", 3),
    "accumulated": ("split<4>([&](auto part) { v += part.index(); return 0; });", 6),
    "in_an_array": (
        "int seen[5] = {}; split<4>([&](auto part) { return seen[part.index() + n] = 5; }); v += seen[n + 3];",
        5,
    ),
    "combined_by_a_pipeline": (
        """v = split<4>([&](auto) { return v + 1; }, [&](auto a, auto b) {
             for (auto part : pipeline<64>(x.rows_of(y))) a += part.load();
             return a + b;
           });""",
        7,
    ),
}


def test_a_split_stays_a_loop_where_a_cluster_would_show(bench):
    source = "".join(
        f"""FERRULE_KERNEL() void {name}(Tensor<int, 2> x, int n, Partition<int, 16, 64> y) {{
              auto v = zeros<int, 16, 64>();
              {body}
              y.store(y.load() + v);
            }}"""
        for name, (body, _) in LOOPS.items()
    )
    app = build(bench, "sm_90a", source)
    assert not clusters(bench)
    for name, (_, added) in LOOPS.items():
        launch(app[name], fenced(np.ones((32, 64), np.int32)), 1, y := output((32, 64), np.int32))
        np.testing.assert_array_equal(y, 77 + added, name)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y.store(split<17>([&](auto) { return 1.0F; }));", "a split has 1 to 16 parts, but this one has 17"),
        ("split<2>([&](auto) { return x; }, [](auto a, auto) { return a; });", "borrows nothing"),
        ("split<2>([&](auto) { return zeros<int8_t, 64>(); });", "two parts must combine to the type of one"),
    ],
)
def test_a_split_that_cannot_be_is_refused(bench, body, message):
    source = f"FERRULE_KERNEL() void k(Tensor<float, 1> x, Partition<float, 64> y) {{ {body} }}"
    assert message in bench.refuse(bench.write("k.tile.cpp", source, TILE))


def test_programs_share_a_strip_whether_or_not_their_rows_pair_up(bench):
    source = """
        FERRULE_KERNEL() void k(Tensor<bf16, 2> a, Tensor<bf16, 2> b, Partition<bf16, 128, 160> c) {
          auto main = zeros<float, 128, 128>();
          auto rest = zeros<float, 128, 32>();
          for (auto [left, right, narrow] : pipeline<64>(a.rows_of(c), b.column_band<128>(c.column()), b.column_band<32>(c.column() + 128))) {
            main = mma(left, right, main);
            rest = mma(left, narrow, rest);
          }
          c.store(cast<bf16>(main), cast<bf16>(rest));
        }
    """
    app = build(bench, "sm_90a", source)
    assert "multicast::cluster" in bench.ferrule("inspect app.fer --ptx").stdout
    for rows, columns, layout in ((256, 320, "dense"), (380, 150, "padded"), (500, 170, "askew"), (1, 8, "dense")):
        a, b = (fenced(random(*shape, dtype=bfloat16), layout) for shape in ((rows, 456), (456, columns)))
        launch(app.k, a, b, c := output((rows, columns), bfloat16, layout))
        assert_near(c, wide(a) @ wide(b), 2**-7)


def test_a_kernel_that_may_start_early_waits_before_it_uses_an_array(bench):
    source = "FERRULE_KERNEL() void k(Tensor<float, 1> x, Partition<float, 1024> y) { y.store(x.load(y) + 1); }"
    bench.link(bench.write("k.tile.cpp", source, TILE), "--arch sm_80,sm_90")
    assert {body["architecture"]: body["overlaps_launches"] for body in bench.all_bodies("k")} == {
        "sm_80": False,
        "sm_90": True,
    }
    before, found, _ = bench.ferrule("inspect app.fer --ptx --arch sm_90").stdout.partition("griddepcontrol.wait")
    assert found
    assert "ld.global" not in before
    assert "st.global" not in before


def test_a_stage_that_threads_load_is_fenced_before_it_is_refilled(bench):
    source = """
        FERRULE_KERNEL() void k(Tensor<bf16, 2> x, Partition<float, 64, 64> y) {
          auto sum = zeros<float, 64, 64>();
          for (auto part : pipeline<64>(x.rows_of(y))) sum = STEP;
          y.store(sum);
        }
    """
    fences = []
    for step in ("mma(part, part, sum)", "sum + cast<float>(part)"):
        build(bench, "sm_90a", source.replace("STEP", step))
        fences.append(bench.ferrule("inspect app.fer --ptx").stdout.count("fence.proxy.async"))
    assert fences[0] < fences[1]
