"""Prints, as JSON, the nanoseconds of a model's kernels at many shapes, each after those of its fastest peer."""

import itertools
import json
import statistics
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import attention as paged
import torch
from graph_timing import Launch, Samples, time_by_turns
from row_peers import rms_norm_peers, softmax_peers
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import ferrule

PRODUCTS = [
    *[(4096, 4096, 4096), (8192, 8192, 8192), (2048, 14336, 4096), (8192, 3072, 768), (3000, 3000, 3000)],
    *[(1024, 1024, 1024), (512, 4096, 4096), (128, 4096, 4096), (768, 768, 16384), (4096, 50257, 768)],
    *[(1, 14336, 4096), (16, 14336, 4096), (16, 4096, 14336)],
]
"""M, N and K."""
PROMPTS = [(16, 16, 16, 4096), (1, 32, 8, 8192), (16, 32, 8, 1024)]
DECODES = [(1, 32, 8, 4096), (1, 32, 8, 32768), (1, 32, 32, 32768), (1, 28, 4, 32768), (1, 16, 2, 8192)]
DECODES += [(4, 32, 8, 8192), (8, 32, 32, 4096)]
DECODES += [(16, 32, 8, 2048), (64, 32, 8, 1024), (64, 32, 8, 8192)]
"""The batch, the heads of queries, those of keys, and the keys."""
WIDTHS = [128, 200, 511, 768, 1001, 4096, 5120, 8191, 16384, 32000, 50257]
PAGE_ROWS = 16
TOLERANCE = 6e-3


@dataclass
class Case:
    name: str
    peers: Mapping[str, Launch]
    ours: Launch
    result: torch.Tensor
    """What ours writes. The first peer returns the same."""


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def products(app: ferrule.Module) -> Iterator[Case]:
    for m, n, k in PRODUCTS:
        a, b, weights, c = normal(m, k), normal(k, n), normal(n, k), normal(m, n)
        for kernel, given, right in (("matmul", b, b), ("linear", weights, weights.T)):
            peers = {"cuBLAS": partial(torch.mm, a, right, out=c)}
            yield Case(f"{kernel} {m}x{n}x{k}", peers, partial(app[kernel], a, given, c), c)


def fp8(app: ferrule.Module) -> Iterator[Case]:
    a, b = (normal(8192, 8192).to(torch.float8_e4m3fn) for _ in range(2))
    c, one = normal(8192, 8192), torch.ones((), device="cuda")
    peer = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16, out=c)
    yield Case("fp8 8192x8192x8192", {"cuBLAS": peer}, partial(app.fp8_linear, a, b, 1.0, c), c)


def attend(
    backend: SDPBackend, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_causal: bool = False
) -> torch.Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)


def attention(app: ferrule.Module) -> Iterator[Case]:
    for depth, is_causal, (batch, heads, kv_heads, keys) in itertools.product((128, 64), (False, True), PROMPTS):
        q, k, v, out = (normal(batch, count, keys, depth) for count in (heads, kv_heads, kv_heads, heads))
        kernel = "causal_attention" if is_causal else "attention"
        peers = {"cuDNN": partial(attend, SDPBackend.CUDNN_ATTENTION, q, k, v, is_causal=is_causal)}
        yield Case(
            f"{kernel} {batch}x{heads}/{kv_heads}x{keys}x{depth}", peers, partial(app[kernel], q, k, v, out), out
        )


def in_pages(cache: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    pages = cache.unflatten(2, (-1, PAGE_ROWS)).transpose(1, 2).flatten(0, 1)
    return torch.empty_like(pages, memory_format=torch.contiguous_format).index_copy_(0, order, pages)


def decode(app: ferrule.Module) -> Iterator[Case]:
    """The pages lie in a random order. The peers' keys and values are contiguous."""
    for batch, heads, kv_heads, keys in DECODES:
        q, k, v = normal(batch, heads, 1, 128), normal(batch, kv_heads, keys, 128), normal(batch, kv_heads, keys, 128)
        out, order = normal(batch, kv_heads, heads // kv_heads, 128), torch.randperm(batch * keys // PAGE_ROWS).cuda()
        table, lengths = order.view(batch, -1).int(), torch.full((batch,), keys, dtype=torch.int32).cuda()
        backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "PyTorch": SDPBackend.FLASH_ATTENTION}
        peers = {name: partial(attend, backend, q, k, v) for name, backend in backends.items()}
        ours = partial(paged.attend, app, q.view_as(out), in_pages(k, order), in_pages(v, order), table, lengths, out)
        yield Case(f"decode {batch}x{heads}/{kv_heads}x{keys}", peers, ours, out)


def rows(app: ferrule.Module) -> Iterator[Case]:
    for (name, dtype), width in itertools.product({"f32": torch.float32, "bf16": torch.bfloat16}.items(), WIDTHS):
        x, y = (normal((1 << 26) // width, width, dtype=dtype) for _ in range(2))
        weight = normal(width, dtype=dtype)
        peers = {"PyTorch": partial(torch.softmax, x, 1), **softmax_peers(x, y)}
        yield Case(f"softmax {name} {width}", peers, partial(app.softmax, x, y), y)
        peers = {"PyTorch": partial(functional.rms_norm, x, (width,), weight, 1e-6), **rms_norm_peers(x, weight, y)}
        yield Case(f"RMSNorm {name} {width}", peers, partial(app.rms_norm, x, weight, 1e-6, y), y)


def measure(case: Case, rounds: int) -> Samples:
    expected = torch.as_tensor(next(iter(case.peers.values()))()).float().clone().view(case.result.shape)
    case.result.fill_(torch.nan)
    case.ours()
    if not (error := ((case.result - expected).norm() / expected.norm()).item()) <= TOLERANCE:
        sys.exit(f"{case.name} differs from its peer by {error}")
    samples = time_by_turns({**case.peers, "tile": case.ours}, rounds)
    fastest = min(case.peers, key=lambda peer: statistics.median(samples[peer]))
    return {f"{case.name}: {who}": samples[who] for who in (fastest, "tile")}


def main() -> None:
    app, rounds = ferrule.load("tile.fer"), int(sys.argv[1])
    groups = {group.__name__: group for group in (products, fp8, attention, decode, rows)}
    print(json.dumps([measure(case, rounds) for name in sys.argv[2:] or groups for case in groups[name](app)]))


if __name__ == "__main__":
    main()
