"""`ferrule inspect` drafts a contract from a file's own launch, and from what the kernel accesses."""

import textwrap

import pytest


def draft(bench, source, flags=""):
    """Its lines without the comments. It must link as it is."""
    printed = bench.ferrule(f"inspect {bench.write('app.cu', source)} {flags}").stdout
    bench.link("app.cu", bench.contract(printed))
    return "".join(f"{line}\n" for line in printed.splitlines() if line and not line.startswith("#"))


CASES = {
    "a_test_gives_the_extent": (
        """
        __global__ void saxpy(int n, float a, const float* x, float* y) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) y[i] += a * x[i];
        }
        int main() {
          int count = 1 << 20;
          float *x, *y;
          cudaMalloc(&x, count * 4), cudaMalloc(&y, count * 4);
          saxpy<<<(count + 255) / 256, 256>>>(count, 2, x, y);
        }""",
        """
        kernel saxpy(n: i32, a: f32, x: read f32[n], y: mut f32[n])
          block 256
          grid ceil_div(n, 256)
        """,
    ),
    "the_grid_gives_the_rows_and_a_stride_is_told_apart": (
        """
        __global__ void copy(const float* x, float* y, int cols, long pitch) {
          for (int c = threadIdx.x; c < cols; c += blockDim.x) y[blockIdx.x * cols + c] = x[blockIdx.x * pitch + c];
        }
        void launch(const float* x, float* y, int rows, int cols, long pitch) {
          dim3 grid(rows), block(min(cols, 1024));
          copy<<<grid, block>>>(x, y, cols, pitch);
        }""",
        """
        kernel copy(x: read f32[rows, cols] strides [pitch, 1], y: write f32[rows, cols], cols: i32, pitch: i64)
          block min(cols, 1024)
          grid rows
        """,
    ),
    "a_constructor_fills_in_the_configuration": (
        """
        __global__ void clear(float* y, int n) { if (int i = blockIdx.x * 64 + threadIdx.x; i < n) y[i] = 0; }
        struct Settings {
          cudaLaunchConfig_t config;
          Settings(dim3 grid, dim3 block) {
            config = {};
            config.gridDim = grid, config.blockDim = block, config.dynamicSmemBytes = 0;
          }
        };
        void launch(float* y, int n) {
          Settings settings((n + 63) / 64, 64);
          cudaLaunchKernelEx(&settings.config, clear, y, n);
        }""",
        """
        kernel clear(y: write f32[n], n: i32)
          block 64
          grid ceil_div(n, 64)
        """,
    ),
    "whole_blocks_need_a_multiple": (
        """
        __global__ void clear(float* y, int n) { y[blockIdx.x * 128 + threadIdx.x] = 0; }
        void launch(float* y, int n) { [&](auto block) { clear<<<n / block, block>>>(y, n); }(128); }""",
        """
        kernel clear(y: write f32[n], n: i32)
          block 128
          grid n / 128
          requires n % 128 == 0
        """,
    ),
    "data_chooses_the_row": (
        """
        __global__ void embed(const float* table, const int* ids, const float* bias, float* y, int d) {
          for (int c = threadIdx.x; c < d; c += 64) y[blockIdx.x * d + c] = table[ids[blockIdx.x] * d + c] + (bias ? bias[c] : 0);
        }
        void launch(const float* table, const int* ids, const float* bias, float* y, int tokens, int d) {
          embed<<<tokens, 64>>>(table, ids, bias, y, d);
        }""",
        """
        kernel embed(table: read f32[?, d], ids: read i32[tokens], bias: read f32[d] optional, y: write f32[tokens, d], d: i32)
          block 64
          grid tokens
        """,
    ),
    "a_flat_index_is_taken_apart": (
        """
        __global__ void pack(const float* x, float* y, long total, long cols, long pitch) {
          long i = blockIdx.x * 256L + threadIdx.x;
          if (i < total) y[i] = x[i / cols * pitch + i % cols];
        }
        void launch(const float* x, float* y, long total, long cols, long pitch) {
          pack<<<(total - 1) / 256 + 1, 256>>>(x, y, total, cols, pitch);
        }""",
        """
        kernel pack(x: read f32[ceil_div(total, cols), cols] strides [pitch, 1], y: write f32[total], total: i64, cols: i64,
            pitch: i64)
          block 256
          grid ceil_div(total, 256)
        """,
    ),
    "vectors_need_alignment_and_shared_memory_is_read_off": (
        """
        template <int N> __global__ void reverse(const float* x, float* y) {
          extern __shared__ float4 row[];
          row[threadIdx.x] = reinterpret_cast<const float4*>(x)[blockIdx.x * N + threadIdx.x];
          __syncthreads();
          y[blockIdx.x * N + threadIdx.x] = row[N - 1 - threadIdx.x].w + row[threadIdx.x].x * row[0].y * row[1].z;
        }
        void launch(const float* x, float* y, int rows) { reverse<64><<<rows, 64, 64 * sizeof(float4)>>>(x, y); }""",
        """
        kernel reverse(x: read f32[rows, 256] align 16, y: write f32[rows, 64])
          from "reverse<64>"
          block 64
          grid rows
          shared 1024
        """,
    ),
}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_a_draft(bench, source, expected):
    assert draft(bench, source) == textwrap.dedent(expected).lstrip("\n").rstrip(" ")
    assert all(verdicts["bounds"] != "trusted" for verdicts in bench.verdicts().values())


FILLS = """
    template <int N> __global__ void fill(int* y) { y[threadIdx.x] = N; }
    template <int... N> void launch(int* y) { (fill<N><<<1, N>>>(y), ...); }
    template void launch<1, 2, 3, 4, 5, 6>(int*);
    __global__ void idle(int* y, int n) { if (threadIdx.x < n) atomicAdd(y + threadIdx.x, 1); }
"""


def test_what_is_left_out_is_said(bench):
    printed = bench.ferrule(f"inspect {bench.write('app.cu', FILLS)}").stdout
    assert printed.count("kernel fill") == 4
    assert "'fill' has 2 more instances" in printed
    assert "No launch of 'idle' was found" in printed


def test_one_instance_can_be_chosen(bench):
    assert draft(bench, FILLS, "--kernel 'fill<6>'").startswith('kernel fill(y: write i32[6])\n  from "fill<6>"\n')
    assert "did you mean 'fill'" in bench.ferrule("inspect app.cu --kernel fil", status=1).stderr


def test_a_draft_that_shows_a_fault_is_printed_with_the_error(bench):
    source = """
        __global__ void last(const int* x, int* y) { *y = x[threadIdx.x]; }
        void launch(const int* x, int* y) { last<<<1, 64>>>(x, y); }"""
    printed = bench.ferrule(f"inspect {bench.write('app.cu', source)}").stdout
    assert "kernel last(" in printed
    assert "since under them: " in printed
