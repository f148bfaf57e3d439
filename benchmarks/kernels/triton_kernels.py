"""Three Triton kernels. Run as a script, it prints the seconds that one of them takes under Triton's own launcher."""

import sys
import time

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@triton.jit
def softmax(x, y, cols, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * cols + column
    logits = tl.load(x + at, mask=column < cols, other=-float("inf"))
    weights = tl.exp(logits - tl.max(logits))
    tl.store(y + at, weights / tl.sum(weights), mask=column < cols)


@triton.jit
def matmul(a, b, c, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        inner = start + tl.arange(0, TILE_K)
        total = tl.dot(tl.load(a + rows * k + inner[None, :]), tl.load(b + inner[:, None] * n + columns), total)
    tl.store(c + rows * n + columns, total.to(tl.bfloat16))


def seconds_per_launch(name: str, duration: float) -> float:
    import torch

    shape = (4096, 4096) if name == "matmul" else (16384, 4096)
    x, y, z = (torch.randn(shape, device="cuda", dtype=torch.bfloat16 if name == "matmul" else None) for _ in range(3))
    launch = {
        "add": lambda: add[(x.numel() // 1024,)](x, y, z, x.numel(), 1024, num_warps=4),
        "softmax": lambda: softmax[(shape[0],)](x, y, shape[1], 4096, num_warps=8),
        "matmul": lambda: matmul[(32, 16)](x, y, z, 4096, 4096, 128, 256, 64, num_warps=8),
    }[name]

    def launch_batch() -> None:
        for _ in range(100):
            launch()
        torch.cuda.synchronize()

    launch_batch()
    start, launches = time.perf_counter(), 0
    while time.perf_counter() - start < duration:
        launch_batch()
        launches += 100
    return (time.perf_counter() - start) / launches


if __name__ == "__main__":
    print(seconds_per_launch(sys.argv[1], float(sys.argv[2])))
