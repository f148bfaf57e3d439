"""Runs one of fla's operators forward and backward, at two sizes. It knows nothing of Ferrule."""

import pkgutil
import sys

import torch

OPERATORS = {
    "simple_gla:fused_recurrent_simple_gla": "qkvh",
    "gla:fused_recurrent_gla": "qkvg",
    "delta_rule:fused_recurrent_delta_rule": "qkvb",
    "hgrn:chunk_hgrn": "xy",
    "retention:parallel_retention": "qkv",
}
"""Each with a letter for each of its inputs."""


def make_input(letter: str, batch: int, tokens: int) -> torch.Tensor:
    shape = {"h": (4,), "b": (4,), "x": (256,), "y": (256,)}.get(letter, (4, 64))
    values = torch.randn(batch, tokens, *shape, device="cuda", dtype=torch.bfloat16) / 8
    gate = torch.nn.functional.logsigmoid
    return (gate(values) if letter in "ghy" else values.sigmoid() if letter == "b" else values).requires_grad_()


if __name__ == "__main__":
    operator = pkgutil.resolve_name(f"fla.ops.{sys.argv[1]}")
    for batch, tokens in ((2, 200), (3, 333)):
        output = operator(*(make_input(letter, batch, tokens) for letter in OPERATORS[sys.argv[1]]))[0]
        output.float().sum().backward()
        print(f"{batch} x {tokens}: {output.float().abs().mean().item():.4f}")
