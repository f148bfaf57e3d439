"""Times a training step that is made of Liger's operators: liger_step.py RESULT.json [MODULE.fer]

The launches of its kernels are timed too, by calling the same functions with the arguments that they last had.
"""

import hashlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
from liger_kernel.ops import (
    LigerCrossEntropyFunction,
    LigerGELUMulFunction,
    LigerLayerNormFunction,
    LigerRMSNormFunction,
    LigerRopeFunction,
    LigerSiLUMulFunction,
)

BATCH, TOKENS, WIDTH, HEADS, VOCABULARY = 4, 512, 1024, 8, 8192


def make(*shape: int) -> torch.Tensor:
    return (torch.randn(shape, device="cuda", dtype=torch.bfloat16) / 32).requires_grad_()


torch.manual_seed(0)
weights = [make(WIDTH), make(WIDTH), make(WIDTH), *(make(WIDTH, WIDTH) for _ in range(4)), make(WIDTH, VOCABULARY)]
inputs, angles = make(BATCH, TOKENS, WIDTH), torch.randn(1, TOKENS, WIDTH // HEADS, device="cuda", dtype=torch.bfloat16)
labels = torch.randint(VOCABULARY, (BATCH * TOKENS,), device="cuda")


def step(uses_liger: bool = True) -> list[torch.Tensor]:
    """Without Liger it only warms PyTorch up, which is no part of either launcher's first step."""

    def call(operator: Any, *arguments: Any) -> Any:
        return operator.apply(*arguments) if uses_liger else arguments[0] * arguments[1]

    scale, gain, bias, query, key, gate, up, head = weights
    x = call(LigerRMSNormFunction, inputs, scale, 1e-6, 0.0, "llama", False)
    q, k = ((x @ each).unflatten(2, (HEADS, -1)).transpose(1, 2) for each in (query, key))
    cos, sin = angles.cos(), angles.sin()
    q, k = LigerRopeFunction.apply(q, k, cos, sin) if uses_liger else (q, k)
    x = call(
        LigerLayerNormFunction,
        call(LigerGELUMulFunction, *(it.transpose(1, 2).flatten(2) for it in (q, k))),
        gain,
        bias,
        1e-6,
    )
    logits = (call(LigerSiLUMulFunction, x @ gate, x @ up) @ head).flatten(0, 1)
    loss = (
        LigerCrossEntropyFunction.apply(logits, labels, None)[0] if uses_liger else logits.sum() / (labels != -1).sum()
    )
    return [loss, *torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)]


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def time_launches() -> dict[str, float]:
    """On the host. The GPU's queue is long enough that it never makes one wait."""
    launches, own = {}, triton.runtime.KernelInterface.__getitem__

    def note(kernel: Any, grid: Any) -> Any:
        def launch(*arguments: Any, **keywords: Any) -> Any:
            launches[kernel.fn.__name__] = kernel, grid, arguments, keywords
            return own(kernel, grid)(*arguments, **keywords)

        return launch

    triton.runtime.KernelInterface.__getitem__ = note
    step()
    triton.runtime.KernelInterface.__getitem__ = own

    def sample(kernel: Any, grid: Any, arguments: Any, keywords: Any) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(200):
            kernel[grid](*arguments, **keywords)
        return (time.perf_counter() - start) / 200

    return {name: statistics.median(sample(*launch) for _ in range(9)) for name, launch in launches.items()}


def main(output: str, module: str = "") -> None:
    step(uses_liger=False)
    first: list[torch.Tensor] = []
    servers = []

    def start() -> None:
        if module:
            import ferrule

            servers.append(ferrule.serve(module))
        first.extend(step())

    result: dict[str, object] = {"first step": seconds(start)}
    result["results"] = hashlib.sha256(
        b"".join(it.detach().float().cpu().numpy().tobytes() for it in first)
    ).hexdigest()
    result["warm step"] = statistics.median(seconds(step, 20) for _ in range(25))
    result["launches"] = time_launches()
    result["misses"] = [str(miss) for server in servers for miss in server.misses()]
    Path(output).write_text(json.dumps(result))


main(*sys.argv[1:])
