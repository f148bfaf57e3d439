"""What rests on Triton's internals, with the oldest release and the newest."""

import numpy as np
import pytest

import triton_samples as kernels
from launches import assert_near, fenced, launch, load, on_each_architecture, output
from workbench import DEVICE, TRITON, elementwise, on_each_triton, random


def check_matmul(app, m, k, n):
    a, b = fenced(random(m, k, dtype=np.float16)), fenced(random(k, n, dtype=np.float16))
    launch(app.matmul, a, b, y := output([m, n]))
    assert_near(y, np.float64(a) @ np.float64(b), 1e-4)


@on_each_triton
def test_num_ctas_makes_each_program_a_cluster_where_there_are_clusters(bench):
    source = bench.write("k.py", kernels.DESCRIBED_MATMUL)
    contract = bench.contract(kernels.DESCRIBED_MATMUL_CONTRACT + "  option num_ctas = 2")
    check_matmul(load(bench, "sm_80,sm_90a", source, contract, strict=False), 200, 136, 72)
    ampere, hopper = bench.all_bodies("matmul")
    assert (ampere["cluster"], ampere["grid"][0]) == ([], "ceil_div(m, 128)")
    assert (hopper["cluster"], hopper["grid"][0]) == (["2"], "ceil_div(m, 128) * 2")
    assert "descriptor(a, 128, 64, 64)" in hopper["contract"]


def test_num_ctas_from_a_config_survives_a_compiled_unit(bench):
    tuned = '@triton.autotune([triton.Config({}, num_ctas=2)], ["k"])\n@triton.jit'
    source = bench.write("k.py", kernels.MATMUL.replace("@triton.jit", tuned))
    assert "option num_ctas = NUM_CTAS" in bench.ferrule(f"inspect {source}").stdout
    contract = bench.contract(kernels.matmul_contract(128))
    bench.ferrule(f"compile {source} {contract} --arch sm_90a -o unit.ptx")
    bench.link("unit.ptx", contract, "--arch sm_90a")
    (body,) = bench.all_bodies("matmul")
    assert (body["cluster"], body["grid"]) == (["2"], ["m / M * 2"])
    assert "1, 2, 4, 8 or 16" in bench.refuse(
        source, bench.contract(kernels.matmul_contract(64, 32, "option num_ctas = 3"))
    )


@on_each_triton
@on_each_architecture
def test_gluon_takes_layouts_as_constants_and_calls_other_languages(bench, architecture):
    inputs = bench.write("k.py", kernels.GLUON_ROWS), bench.write("twice.ll", kernels.TWICE)
    app = load(bench, architecture, *inputs, bench.contract(kernels.GLUON_ROWS_CONTRACT), strict=False)
    launch(app.sum_rows, x := fenced(random(48, 32)), y := output([48]))
    assert_near(y, 2 * np.float64(x).sum(1), 1e-5)
    assert bench.verdicts()["sum_rows"]["bounds"] == "proved"


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        ("SlicedLayout(1, TILE)", "Gluon has no layout 'SlicedLayout'"),
        ("SliceLayout(1, TIEL)", "'TIEL' is not a constant"),
        ("SliceLayout(1, exit(0))", "Gluon has no layout 'exit'"),
    ],
)
def test_a_wrong_layout_is_refused(bench, layout, reason):
    contract = bench.contract(kernels.GLUON_ROWS_CONTRACT.replace("SliceLayout(1, TILE)", layout))
    assert f'"{layout}" is not a layout: {reason}' in bench.refuse(bench.write("k.py", kernels.GLUON_ROWS), contract)


@on_each_triton
def test_gluon_takes_descriptors_with_their_layouts(bench):
    source = bench.write("k.py", kernels.GLUON_SQUARE)
    for swizzle, option in [(128, ""), (64, '  option x_layout = "NVMMASharedLayout(64, 16, 2)"')]:
        app = load(bench, "sm_90a", source, bench.contract(kernels.GLUON_SQUARE_CONTRACT + option), strict=False)
        assert f"descriptor(x, {swizzle}, 64, {swizzle // 2})" in bench.bodies()["square"]["contract"]
        if DEVICE != "cpu":
            launch(app.square, x := fenced(random(128, 64, dtype=np.float16)), y := output(x.shape))
            tiles = np.float64(x).reshape(2, 64, 64)
            assert_near(y, (tiles @ tiles).reshape(128, 64), 1e-4)
    assert "only sm_90a has; link it with --arch sm_90a" in bench.refuse(source, "app.contract --arch sm_90")
    assert "'square' for sm_80" in bench.refuse(source, "app.contract --arch sm_80")


@on_each_triton
@pytest.mark.parametrize(("architecture", "instruction"), [("sm_90", "wgmma.mma_async"), ("sm_100", "tcgen05.mma")])
def test_a_product_for_a_plain_architecture_has_the_chips_code_and_a_fallback(bench, architecture, instruction):
    bench.link(bench.write("k.py", kernels.MATMUL), bench.contract(kernels.matmul_contract()), "--arch", architecture)
    chip, portable = (bench.ferrule(f"inspect app.fer --ptx --arch {architecture}{a}").stdout for a in ("a", ""))
    assert instruction in chip
    assert "mma.sync" in portable and instruction not in portable


@on_each_triton
def test_a_kernel_that_asks_for_its_target_hears_of_the_links(bench):
    kernel = """
        @triton.jit
        def apply(x, y, n):
            tl.store(y + tl.program_id(0), 1234 if tl.target_info.cuda_capability_geq(8, 6) else 4321)
        """
    bench.link(bench.write("k.py", kernel, TRITON), bench.contract(elementwise(y="i32")), "--arch sm_80,sm_86")
    assert "4321" in bench.final_ptx() and "1234" in bench.ferrule("inspect app.fer --ptx --arch sm_86").stdout


NEXT_RELEASE = """
import triton
from triton.backends.nvidia import compiler

triton.__version__ = "3.99.0"
make_ptx = compiler.CUDABackend.make_ptx
"""
CHANGES = {
    "": None,
    'compiler.CUDABackend.make_ptx = lambda *given: make_ptx(*given).replace("matmul(", "matmul(.param .u64 new,", 1)': "Triton 3.99.0 gives this kernel 8 parameters, but Ferrule knows what to pass for 7",
    "del compiler.get_ptxas": "get_ptxas",
}


@pytest.mark.parametrize("change", CHANGES, ids=["alike", "another parameter", "other internals"])
def test_an_unknown_release_works_or_is_named_in_the_refusal(bench, change):
    source = bench.write("k.py", f"{NEXT_RELEASE}{change}\n{kernels.MATMUL}")
    inputs = source, bench.contract(kernels.matmul_contract()), "--no-cache"
    if (reason := CHANGES[change]) is None:
        check_matmul(load(bench, "sm_80", *inputs, strict=False), 64, 64, 64)
    else:
        errors = bench.refuse(*inputs)
        assert reason in errors and "this is Triton 3.99.0, and Ferrule knows Triton 3.6 to 3.9" in errors


@on_each_triton
def test_a_load_is_reported_at_its_own_line(bench):
    source = bench.write("k.py", "@triton.jit\ndef k(x):\n    a = tl.load(x + 4)\n    tl.store(x, a)\n", TRITON)
    assert "k.py:6:" in bench.refuse(source, bench.contract("kernel k(x: mut f32[4])\n  grid 1"))
