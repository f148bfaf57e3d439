"""One name with several bodies, and the clauses that choose and launch them."""

import json
import os
import shutil

import numpy as np
import pytest

import ferrule
from launches import fenced, launch, load, output
from workbench import DEVICE, random

TAG = """
template <class T, int Tag> __global__ void tag(T* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = Tag;
}
"""
TAGS = """
kernel tag(y: write T[n], n: i32)
  for (T, C) in (f32, "float"), (i64, "long")
  for LIMIT in 4, 32,
    256
  from "tag<{C}, {LIMIT}>"
  when n <= LIMIT
  block LIMIT
  grid 1
"""


def functions_of(bench):
    return {
        each["name"]: each["bodies"] for each in json.loads(bench.ferrule("inspect app.fer --json").stdout)["functions"]
    }


@pytest.mark.parametrize("form", ["cu", "bc", "ptx"])
def test_the_first_body_that_fits_is_launched(bench, form):
    inputs = [bench.write("tag.cu", TAG), bench.contract(TAGS)]
    if form != "cu":
        bench.ferrule(f"compile tag.cu app.contract -o tag.{form}")
        inputs = [f"tag.{form}"]
    app = load(bench, "sm_80", *inputs, strict=False)
    assert list(app) == ["tag"]
    # Twice, since a kernel remembers its launches.
    for size, expected in [(200, 256), (4, 4), (5, 32), (33, 256), (1, 4)] * 2:
        for dtype in (np.float32, np.int64):
            launch(app.tag, y := output([size], dtype))
            assert (y == expected).all()


def test_a_launch_that_no_body_fits_hears_of_the_nearest(bench):
    bench.link(bench.write("tag.cu", TAG), bench.contract(TAGS), "--arch sm_80")
    errors = bench.fault("tag", y=np.zeros(257, np.int64))
    assert "n <= LIMIT" in errors and "257" in errors
    assert 'nearest of its 6 bodies: T = i64, C = "long", LIMIT = 256' in errors
    assert "'y' holds f32 or i64" in bench.fault("tag", y=np.zeros(3, np.float64))
    assert bench.run("tag", n=5).tolist() == [32] * 5


def test_repeated_declarations_are_tried_in_their_order(bench):
    source = bench.write(
        "copy.cu",
        """
        __global__ void wide(const float4* x, float4* y, int n) { y[blockIdx.x] = {x[blockIdx.x].x, 4, 4, 4}; }
        __global__ void narrow(const float* x, float* y, int n) { y[blockIdx.x] = x[blockIdx.x]; }
        """,
    )
    contract = bench.contract("""
        kernel copy(x: read f32[n] align 16, y: write f32[n] align 16, n: i32)
          from "wide"
          when n % 4 == 0
          block 1
          grid n / 4
        kernel copy(x: read f32[n], y: write f32[n], n: i32)
          from "narrow"
          block 1
          grid n
        """)
    app = load(bench, "sm_80", source, contract, strict=False)
    for size, layout, is_wide in [(8, "dense", True), (7, "dense", False), (8, "askew", False), (8, "dense", True)]:
        launch(app.copy, x := fenced(random(size), layout), y := output([size]))
        assert y[1] == (4 if is_wide else x[1])


def test_an_optional_array_picks_the_instantiation(bench):
    source = bench.write(
        "bias.cu",
        """
        template <bool Has> __global__ void add(float* y, const float* bias) {
          y[blockIdx.x] = Has ? bias[blockIdx.x] : -1;
        }
        """,
    )
    contract = bench.contract("""
        kernel add(y: write f32[n], bias: read f32[n] optional)
          const HAS = present(bias)
          from "add<{HAS}>"
          block 1
          grid n
        """)
    app = load(bench, "sm_80", source, contract, strict=False)
    for bias in (fenced(random(3)), None, fenced(random(3))):
        launch(app.add, y := output([3]), bias)
        assert (y == (-1 if bias is None else bias)).all()


@pytest.mark.parametrize(
    ("clauses", "message"),
    [
        ("for (A, B) in (1, 2), (3)", "a value for 'B'"),
        ("for A in 1, 2\n  for A in 3", "'A' is already defined"),
        ("for A in 1, 2\n  when A > 2", "no variant meets the 'when' clauses"),
        ("for A in 0.5\n  requires n > A", "'A' is '0.5'"),
        ('from "tag<float, {LIMT}>"', "LIMT"),
        ('from "tag<flaot, 1>"', "flaot"),
        ('from "tog"', "tog"),
        ('from "tag<float, 1>"\n  option num_warps = 4', "has no option 'num_warps'"),
        ('from "tag<double, 1>"', "f64"),
        ("assume distinct(y)", "'assume' is for arrays of integers"),
        ('from "tag<float, 1>"\nkernel tag(z: write f32[n], n: i32)\n  from "tag<float, 2>"', "must have the same"),
    ],
)
def test_a_wrong_clause_is_refused_at_its_line(bench, clauses, message):
    errors = bench.refuse(
        bench.write("tag.cu", TAG), bench.contract(f"kernel tag(y: write f32[n], n: i32)\n  {clauses}")
    )
    assert message in errors and "app.contract:" in errors


def test_options_reach_ptxas(bench):
    clauses = "  option maxnreg = 40\n  option min_blocks = 2\n"
    bench.link(bench.write("tag.cu", TAG), bench.contract(TAGS + clauses), "--arch sm_80")
    assert ".maxnreg 40" in bench.final_ptx() and ".minnctapersm 2" in bench.final_ptx()


def test_variants_are_assembled_once_each(bench):
    real = shutil.which("ptxas")
    toolkit = bench.folder / "toolkit"
    (toolkit / "bin").mkdir(parents=True)
    for part in ("include", "nvvm"):
        (toolkit / part).symlink_to(os.path.join(os.path.dirname(os.path.realpath(real)), "..", part))
    bench.write(
        "toolkit/bin/ptxas",
        f'#!/bin/sh\ncase "$*" in *sm_80*) echo >>"{bench.folder}/runs";; esac\nexec "{real}" "$@"\n',
    )
    (toolkit / "bin/ptxas").chmod(0o755)
    environment = os.environ | {"CUDA_HOME": str(toolkit), "FERRULE_CACHE": str(bench.folder / "cache")}

    def link(contract, flags=""):
        bench.write("runs", "")
        inputs = f"{bench.write('tag.cu', TAG)} {bench.contract(contract)}"
        os.utime(bench.folder / "tag.cu", (len(flags), len(flags)))
        bench.ferrule(f"link {inputs} --arch sm_80 -o app.fer {flags}", env=environment)
        return len((bench.folder / "runs").read_text()), (bench.folder / "app.fer").read_bytes()

    runs, module = link(TAGS)
    assert runs == 6
    assert link(TAGS) == (0, module)
    assert link(TAGS, "--no-cache") == (6, module)
    assert link(TAGS.replace("256", "512"))[0] == 2


def test_hundreds_of_variants_share_images_and_each_keeps_its_code(bench):
    numbers = ", ".join(map(str, range(1, 131)))
    contract = f'kernel tag(y: write f32[n], n: i32)\n  for N in {numbers}\n  from "tag<float, {{N}}>"\n  when n == N\n  block N\n  grid 1'
    app = load(bench, "sm_80", bench.write("tag.cu", TAG), bench.contract(contract), strict=False)
    assert len(json.loads(bench.ferrule("inspect app.fer --json").stdout)["images"]) == 44
    for size in (1, 2, 3, 4, 130):
        launch(app.tag, y := output([size], np.float32))
        assert (y == size).all()


COPY = """
extern "C" __global__ void copy(const int* x, int* y, int columns, int from, int to) {
  if (threadIdx.x < columns) y[blockIdx.x * to + threadIdx.x] = x[blockIdx.x * from + threadIdx.x];
}
"""
COPY_CONTRACT = """
kernel copy(x: read i32[rows..., columns] strides [from, 1], y: write i32[rows..., columns] strides [to, 1],
            columns: i32, from: i32, to: i32)
  requires columns <= 32
  block 32
  grid rows
"""


def test_leading_dimensions_are_flattened_where_one_stride_spans_them(bench):
    app = load(bench, "sm_80", bench.write("copy.cu", COPY), bench.contract(COPY_CONTRACT), strict=False)
    for shape in [(5,), (3, 5), (2, 3, 5), (2, 1, 3, 5), (0, 3, 5)]:
        x = fenced(np.arange(np.prod(shape), dtype=np.int32).reshape(shape), "padded")
        launch(app.copy, x, y := output(shape, np.int32))
        assert (x == y).all()
    with pytest.raises(ferrule.ContractError, match="'x'"):
        app.copy(np.zeros((2, 4, 5), np.int32)[:, :3], np.zeros((2, 3, 5), np.int32))
    with pytest.raises(ferrule.ContractError, match="rows"):
        app.copy(np.zeros((2, 4, 5), np.int32), np.zeros((2, 3, 5), np.int32))


def test_overlap_is_judged_as_numpy_judges_it(bench):
    app = load(bench, "sm_80", bench.write("copy.cu", COPY), bench.contract(COPY_CONTRACT), strict=False)
    generator, memory, seen = np.random.default_rng(1), np.zeros(400, np.int32), set()
    for _ in range(1500):
        rows, columns = generator.integers(1, 7, 2)
        x, y = (
            np.lib.stride_tricks.as_strided(memory[start:], (rows, columns), (4 * (columns + gap), 4))
            for start, gap in generator.integers(0, 20, (2, 2))
        )
        try:
            app.copy(x, y)
            is_refused = False
        except ferrule.ContractError as error:
            is_refused = "overlap" in str(error)
        assert is_refused == np.shares_memory(x, y)
        seen.add((is_refused, np.may_share_memory(x, y)))
    assert len(seen) == 3


GATHERING = """
extern "C" __global__ void turn(volatile int* x, int* y, int* arrived) {
  x[blockIdx.x] = blockIdx.x + 1;
  __threadfence();
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < gridDim.x) {}
  y[blockIdx.x] = x[(blockIdx.x + 1) % gridDim.x];
}
"""
CLUSTERED = """
extern "C" __global__ void rank(int* y) { asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(y[blockIdx.x])); }
"""


def test_a_cooperative_launch_runs_all_its_blocks_at_once(bench):
    contract = "kernel turn(x: mut i32[n], y: write i32[n], arrived: atomic i32[1])\n  cooperative\n  block 1\n  grid n"
    bench.link(bench.write("turn.cu", GATHERING), bench.contract(contract))
    assert bench.run("turn", x=np.zeros(9, np.int32), arrived=np.zeros(1, np.int32)).tolist() == [*range(2, 10), 1]
    errors = bench.fault("turn", x=np.zeros(1 << 20, np.int32), arrived=np.zeros(1, np.int32))
    assert "must run at once" in errors or "too many blocks" in errors


def test_clusters_need_their_architecture(bench):
    contract = "kernel rank(y: write i32[n])\n  cluster 4\n  block 1\n  grid n"
    inputs = bench.write("rank.cu", CLUSTERED), bench.contract(contract)
    assert "sm_90" in bench.refuse(*inputs, "--arch sm_80")
    bench.link(*inputs, "--arch sm_90a")
    assert "cluster 4" in functions_of(bench)["rank"][0]["contract"]
    if DEVICE != "cpu":
        assert bench.run("rank", n=8).tolist() == [0, 1, 2, 3] * 2
        assert "cluster" in bench.fault("rank", n=6)
