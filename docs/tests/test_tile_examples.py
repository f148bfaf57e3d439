"""The tile examples against float64, at whole and ragged sizes, and in layouts that the fast paths cannot take."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from launches import assert_near, fenced, launch, load, on_each_architecture, output, with_and_without_hopper
from workbench import random

EXAMPLES = Path(__file__).parents[1] / "examples/tile"
LAYOUTS = ["dense", "padded", "askew", "transposed"]
BF16 = 2**-7


def example(bench, architecture, name, *others):
    app = load(bench, architecture, EXAMPLES / f"{name}.tile.cpp", *(EXAMPLES / other for other in others))
    assert set(bench.verdicts()[name].values()) == {"proved"}
    return app


def wide(array):
    return array.astype(np.float64)


@on_each_architecture
def test_add(bench, architecture):
    app = example(bench, architecture, "add")
    for size in (0, 1, 1023, 1024, 1028, 10_001):
        for layout in ("dense", "askew"):
            x, y, z = fenced(random(size)), fenced(random(2 * size), layout)[::-2], output(size, layout=layout)
            launch(app.add, x, y, z)
            np.testing.assert_array_equal(z, x + y)
        launch(app.add, x, x, z := output(size))
        np.testing.assert_array_equal(z, x + x)


@on_each_architecture
def test_softmax(bench, architecture):
    app = example(bench, architecture, "softmax")
    for columns in (1, 100, 781, 1000, 4096, 50_257):
        for layout in LAYOUTS:
            x, y = fenced(30 * random(5, columns) - 200, layout), output((5, columns), layout=layout)
            launch(app.softmax, x, y)
            powers = np.exp(wide(x) - x.max(1, keepdims=True))
            assert_near(y, powers / powers.sum(1, keepdims=True), 2e-5)


@on_each_architecture
def test_rms_norm(bench, architecture):
    app = example(bench, architecture, "rms_norm")
    for columns in (1, 100, 781, 1000, 4096, 50_257):
        for layout in LAYOUTS:
            x, weight = fenced(random(5, columns, dtype=bfloat16), layout), fenced(random(columns, dtype=bfloat16))
            launch(app.rms_norm, x, weight, 1e-3, y := output(x.shape, bfloat16, layout))
            assert_near(y, wide(x) / np.sqrt(np.mean(wide(x) ** 2, 1, keepdims=True) + 1e-3) * wide(weight), BF16)


@on_each_architecture
def test_transpose(bench, architecture):
    app = example(bench, architecture, "transpose")
    for shape in ((1, 1), (64, 128), (131, 70), (0, 5)):
        for layout in LAYOUTS:
            launch(app.transpose, x := fenced(random(*shape), layout), y := output(shape[::-1], layout=layout))
            np.testing.assert_array_equal(y, x.T)


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@on_each_architecture
@pytest.mark.parametrize(("name", "others", "epilogue"), [("gemm", [], np.asarray), ("gemm_gelu", ["gelu.py"], gelu)])
def test_gemm(bench, architecture, name, others, epilogue):
    kernel = getattr(example(bench, architecture, name, *others), name)
    cases = [(128, 256, 384, "dense"), (1, 1, 1, "dense"), (5, 9, 0, "dense"), (2200, 8, 8, "dense")]
    for rows, columns, depth, layout in cases + [(131, 270, 77, layout) for layout in LAYOUTS]:
        a = fenced(random(rows, depth, dtype=bfloat16), layout)
        b = fenced(random(depth, columns, dtype=bfloat16), "padded" if layout == "askew" else layout)
        launch(kernel, a, b, c := output((rows, columns), bfloat16, layout))
        assert_near(c, epilogue(wide(a) @ wide(b)), BF16)
    assert not re.search(r"^\s*call", bench.ferrule("inspect app.fer --ptx").stdout, re.M)


def test_matmul_takes_any_shape_in_either_layout(bench):
    app = example(bench, "sm_90a", "matmul")
    for rows, columns, depth in (
        (1, 300, 2100),
        (70, 130, 4000),
        (250, 257, 99),
        (1400, 2100, 64),
        (0, 5, 5),
        (3, 4, 0),
    ):
        a, b = fenced(random(rows, depth, dtype=bfloat16)), fenced(random(depth, columns, dtype=bfloat16))
        for kernel, right in ((app.matmul, b), (app.linear, fenced(b.T))):
            launch(kernel, a, right, c := output((rows, columns), bfloat16))
            assert_near(c, wide(a) @ wide(b), BF16)


@with_and_without_hopper
def test_fp8(bench, architecture):
    app = load(bench, architecture, EXAMPLES / "fp8.tile.cpp")
    for rows, columns, depth in ((256, 256, 512), (130, 200, 301)):
        a, b = (fenced(random(count, depth).astype(float8_e4m3fn)) for count in (rows, columns))
        launch(app.fp8_linear, a, b, 0.5, c := output((rows, columns), bfloat16))
        assert_near(c, wide(a) @ wide(b).T / 2, BF16)
        a_scales, b_scales = (fenced(random(count, -(-depth // 128))) for count in (rows, -(-columns // 128)))
        launch(app.block_scaled_linear, a, a_scales, b, b_scales, c)
        left = wide(a) * a_scales.repeat(128, 1)[:, :depth]
        assert_near(c, left @ (wide(b) * b_scales.repeat(128, 0).repeat(128, 1)[:columns, :depth]).T, BF16)


@with_and_without_hopper
def test_experts(bench, architecture):
    app = load(bench, architecture, EXAMPLES / "experts.tile.cpp")
    starts = fenced(np.int32([0, 5, 5, 170, 300]))
    tokens = fenced(np.random.default_rng(0).permutation(300).astype(np.int32) // 2)
    experts = np.arange(4).repeat(np.diff(starts))
    for depth in (136, 77):
        x, weights = fenced(random(150, depth, dtype=bfloat16)), fenced(random(4, 140, depth, dtype=bfloat16))
        expected = np.einsum("pk,pnk->pn", wide(x)[tokens], wide(weights)[experts])
        launch(app.to_experts, x, tokens, starts, weights, y := output((300, 140), bfloat16))
        assert_near(y, expected, BF16)
        gates, total = fenced(random(300, 1)), np.zeros((150, 140))
        launch(app.from_experts, fenced(x[tokens]), tokens, starts, weights, gates, y := fenced(total.astype(bfloat16)))
        np.add.at(total, tokens, expected * gates)
        assert_near(y, total, 4 * BF16)


@with_and_without_hopper
def test_attention(bench, architecture):
    app = example(bench, architecture, "attention")
    shapes = (256, 256, "dense"), (1, 1, "dense"), (140, 401, "padded"), (300, 130, "askew")
    for depth, (queries, keys, layout) in itertools.product((64, 128), shapes):
        q = fenced(random(1, 4, queries, depth, dtype=bfloat16), layout)
        k, v = random(2, 1, 2, keys, depth, dtype=bfloat16)
        # The highest score grows from step to step, in some rows by little and in others by much.
        k, v = fenced((k * np.linspace(0.1, 6, keys)[:, None]).astype(bfloat16), layout), fenced(v, layout)
        scores = wide(q) @ wide(k).repeat(2, 1).swapaxes(2, 3) / np.sqrt(depth)
        for kernel, is_seen in ((app.attention, True), (app.causal_attention, np.tri(queries, keys, dtype=bool))):
            launch(kernel, q, k, v, out := output(q.shape, bfloat16, layout))
            weights = np.exp(scores) * is_seen
            assert_near(out, weights / weights.sum(3, keepdims=True) @ wide(v).repeat(2, 1), 4 * BF16)


@pytest.mark.parametrize(("name", "most_lines"), [("gemm", 30), ("attention", 70)])
def test_one_short_source_is_tuned_for_each_target(bench, name, most_lines):
    source = EXAMPLES / f"{name}.tile.cpp"
    assert len(source.read_text().splitlines()) <= most_lines
    bench.link(str(source), "--strict --arch sm_80,sm_90a")
    ampere, hopper = (bench.ferrule(f"inspect app.fer --ptx --arch {each}").stdout for each in ("sm_80", "sm_90a"))
    for instruction in ("mma.sync", "ldmatrix", "cp.async.cg"):
        assert instruction in ampere
        assert instruction not in hopper
    for instruction in ("wgmma.mma_async", "cp.async.bulk.tensor", "setmaxnreg", "mbarrier.try_wait"):
        assert instruction in hopper
    assert ".local" not in ampere + hopper
    # ptxas says so if it serialises wgmma, or ignores setmaxnreg.
    for image in hopper.split(".version")[1:]:
        report = bench.shell(f"ptxas -v -arch=sm_90a {bench.write('hopper.ptx', '.version' + image)}").stderr
        assert re.search("Used (168|80) registers", report)
        assert "(C75" not in report
