"""Calls each of Liger's autograd functions once. Without a GPU, its own tests fail before the backward pass."""

import importlib
from typing import Any

import torch

from .tensors import Calls, floats, indices, values

# No size but the heads' is a power of two, so that the kernels' masks matter.
B, T, D, V = 2, 100, 768, 5000  # batch, tokens, hidden size, vocabulary
HEADS, KV_HEADS, HEAD = 8, 2, 64
N = B * T
EPS = 1e-6


def member(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name)


def op(module: str, name: str, *arguments: Any) -> Any:
    return member(module, f"Liger{name}Function").apply(*arguments)


def queries_and_keys() -> tuple[Any, Any]:
    return values(B, T, HEADS, HEAD), values(B, T, KV_HEADS, HEAD)


def rope(module: str, name: str, tables: tuple[int, ...], *rest: Any) -> Any:
    q, k = (tensor.transpose(1, 2) for tensor in queries_and_keys())
    return op(module, name, q, k, values(*tables).detach(), values(*tables).detach(), *rest)


def grpo(level: str) -> Any:
    old, reference, advantages = torch.randn(B, T), torch.randn(B, T), torch.randn(B)
    tensors = values(B, T + 1, V), old, reference, indices(V, B, T), advantages, torch.ones(B, T, dtype=torch.int32)
    settings = 0.9, 0.04, 0.2, 0.4, True, "grpo", None, True, level
    return member("grpo_loss", "GrpoLossFunction").apply(*tensors, *settings)


def score_centering() -> Any:
    sampler = torch.randn(B, T), indices(V, B, T, 8), torch.randn(B, T, 8)
    tensors = values(B, T, D), values(V, D), indices(V, B, T), torch.ones(B, T), torch.randn(B)
    return op("fused_linear_score_centering", "FusedLinearScoreCentering", *tensors, *sampler)


def mixture_of_experts(tokens: int) -> Any:
    experts, chosen, width = 8, 2, 384
    weights = values(experts, 2 * width, D), values(experts, D, width)
    routing = torch.rand(tokens, experts).topk(chosen).indices.int(), values(tokens, chosen)
    return op("fused_moe", "FusedMoE", values(tokens, D), *weights, *routing)


def hyper_connections() -> Any:
    streams, mixes = 4, 24
    x = values(B, T, streams, D)
    weights = values(streams * D, mixes), floats(mixes), floats(), floats(), floats()
    pre, post, residual = op("mhc", "MHCCoeffs", x, *weights, False, 20, EPS, 0.0, EPS, 2.0)
    return op("mhc", "MHCPostRes", x, op("mhc", "MHCPre", x, pre).to(x.dtype), post, residual)


def multi_token_attention(sparse: bool) -> Any:
    scores, filters = floats(B, HEADS, T, T), floats(HEADS, HEADS, 3, 3)
    return op("multi_token_attention", "MultiTokenAttention", scores, filters, None, 1, 1, 1, 1, sparse)


def calls() -> Calls:
    def distribution() -> Any:
        return torch.randn(N, V).softmax(-1)

    def linear() -> tuple[Any, Any]:
        return values(N, D), values(V, D)

    return {
        "attention residuals": lambda: op("attn_res", "AttnRes", values(4, B, T, D), values(D), values(D), EPS),
        "cross entropy": lambda: op("cross_entropy", "CrossEntropy", values(N, V), indices(V, N), None),
        "cross entropy, vocabulary-parallel": lambda: op(
            "vocab_parallel_cross_entropy",
            "VocabParallelCE",
            values(T, B, V),
            indices(V, T, B),
            None,
            -100,
            0.0,
            "pytorch",
            "global",
        ),
        "cross entropy and TVD": lambda: op(
            "fused_ce_tvd", "FusedCETVD", values(N, V), values(N, V).detach(), indices(V, N)
        ),
        "DyT": lambda: op("dyt", "DyT", values(B, T, D), values(1), values(D), values(D)),
        "embedding": lambda: op("experimental.embedding", "Embedding", floats(V, D), indices(V, B, T)),
        "GeGLU": lambda: op("geglu", "GELUMul", values(B, T, 4 * D), values(B, T, 4 * D)),
        "group norm": lambda: op("group_norm", "GroupNorm", floats(B, 12, D), floats(12), floats(12), 12, 3, EPS),
        "GRPO by token": lambda: grpo("token"),
        "GRPO by sequence": lambda: grpo("sequence"),
        "GRPO's log-softmax": lambda: member("grpo_loss", "fused_selective_log_softmax")(
            values(B, T + 1, V), indices(V, B, T)
        ),
        "hyper-connections": hyper_connections,
        "int8 by int2": lambda: member("experimental.mm_int8int2", "matmul")(
            indices(100, N, 2048).to(torch.int8), indices(256, 512, D).to(torch.uint8)
        ),
        "JSD": lambda: op("jsd", "JSD", floats(N, V), distribution().log()),
        "KL divergence": lambda: op("kl_div", "KLDivLoss", floats(N, V), distribution()),
        "layer norm": lambda: op("layer_norm", "LayerNorm", values(B, T, D), values(D), values(D), EPS),
        "linear cross entropy": lambda: op(
            "fused_linear_cross_entropy", "FusedLinearCrossEntropy", *linear(), indices(V, N)
        ),
        "linear JSD": lambda: op("fused_linear_jsd", "FusedLinearJSD", *linear(), *linear()),
        "linear KL divergence": lambda: op("fused_linear_kl_div", "FusedLinearKLDiv", *linear(), distribution()),
        "mixture of experts": lambda: mixture_of_experts(N),
        "MLP": lambda: op("mlp", "MLP", values(B, T, D), values(4 * D, D), values(4 * D, D), values(D, 4 * D)),
        "MLP, inference": lambda: op(
            "mlp", "MLP", *(values(*shape).detach() for shape in [(B, T, D), (4 * D, D), (4 * D, D), (D, 4 * D)])
        ),
        "multi-token attention": lambda: multi_token_attention(sparse=False),
        "multi-token attention, sparse": lambda: multi_token_attention(sparse=True),
        "neighbourhood attention": lambda: op(
            "fused_neighborhood_attention", "FusedNeighborhoodAttention", *(floats(B, HEADS, T, HEAD) for _ in "qkv")
        ),
        "polynomial norm": lambda: op("poly_norm", "PolyNorm", values(B, T, D), values(3), values()),
        "ReLU squared": lambda: op("relu_squared", "ReLUSquared", values(B, T, D)),
        "RMS norm": lambda: op("rms_norm", "RMSNorm", values(B, T, D), values(D), EPS),
        "RMS norm, many short rows": lambda: op("rms_norm", "RMSNorm", values(400, T, HEAD), values(HEAD), EPS),
        "RMS norm, modulated": lambda: op(
            "modulated_rms_norm", "ModulatedRMSNorm", values(B, T, D), values(D), values(B, D), values(B, D), EPS
        ),
        "RMS norm, with a residual": lambda: op(
            "fused_add_rms_norm", "FusedAddRMSNorm", values(B, T, D), values(B, T, D), values(D), EPS
        ),
        "RoPE": lambda: rope("rope", "Rope", (1, T, HEAD)),
        "RoPE, Llama 4": lambda: op(
            "llama4_rope", "Llama4Rope", *queries_and_keys(), torch.randn(T, HEAD // 2, dtype=torch.complex64)
        ),
        "RoPE, Qwen2-VL": lambda: rope("qwen2vl_mrope", "Qwen2VLMRope", (3, B, T, HEAD), [8, 12, 12]),
        "RoPE, strided": lambda: op(
            "rope", "StridedRope", *queries_and_keys(), torch.randn(T, HEAD), torch.randn(T, HEAD), None, 1
        ),
        "score centering": score_centering,
        "softmax": lambda: op("softmax", "Softmax", values(N, D)),
        "softmax, long rows": lambda: op("softmax", "Softmax", values(B, 100_000)),
        "sparsemax": lambda: op("sparsemax", "Sparsemax", floats(N, D), -1),
        "SwiGLU": lambda: op("swiglu", "SiLUMul", values(B, T, 4 * D), values(B, T, 4 * D)),
        "SwiGLU, one input": lambda: op("swiglu", "FusedGateUpSiLUMul", values(N, 8 * D)),
        "TVD": lambda: op("tvd", "TVDLoss", floats(N, V), distribution()),
    }
