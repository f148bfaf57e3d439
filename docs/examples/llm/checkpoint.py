"""Reads a Llama-family checkpoint in Hugging Face's layout."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

FAMILY = ("llama", "mistral", "qwen2", "qwen3")
SIZES = ("num_attention_heads", "num_hidden_layers", "hidden_size", "rms_norm_eps", "max_position_embeddings")
Weights = dict[str, torch.Tensor]


class CheckpointError(Exception):
    """The checkpoint is missing, or is of a model that these kernels cannot run."""


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    kv_heads: int
    depth: int
    epsilon: float
    context: int
    """The most tokens that a sequence can have."""
    rope: dict[str, Any]

    @staticmethod
    def parse(fields: dict[str, Any]) -> "Config":
        """From the fields of config.json."""
        if fields.get("model_type") not in FAMILY:
            raise CheckpointError(f"the model's type is {fields.get('model_type')!r}, and not one of {FAMILY}")
        for name in SIZES:
            if name not in fields:
                raise CheckpointError(f"config.json has no {name!r}")
        heads = fields["num_attention_heads"]
        window = fields.get("sliding_window") if fields.get("use_sliding_window", True) else None
        rope = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
        config = Config(
            layers=fields["num_hidden_layers"],
            heads=heads,
            kv_heads=fields.get("num_key_value_heads") or heads,
            depth=fields.get("head_dim") or fields["hidden_size"] // heads,
            epsilon=fields["rms_norm_eps"],
            context=min(filter(None, (fields["max_position_embeddings"], window))),
            rope={"rope_theta": fields.get("rope_theta", 10_000), "rope_type": rope.get("type", "default"), **rope},
        )
        unsupported = {
            "quantised weights": "quantization_config" in fields,
            "an activation other than SiLU": fields.get("hidden_act", "silu") != "silu",
            "heads of over 128 elements": config.depth > 128,
            "groups of over 16 heads": config.heads > 16 * config.kv_heads,
            f"rotary scaling of type {config.rope['rope_type']!r}": config.rope["rope_type"]
            not in ("default", "linear", "llama3"),
        }
        for feature, is_used in unsupported.items():
            if is_used:
                raise CheckpointError(f"the model has {feature}, which this example does not support")
        return config

    def turns(self, positions: int) -> torch.Tensor:
        """The table that rotary.tile.cpp takes."""
        rope = self.rope
        frequencies = rope["rope_theta"] ** (-torch.arange(0, self.depth, 2) / self.depth)
        if rope["rope_type"] == "linear":
            frequencies /= rope["factor"]
        if rope["rope_type"] == "llama3":
            # Slow waves are stretched, fast ones are kept, and those between are blended.
            waves = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
            kept = ((waves - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"])).clamp(
                0, 1
            )
            frequencies *= kept + (1 - kept) / rope["factor"]
        angles = torch.outer(torch.arange(positions), frequencies)
        return torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)], 1)


def find(name: str) -> Path:
    """A folder as it is, and any other name from the Hugging Face Hub."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=["model*.safetensors", "*.json", "*.jinja"]))
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{name!r} is no folder, and cannot be downloaded: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise CheckpointError(f"cannot read {path}: {error}") from error


def read_weights(folder: Path, device: str) -> Weights:
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise CheckpointError(f"{folder} has no model*.safetensors")
    return {name: tensor.bfloat16() for file in files for name, tensor in load_file(file, device).items()}
