"""Triton and Gluon kernels that the tests of several parts link."""

from workbench import TRITON

UNPROVED = """
  trust bounds "a proof takes longer than the test"
  trust races "a proof takes longer than the test"
"""

MATMUL = f"""{TRITON}
@triton.jit
def matmul(a, b, y, m, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        inner = start + tl.arange(0, K)
        total = tl.dot(tl.load(a + rows * k + inner[None, :]), tl.load(b + inner[:, None] * N + columns), total)
    tl.store(y + rows * N + columns, total)
"""


def matmul_contract(size=64, depth=32, *clauses):
    heading = "kernel matmul(a: read f16[m, k] align 16, b: read f16[k, N] align 16, y: write f32[m, N] align 16, m: i32, k: i32)"
    sizes = [f"const M = {size}", f"const N = {size}", f"const K = {depth}", f"requires k % {depth} == 0 && m % M == 0"]
    return "\n  ".join([heading, *sizes, "grid m / M", *clauses]) + UNPROVED


DESCRIBED_MATMUL = f"""{TRITON}
@triton.jit
def matmul(a, b, y, k):
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 64
    total = tl.zeros((128, 64), tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    y.store([row, column], total)
"""
DESCRIBED_MATMUL_CONTRACT = (
    """
kernel matmul(a: read f16[m, k] align 16, b: read f16[k, n] align 16, y: write f32[m, n] align 16, k: i32)
  option a_descriptor = "128, 64"
  option b_descriptor = "64, 64"
  option y_descriptor = "128, 64"
  requires k % 8 == 0 && n % 8 == 0
  grid ceil_div(m, 128), ceil_div(n, 64)
"""
    + UNPROVED
)

DESCRIBED_INCREMENT = f"""{TRITON}
@triton.jit
def on_the_host(x, y):
    y.store([0, 0], x.load([0, 0]) + 1)

@triton.jit
def on_the_device(x, y, m, n):
    on_the_host(tl.make_tensor_descriptor(x, [m, n], [32, 1], [8, 32]),
                tl.make_tensor_descriptor(y, [m, n], [32, 1], [8, 32]))
"""
PADDED_ROWS = "x: read f32[m, n] strides [32, 1] align 16, y: write f32[m, n] strides [32, 1] align 16"
DESCRIBED_INCREMENT_CONTRACT = f"""
kernel on_the_device({PADDED_ROWS}, m: i32, n: i32)
  grid 1{UNPROVED}
kernel on_the_host({PADDED_ROWS})
  option x_descriptor = "8, 32"
  option y_descriptor = "8, 32"
  grid 1{UNPROVED}"""

GLUON = """
import ferrule
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
"""

GLUON_ROWS = f"""{GLUON}
twice = ferrule.declare("device twice(x: f32) -> f32")

@gluon.jit
def sum_rows(x, y, ROWS: gl.constexpr, COLUMNS: gl.constexpr):
    rows = gl.program_id(0) * 16 + gl.arange(0, 16, ROWS)
    values = gl.load(x + rows[:, None] * 32 + gl.arange(0, 32, COLUMNS)[None, :])
    gl.store(y + rows, gl.sum(twice(values), 1))
"""
GLUON_ROWS_CONTRACT = """
kernel sum_rows(x: read f32[n, 32], y: write f32[n])
  const WARPS = 2
  const TILE = "gl.BlockedLayout([1, 4], [4, 8], [WARPS, 1], order=[1, 0])"
  const ROWS = "SliceLayout(1, TILE)"
  const COLUMNS = "SliceLayout(0, TILE)"
  option num_warps = WARPS
  requires n % 16 == 0 && n < 65536
  grid n / 16
"""
TWICE = "define float @twice(float %x) { %y = fadd float %x, %x\nret float %y }"

GLUON_SQUARE = f"""{GLUON}
fetch = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared

@gluon.jit
def square(x, y):
    tile = gl.allocate_shared_memory(x.dtype, [64, 64], x.layout)
    arrived = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(arrived, count=1)
    mbarrier.expect(arrived, 64 * 64 * 2)
    fetch(x, [gl.program_id(0) * 64, 0], arrived, tile)
    mbarrier.wait(arrived, 0)
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    product = hopper.warpgroup_mma(tile, tile, gl.zeros([64, 64], gl.float32, layout))
    rows = gl.program_id(0) * 64 + gl.arange(0, 64, gl.SliceLayout(1, layout))
    gl.store(y + rows[:, None] * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :], product)
"""
GLUON_SQUARE_CONTRACT = """
kernel square(x: read f16[n, 64] align 16, y: write f32[n, 64])
  option x_descriptor = "64, 64"
  requires n % 64 == 0
  grid n / 64
"""
