import numpy as np
import pytest

from workbench import NUMBA, TRITON, apply_kernel, elementwise, on_each_triton, random

SCALE = """
@triton.jit
def apply(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 3 * tl.load(x + i, mask=i < n), mask=i < n)
"""
SCALE_CONTRACT = elementwise() + "  const BLOCK = 128\n"


@on_each_triton
def test_triton_reductions_halves_and_atomics_run(bench):
    kernels = """
        @triton.jit
        def widen(v):
            return v.to(tl.float32)

        @ferrule.contract('''
            kernel row_stats(x: read f16[rows, cols], y: write f32[rows, cols], total: atomic f32[1], cols: i32)
              const BLOCK = 256
              grid rows
              requires cols <= BLOCK''')
        @triton.jit
        def row_stats(total, x, y, cols, BLOCK: tl.constexpr, SHIFT: tl.constexpr = 1):
            c = tl.arange(0, BLOCK)
            v = widen(tl.load(x + tl.program_id(0) * cols + c, mask=c < cols, other=0))
            tl.store(y + tl.program_id(0) * cols + c, tl.cumsum(v) + tl.argmax(v, 0) + SHIFT, mask=c < cols)
            tl.atomic_add(total, tl.sum(v))

        if __name__ == "__main__":
            raise SystemExit("not as an input")
        """
    bench.link(bench.write("kernels.py", kernels, TRITON))
    x, total = random(5, 200, dtype=np.float16), np.zeros(1, np.float32)
    expected = x.cumsum(axis=1, dtype=np.float64) + x.argmax(axis=1)[:, None] + 1
    np.testing.assert_allclose(bench.run("row_stats", x=x, total=total), expected, atol=1e-4)
    np.testing.assert_allclose(bench.run("row_stats", "total", x=x, total=total), x.sum(dtype=np.float64), atol=1e-4)


def test_alignment_in_the_contract_reaches_tritons_vectoriser(bench):
    bench.write("kernels.py", SCALE, TRITON)
    aligned = (
        SCALE_CONTRACT.replace("[n]", "[n] align 16").replace("BLOCK = 128", "BLOCK = 512") + "  requires n % 16 == 0"
    )
    bench.link("kernels.py", bench.contract(aligned))
    assert "ld.global.v4" in bench.final_ptx()


def test_tritons_own_ptx_links_with_its_scratch_parameters_and_one_more_is_refused(bench):
    bench.ferrule(f"compile {bench.write('kernels.py', SCALE, TRITON)} {bench.contract(SCALE_CONTRACT)} -o unit.ptx")
    text = (bench.folder / "unit.ptx").read_text()
    bare = text[: text.index("// ferrule:")]
    bench.link(bench.write("bare.ptx", bare), "app.contract")
    x = random(300)
    np.testing.assert_array_equal(bench.run("apply", x=x), 3 * x)
    hidden = ".param .u64 .ptr .global .align 1 apply_param_4"
    longer = text[: text.index("// ferrule.symbol")].replace(hidden, f"{hidden}, .param .u64 added")
    assert "'apply' has 5 parameters in its recipe, but 6 in newer.ptx" in bench.refuse(
        bench.write("newer.ptx", longer)
    )


def test_triton_and_numba_call_one_declared_function(bench):
    kernels = """
        blend = ferrule.declare("device blend(value: f32, steps: i8, table: read f32[2]) -> f32")

        @triton.jit
        def by_triton(x, y, table, n):
            i = tl.program_id(0) * 128 + tl.arange(0, 128)
            tl.store(y + i, blend(tl.load(x + i, mask=i < n), -3, table), mask=i < n)

        @cuda.jit
        def by_numba(x, y, table):
            i = cuda.grid(1)
            if i < len(x):
                y[i] = blend(x[i] * 1.0, -3, table)
        """
    callee = 'extern "C" __device__ float blend(float v, signed char k, const float* t) { return v * k + t[1]; }'
    contracts = "".join(
        elementwise(name).replace("n: i32", "table: read f32[2], n: i32") for name in ("by_triton", "by_numba")
    )
    bench.link(
        bench.write("kernels.py", kernels, TRITON + NUMBA),
        bench.source("blend", callee, "ptx"),
        bench.contract(contracts),
    )
    assert "call.uni" not in bench.final_ptx()
    x, table = random(200), random(2)
    for kernel in ("by_triton", "by_numba"):
        np.testing.assert_allclose(bench.run(kernel, x=x, table=table), -3 * x + table[1], atol=1e-6)


def test_numba_kernels_keep_their_signatures_helpers_shared_memory_and_records(bench):
    kernels = """
        @cuda.jit("float32(float32)", device=True)
        def square(v):
            return v * v

        @cuda.jit("void(float32[:, :], float32[:])")
        def row_sums(x, y):
            partial = cuda.shared.array(64, numba.float32)
            t = cuda.threadIdx.x
            partial[t] = square(x[cuda.blockIdx.x, t]) if t < x.shape[1] else 0
            cuda.syncthreads()
            cuda.atomic.add(y, cuda.blockIdx.x, partial[63 - t])

        @cuda.jit
        def move(bodies, step):
            body = bodies[cuda.grid(1)]
            body.position[2] += step.dt * body.mass + step.sign
        """
    contracts = """
        kernel row_sums(x: read f32[rows, cols] strides [ld, 1], y: atomic f32[rows])
          block 64
          grid rows
        struct Body { mass: f32, position: f32[3], id: i64 }
        struct Step { sign: i8, dt: f64 }
        kernel move(bodies: mut Body[n], step: Step)
          block 1
          grid n
        """
    bench.link(bench.write("kernels.py", kernels, NUMBA), bench.contract(contracts))
    x = random(3, 50)
    np.testing.assert_allclose(bench.run("row_sums", x=x, y=np.zeros(3, np.float32)), (x * x).sum(axis=1), rtol=1e-5)
    bodies = np.ones(2, [("mass", "f4"), ("position", "f4", 3), ("id", "i8")])
    assert bench.run("move", "bodies", bodies=bodies, step="-2,0.5")["position"].tolist() == [[1, 1, -0.5]] * 2


def test_a_numba_device_function_sees_the_extents_of_its_contract(bench):
    udf = """
        @cuda.jit(device=True)
        def trace(m):
            total = 0
            for k in range(m.shape[0]):
                total += m[k, k]
            return total
        """
    caller = apply_kernel('extern "C" __device__ float trace(const float* m, int size);', "i == 0 ? trace(x, 3) : 0")
    contracts = elementwise() + "  requires n == 9\ndevice trace(m: read f32[size, size], size: i32) -> f32"
    bench.link(bench.source("caller", caller), bench.write("udf.py", udf, NUMBA), bench.contract(contracts))
    assert bench.run("apply", x=np.arange(9, dtype=np.float32))[0] == 12


@pytest.mark.parametrize(
    ("source", "contract", "message"),
    [
        ("x = 1\nraise ValueError('no data')", "", "kernels.py:2: error: ValueError: no data"),
        ("def f(:\n", "", "kernels.py:1:7: error: SyntaxError"),
        ("import os\nos._exit(0)", "", "kernels.py: error: Python stopped before it had compiled this file"),
        (
            "import ferrule\nf = ferrule.declare('device f(x: float)')",
            "",
            "kernels.py:2:34: error: unknown type 'float'; write 'f32'",
        ),
        (TRITON + SCALE, elementwise(), "app.contract:1:8: error: 'apply' needs a clause 'const BLOCK = ...'"),
        (TRITON + SCALE, elementwise("aply"), "no input defines 'aply', which has a contract; did you mean 'apply'?"),
        (
            TRITON + SCALE,
            SCALE_CONTRACT.replace(", n: i32", ""),
            "'apply' takes (x, y, n), but its contract declares (x, y)",
        ),
        (
            TRITON + SCALE,
            SCALE_CONTRACT.replace("block 128", "block 100"),
            "the block of a Triton kernel is num_warps * 32",
        ),
        (
            TRITON + SCALE.replace("3 *", "oops *"),
            SCALE_CONTRACT,
            "kernels.py:8: error: Triton cannot compile 'apply'\n  NameError",
        ),
        (
            NUMBA + "@cuda.jit\ndef f(x):\n    return x.oops",
            "device f(x: f32) -> f32",
            "kernels.py:7: error: Numba cannot compile 'f'",
        ),
        (
            NUMBA + "@cuda.jit\ndef f(x):\n    return x / 2",
            "device f(x: i32) -> i32",
            "'f' returns float64, but its contract says int32",
        ),
        (
            NUMBA + "@cuda.jit('void(int32[:])')\ndef f(x):\n    pass",
            "kernel f(x: mut f32[n])",
            "disagrees with the signature in its decorator",
        ),
    ],
)
def test_bad_python_is_refused_with_its_place(bench, source, contract, message):
    assert message in bench.refuse(bench.write("kernels.py", source), bench.contract(contract))


def test_inspect_drafts_a_contract_that_links(bench):
    draft = bench.ferrule(f"inspect {bench.write('kernels.py', SCALE, TRITON)}").stdout
    assert "kernel apply(x: f32[?], y: f32[?], n: i32)\n  const BLOCK = 128" in draft
    bench.link("kernels.py", bench.contract(draft))


@pytest.mark.parametrize("epilogue", ["total", "double(total)"])
def test_a_triton_matmul_runs_on_tensor_cores(bench, epilogue):
    kernel = f"""
        double = ferrule.declare("device twice(x: f32) -> f32")

        @triton.jit
        def matmul(a, b, y, k):
            rows, columns = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :]
            total = tl.zeros((128, 128), tl.float32)
            for start in range(0, k, 64):
                inner = start + tl.arange(0, 64)
                total = tl.dot(tl.load(a + rows * k + inner[None, :]), tl.load(b + inner[:, None] * 128 + columns), total)
            tl.store(y + rows * 128 + columns, {epilogue})
        """
    contract = """
        kernel matmul(a: read f16[128, k] align 16, b: read f16[k, 128] align 16, y: write f32[128, 128] align 16, k: i32)
          grid 1
          requires k % 64 == 0
        """
    twice = bench.write("twice.ll", "define float @twice(float %x) { %y = fadd float %x, %x\nret float %y }")
    bench.link(bench.write("kernels.py", kernel, TRITON), twice, bench.contract(contract), "--arch sm_80,sm_90a")
    a, b = random(128, 512, dtype=np.float16), random(512, 128, dtype=np.float16)
    expected = a.astype(np.float64) @ b * (1 if epilogue == "total" else 2)
    np.testing.assert_allclose(bench.run("matmul", a=a, b=b), expected, atol=1e-2)
