"""The examples link under --strict, and are right at sizes that are no multiple of their blocks."""

from pathlib import Path

import numpy as np

from workbench import random

EXAMPLES = Path(__file__).parents[1] / "examples/simt"


def link(bench, *names):
    for name in names:
        bench.write(name, (EXAMPLES / name).read_text())
    bench.link(*names, "--strict")
    assert ".local" not in bench.final_ptx()


def test_saxpy(bench):
    link(bench, "saxpy.simt.cpp")
    x, y = random(5003), random(1, 5003)[0]
    np.testing.assert_allclose(bench.run("saxpy", a=2.5, x=x, y=y), 2.5 * x + y, atol=1e-6)


def test_map(bench):
    link(bench, "map.simt.cpp")
    x = random(5003)
    np.testing.assert_allclose(bench.run("leaky_relu", x=x, slope=0.25, bias=1), np.maximum(x + 1, (x + 1) / 4))


def test_stencil(bench):
    link(bench, "stencil.simt.cpp")
    x = random(37, 301)
    wide = np.pad(x, 1)
    expected = (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]) / 4
    np.testing.assert_allclose(bench.run("stencil", x=x), expected, atol=1e-6)


def test_transpose(bench):
    link(bench, "transpose.simt.cpp")
    x = random(45, 103)
    np.testing.assert_array_equal(bench.run("transpose", x=x), x.T)


def test_sgemm(bench):
    link(bench, "sgemm.simt.cpp")
    for m, k, n in ((70, 37, 131), (65, 40, 68)):
        a, b = random(m, k), random(k, n)
        np.testing.assert_allclose(bench.run("sgemm", "c", a=a, b=b), a.astype(np.float64) @ b, atol=1e-4)


def test_reduce(bench):
    link(bench, "reduce.simt.cpp")
    x = random(100_003)
    total = bench.run("reduce", "total", x=x, total=np.zeros(1, np.float32))
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), atol=1e-2)


def test_scan(bench):
    def scan(x):
        y, totals = bench.run("scan", x=x), bench.run("scan", "totals", x=x)
        return y if len(totals) == 1 else bench.run("add_offsets", y=y, totals=scan(totals))

    link(bench, "scan.simt.cpp")
    x = np.random.default_rng(0).integers(-100, 100, 70_001, np.int32)
    np.testing.assert_array_equal(scan(x), x.cumsum())


def test_histogram(bench):
    link(bench, "histogram.simt.cpp")
    x, counts = np.random.default_rng(0).integers(0, 256, 20_003, np.int32), np.zeros(256, np.uint32)
    np.testing.assert_array_equal(bench.run("histogram", "counts", x=x, counts=counts), np.bincount(x))
    x[77] = 256
    assert "index 256 is out of bounds for extent 256" in bench.fault("histogram", x=x, counts=counts)


def test_gather(bench):
    link(bench, "gather.simt.cpp")
    table, indices = random(1000), np.random.default_rng(0).integers(0, 1000, 5003, np.int32)
    np.testing.assert_array_equal(bench.run("gather", table=table, indices=indices), table[indices])
    indices[4000] = -7
    assert bench.fault("gather", table=table, indices=indices) == (
        "gather.simt.cpp:6:43: error: kernel 'gather' faulted: index -7 is out of bounds for extent 1000\n"
    )


def test_softmax(bench):
    link(bench, "softmax.simt.cpp", "cap.py")
    x = 3 * random(9, 1001)
    weights = np.exp(np.minimum(x, 2).astype(np.float64))
    np.testing.assert_allclose(bench.run("softmax", x=x), weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)
