"""A Llama-family model on the kernels of this folder. PyTorch only holds the arrays, and captures the graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from attention import attend
from checkpoint import CheckpointError, Config, Weights

import ferrule

PAGE_ROWS = 16
TILE_COLUMNS = 128
PREFILL_TOKENS = 1024
SOURCES = ["kernels.contract", "embed.cu", "choose.py", "layers.tile.cpp", "rotary.tile.cpp", "attention.tile.cpp"]


def link(arch: Sequence[str] = ()) -> ferrule.Module:
    return ferrule.link([Path(__file__).parent / source for source in SOURCES], arch=arch, strict=True)


@dataclass
class Layer:
    """Its weights, by their names without the layer's prefix, and its cache."""

    weights: Weights
    keys: torch.Tensor
    values: torch.Tensor


class Model:
    """It has the cache of one sequence of up to `capacity` tokens."""

    def __init__(self, kernels: ferrule.Module, config: Config, weights: Weights, capacity: int) -> None:
        if capacity > config.context:
            raise CheckpointError(f"{capacity} tokens are more than the model's context of {config.context}")
        self.kernels, self.config = kernels, config
        self.table = weights["model.embed_tokens.weight"]
        self.head = weights.get("lm_head.weight", self.table)
        self.turns = config.turns(capacity).to(self.table.device)
        self.pages = torch.arange(-(-capacity // PAGE_ROWS), dtype=torch.int32, device=self.table.device)
        self.layers = [self._take_layer(weights, f"model.layers.{number}.") for number in range(config.layers)]
        self.norms = [*(layer.weights["input_layernorm.weight"] for layer in self.layers), weights["model.norm.weight"]]
        self.logits = self.table.new_empty(1, len(self.head), dtype=torch.float32)

    def _take_layer(self, weights: Weights, prefix: str) -> Layer:
        """Moves its weights out of `weights`, and joins those for queries, keys and values."""
        own = {name.removeprefix(prefix): weights.pop(name) for name in list(weights) if name.startswith(prefix)}
        none = self.table.new_empty(0)
        for kind in ("weight", "bias"):
            own[f"qkv.{kind}"] = torch.cat([own.pop(f"self_attn.{part}_proj.{kind}", none) for part in "qkv"])
        for part in "qk":
            own.setdefault(f"self_attn.{part}_norm.weight", none)
        if any(name.endswith("_proj.bias") for name in own):
            raise CheckpointError("the model has biases beyond those of queries, keys and values")
        shape = len(self.pages), self.config.kv_heads, PAGE_ROWS, self.config.depth
        return Layer(own, self.table.new_zeros(shape), self.table.new_zeros(shape))

    def forward(self, ids: torch.Tensor, lengths: torch.Tensor) -> None:
        """Caches the tokens, each the last of a prefix of its length, and leaves the last one's logits in `logits`."""
        run, config, tokens = self.kernels, self.config, len(ids)
        hidden = self.logits.new_empty(tokens, self.table.shape[1])
        weighted = torch.empty_like(hidden, dtype=torch.bfloat16)
        squares = hidden.new_empty(tokens, -(-hidden.shape[1] // TILE_COLUMNS))
        stream, normed = (hidden, weighted, squares), (weighted, squares, config.epsilon)
        sizes = [heads * config.depth for heads in (config.heads, config.kv_heads, config.kv_heads)]
        qkv = weighted.new_empty(tokens, sum(sizes))
        q, k, v = (part.view(tokens, config.kv_heads, -1, config.depth) for part in qkv.split(sizes, 1))
        rotated, mixed = weighted.new_empty(q.shape), weighted.new_empty(q.shape)
        inner = weighted.new_empty(tokens, len(self.layers[0].weights["mlp.up_proj.weight"]))
        pages = self.pages.expand(tokens, -1)

        run.embed(hidden, self.table, ids)
        run.weigh(hidden, self.norms[0], weighted, squares)
        for layer, next_norm in zip(self.layers, self.norms[1:], strict=True):
            weight, cache = layer.weights, (layer.keys, layer.values)
            norms = weight["self_attn.q_norm.weight"], weight["self_attn.k_norm.weight"]
            run.linear(*normed, weight["qkv.weight"], weight["qkv.bias"], qkv)
            run.rotary(q, k, v, *norms, config.epsilon, self.turns, pages, lengths, rotated, *cache)
            attend(run, rotated, *cache, pages, lengths, mixed)
            mlp_norm = weight["post_attention_layernorm.weight"]
            run.add_linear(mixed.view(tokens, -1), weight["self_attn.o_proj.weight"], mlp_norm, *stream)
            run.gated_linear(*normed, weight["mlp.gate_proj.weight"], weight["mlp.up_proj.weight"], inner)
            run.add_linear(inner, weight["mlp.down_proj.weight"], next_norm, *stream)
        run.logits(weighted[-1:], squares[-1:], config.epsilon, self.head, self.logits)

    def start(self, prompt: Sequence[int]) -> tuple[torch.Tensor, Callable[[], None]]:
        """Reads the prompt. Returns an array with the next token, and a function that puts the one after it there."""
        ids = torch.tensor(prompt, dtype=torch.int32, device=self.table.device)
        lengths = torch.arange(1, len(ids) + 1, dtype=torch.int32, device=ids.device)
        for chunk in zip(ids.split(PREFILL_TOKENS), lengths.split(PREFILL_TOKENS), strict=True):
            self.forward(*chunk)
        token, length = ids[-1:], lengths[-1:]
        self.kernels.choose(self.logits, token, length)

        def step() -> None:
            self.forward(token, length)
            self.kernels.choose(self.logits, token, length)

        if not token.is_cuda:
            return token, step
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        return token, graph.replay

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The next `count` greedy tokens."""
        token, step = self.start(prompt)
        for number in range(count):
            if number != 0:
                step()
            if token.is_cuda:
                ferrule.synchronize()
            yield int(token)
