"""Runs each of flash-linear-attention's layers at its default sizes, and calls operators that no layer reaches."""

import importlib
import inspect
import pkgutil
from functools import partial
from typing import Any

import torch

from .tensors import Calls, floats, indices, values

B, D, V = 2, 1024, 5000  # batch, hidden size where a layer has no default, vocabulary
# Layers use chunked kernels for training, and recurrent ones for short inputs. Neither length fills its last chunk.
TRAINING_TOKENS, INFERENCE_TOKENS = 200, 20


def run_layer(kind: Any, tokens: int, training: bool, **settings: Any) -> Any:
    parameters = inspect.signature(kind).parameters
    size = getattr(parameters.get("hidden_size"), "default", None)
    size = size if isinstance(size, int) else D
    settings |= {"hidden_size": size, "layer_idx": 0, "num_hidden_layers": 2}
    layer = kind(**{name: value for name, value in settings.items() if name in parameters})
    with torch.set_grad_enabled(training):
        return layer.bfloat16().train(training)(values(B, tokens, size))


def layer_calls() -> Calls:
    layers = importlib.import_module("fla.layers")
    found: Calls = {}
    # Mamba and MomentumDeltaNet have no kernels in fla-core, and fall back on slow loops.
    for name in (name for name in layers.__all__ if "Mamba" not in name and "Momentum" not in name):
        kind = getattr(layers, name)
        found[f"{name}, training"] = partial(run_layer, kind, TRAINING_TOKENS, True)
        found[f"{name}, inference"] = partial(run_layer, kind, INFERENCE_TOKENS, False)
        if "mode" in inspect.signature(kind).parameters:
            # A layer refuses the modes that it lacks.
            for mode in ("fused_recurrent", "fused_chunk", "parallel"):
                found[f"{name}, {mode}"] = partial(run_layer, kind, TRAINING_TOKENS, True, mode=mode)
    return found


def call(path: str, *arguments: Any, **keywords: Any) -> Any:
    return pkgutil.resolve_name(f"fla.{path}")(*arguments, **keywords)


def operator_calls() -> Calls:
    t, h, k = TRAINING_TOKENS, 4, 64  # tokens, heads, head size
    n = B * t

    def heads(count: int, size: int = k) -> list[Any]:
        return [values(B, t, h, size) for _ in range(count)]

    def test_time_training(name: str) -> Any:
        return call(f"ops.ttt:{name}", *heads(3), values(h, k), values(h, k), *heads(1, 1))

    def oja(name: str) -> Any:
        return call(f"ops.gated_oja_rule:{name}", *heads(3), floats(B, t, h, k), values(B, t, h))

    def triadic(name: str) -> Any:
        return call(f"ops.triadic_gdn:{name}", *heads(3, 128), *heads(2, 4), floats(B, t, h, 4), values(B, t, h))

    def sparse_attention() -> Any:
        q, key, value = values(B, t, 16, k), values(B, t, 1, k), values(B, t, 1, k)
        return call("ops.nsa:parallel_nsa", q, key, value, values(B, t, 16), values(B, t, 16), block_counts=2)

    def activation(name: str, inputs: int) -> Any:
        return call(f"modules.activations:{name}", *(values(n, D) for _ in range(inputs)))

    activations = {"elu_p1": 1, "logsigmoid": 1, "sigmoid": 1, "swish": 1, "powglu": 2, "sigmoidglu": 2, "swiglu": 2}
    iplr = "ops.generalized_delta_rule"
    return {name: partial(activation, name, inputs) for name, inputs in activations.items()} | {
        "attention residuals": lambda: call(
            "ops:fused_attnres", values(D), [values(n, D) for _ in range(3)], values(D)
        ),
        "delta rule, parallel": lambda: call("ops.delta_rule.parallel:parallel_delta_rule", *heads(3), values(B, t, h)),
        "GRPO": lambda: call(
            "modules.grpo:fused_grpo_loss", values(B, t + 1, V), torch.randn(B, t), indices(V, B, t), torch.randn(B)
        ),
        "IPLR, chunked": lambda: call(f"{iplr}:chunk_iplr_delta_rule", *heads(5)),
        "IPLR, recurrent": lambda: call(f"{iplr}:fused_recurrent_iplr_delta_rule", *heads(5)),
        "KL divergence": lambda: call("modules:FusedKLDivLoss")(
            values(n, D), values(n, D).detach(), values(V, D), values(V, D).detach()
        ),
        "linear cross entropy": lambda: call("modules:FusedLinearCrossEntropyLoss")(
            values(n, D), indices(V, n), values(V, D)
        ),
        "log-linear attention": lambda: call(
            "ops:chunk_log_linear_attn",
            values(B, t, 1, k),
            values(B, t, 1, k),
            *heads(1),
            floats(B, t, h),
            *heads(1, 9),
        ),
        "MLP": lambda: call("modules:GatedMLP", D).bfloat16()(values(B, t, D)),
        "Oja rule, chunked": lambda: oja("chunk_gated_oja_rule"),
        "Oja rule, recurrent": lambda: oja("fused_recurrent_gated_oja_rule"),
        "simple GLA, parallel": lambda: call("ops:parallel_simple_gla", *heads(3), floats(B, t, h)),
        "sparse attention": sparse_attention,
        "triadic, chunked": lambda: triadic("chunk_triadic_gdn"),
        "triadic, recurrent": lambda: triadic("fused_recurrent_triadic_gdn"),
        "TTT, chunked": lambda: test_time_training("chunk_ttt_linear"),
        "TTT, fused": lambda: test_time_training("fused_chunk_ttt_linear"),
    }


def calls() -> Calls:
    return layer_calls() | operator_calls()
