"""Tiles whose rows or elements are found through arrays of indices, some of which are out of range."""

import numpy as np
from ml_dtypes import bfloat16

from launches import fenced, launch, load, output, with_and_without_hopper
from workbench import random

TILE = "#include <ferrule/tile.hpp>\n"
STRAYS = [-1, 2**31 - 1, -(2**31)]


def build(bench, architecture, source):
    return load(bench, architecture, bench.write("k.tile.cpp", source, TILE))


def taken(array, indices):
    """Zeros where an index is out of range."""
    is_inside = (indices >= 0) & (indices < len(array))
    return np.concatenate([array, np.zeros_like(array[:1])])[np.where(is_inside, indices, -1)]


@with_and_without_hopper
def test_a_pipeline_gathers_rows(bench, architecture):
    source = """
        FERRULE_KERNEL() void across(Tensor<bf16, 2> x, Tensor<int, 1> rows, Partition<bf16, 32, whole> y) {
          for (auto part : pipeline<64>(x.gather_rows(rows).row_band<32>(y.row()))) y.store(part.load(), 0, part.column());
        }
        FERRULE_KERNEL() void down(Tensor<bf16, 2> x, Tensor<int, 1> rows, Partition<bf16, whole, 64> y) {
          for (auto part : pipeline<32>(x.gather_rows(rows).column_band<64>(y.column()))) y.store(part.load(), part.row(), 0);
        }
    """
    app = build(bench, architecture, source)
    rows = fenced(np.int32([*np.random.default_rng(0).integers(0, 50, 90), 50, *STRAYS]))
    for columns, layout in ((192, "dense"), (77, "padded"), (77, "askew"), (70, "transposed")):
        x = fenced(random(50, columns, dtype=bfloat16), layout)
        for kernel in (app.across, app.down):
            launch(kernel, x, rows, y := output((len(rows), columns), bfloat16))
            np.testing.assert_array_equal(y, taken(x, rows))


@with_and_without_hopper
def test_a_pipeline_gathers_pages_up_to_a_length(bench, architecture):
    source = """
        FERRULE_KERNEL() void k(Tensor<bf16, 4> cache, Tensor<int, 2> table, int length, int head, Partition<bf16, 1, whole, 64> y) {
          const auto keys = cache.gather_pages(table, program_index<0>(), length, head);
          for (auto part : pipeline<64>(keys.column_band<64>(y.column()))) y.store(part.load(), 0, part.row(), 0);
        }
    """
    app = build(bench, architecture, source)
    table = fenced(np.int32([[3, 1, 4, 1, 5, 0, 2], [5, 6, *STRAYS, 2, 0]]))
    for page_rows, layout in ((16, "dense"), (32, "padded"), (5, "dense"), (16, "askew")):
        cache = fenced(random(6, 2, page_rows, 72, dtype=bfloat16), layout)
        for length, head in ((7 * page_rows, 0), (5 * page_rows + 3, 1), (1, 1), (10**9, 0), (-1, 0), (9, 2)):
            launch(app.k, cache, table, length, head, y := fenced(np.zeros((2, 8 * page_rows, 72), bfloat16)))
            expected = np.zeros_like(y)
            if head < 2:
                expected[:, : 7 * page_rows] = taken(cache[:, head], table).reshape(2, -1, 72)
            expected[:, max(length, 0) :] = 0
            np.testing.assert_array_equal(y, expected)


@with_and_without_hopper
def test_a_pipeline_over_pages_may_start_inside_one(bench, architecture):
    source = """
        FERRULE_KERNEL() void k(Tensor<bf16, 3> cache, Tensor<int, 2> table, int start, Partition<bf16, whole, 64> y) {
          const auto keys = cache.gather_pages(table, 0, y.rows());
          for (auto part : pipeline<128>(keys.column_band<64>(0)).from(start)) y.store(part.load(), part.row(), 0);
        }
    """
    app, table = build(bench, architecture, source), fenced(np.int32([[3, 1, 4, 1, 5, 0, 2, 5, 3, 4]]))
    for page_rows in (16, 48):
        cache = fenced(random(6, page_rows, 64, dtype=bfloat16))
        for start in (0, 5, 16):
            launch(app.k, cache, table, start, y := fenced(np.zeros((10 * page_rows, 64), bfloat16)))
            np.testing.assert_array_equal(y[start:], cache[table[0]].reshape(-1, 64)[start:])
            assert not y[:start].any()


@with_and_without_hopper
def test_a_delayed_strip_comes_after_zeros(bench, architecture):
    source = """
        FERRULE_KERNEL() void k(Tensor<bf16, 2> x, int delay, Partition<bf16, whole, 64> y) {
          for (auto part : pipeline<32>(x.column_band<64>(y.column()).delayed(delay).streamed())) y.store(part.load(), part.row() + delay, 0);
        }
    """
    app, x = build(bench, architecture, source), fenced(random(70, 64, dtype=bfloat16))
    for delay in (0, 32, 5):
        launch(app.k, x, delay, y := output((70 + delay, 64), bfloat16))
        np.testing.assert_array_equal(y, np.concatenate([np.zeros_like(x[:delay]), x]))


@with_and_without_hopper
def test_16_bit_floats_are_scattered_and_added(bench, architecture):
    source = """
        template <class T> FERRULE_KERNEL() void k(Tensor<T, 2> x, Tensor<int, 2> rows, AtomicTensor<T, 2> put, AtomicTensor<T, 2> total) {
          FERRULE_GRID(ceil_div(x.rows(), 16));
          const Index first = 16 * program_index<0>();
          const auto part = x.template load<16, 64>(first, 0);
          put.scatter(part, rows.load_or<16, 1>(-1, first, 0), index_on<1>(part));
          total.add(part, 0, 0);
        }
        template __global__ void k(Tensor<f16, 2>, Tensor<int, 2>, AtomicTensor<f16, 2>, AtomicTensor<f16, 2>);
        template __global__ void k(Tensor<bf16, 2>, Tensor<int, 2>, AtomicTensor<bf16, 2>, AtomicTensor<bf16, 2>);
    """
    app = build(bench, architecture, source)
    rows = fenced(np.int32([*np.random.default_rng(0).permutation(60), 60, *STRAYS])[:, None])
    for dtype in (np.float16, bfloat16):
        for layout in ("padded", "askew"):
            x = fenced(random(64, 61).round().astype(dtype))
            launch(app.k, x, rows, put := output((60, 61), dtype, layout), total := output((16, 61), dtype, layout))
            np.testing.assert_array_equal(put[rows[:60, 0]], x[:60])
            np.testing.assert_array_equal(total, 77 + x.astype(np.float32).reshape(4, 16, 61).sum(0))
