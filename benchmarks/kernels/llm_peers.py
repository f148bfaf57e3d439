"""Compares examples/llm with transformers, on random weights in the shapes of a model of 4 billion parameters."""

import statistics
import sys
from collections.abc import Callable

import torch
import transformers
from checkpoint import Config
from model import Model

import ferrule

SHAPES = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}
"""Those of Qwen3-4B."""
PROMPT, STEPS, CAPACITY = 128, 32, 1024


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected).norm() / expected.norm())


def compare_logits(reference: transformers.PreTrainedModel, ours: Model, prompt: list[int]) -> None:
    """After the prompt and after each of some steps. The weights are the same in f32."""
    token, step = ours.start(prompt)
    tokens, logits = list(prompt), [ours.logits[0].clone()]
    for _ in range(STEPS):
        tokens.append(int(token))
        step()
        logits.append(ours.logits[0].clone())
    ids = torch.tensor([tokens]).cuda()
    rounded = reference(ids).logits[0, PROMPT - 1 :]
    exact = reference.float()(ids).logits[0, PROMPT - 1 :]
    reference.bfloat16()
    error, theirs = relative_error(torch.stack(logits), exact), relative_error(rounded, exact)
    print(f"the logits differ from transformers' in f32 by {error:.4f}; transformers' in bf16 by {theirs:.4f}")
    if not error <= theirs:
        sys.exit("that is too much")


def compiled_step(reference: transformers.PreTrainedModel, prompt: list[int]) -> Callable[[], None]:
    """Greedy decoding with a static cache, under torch.compile with CUDA graphs."""
    cache = transformers.StaticCache(reference.config, max_cache_len=CAPACITY)
    token = reference(torch.tensor([prompt]).cuda(), past_key_values=cache).logits[:, -1:].argmax(2)
    position = torch.tensor([[len(prompt)]]).cuda()

    def choose(token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = reference(token, position_ids=position, past_key_values=cache).logits
        return logits.argmax(2)

    compiled = torch.compile(choose, mode="reduce-overhead", fullgraph=True)

    def step() -> None:
        token.copy_(compiled(token, position))
        position.add_(1)

    return step


def seconds(step: Callable[[], None]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(STEPS):
        step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / STEPS / 1e3


def peak_bandwidth() -> float:
    """In bytes a second. The memory moves data on both edges of its clock."""
    card = torch.cuda.get_device_properties()
    return float(2 * card.memory_clock_rate * 1e3 * card.memory_bus_width / 8)


def main() -> None:
    torch.set_grad_enabled(False)
    rounds = min(int(sys.argv[1]), (CAPACITY - PROMPT) // STEPS - 1)
    torch.manual_seed(0)
    with torch.device("cuda"):
        reference = transformers.AutoModelForCausalLM.from_config(
            transformers.Qwen3Config(**SHAPES), dtype=torch.bfloat16
        )
    ours = Model(
        ferrule.load("llm.fer"), Config.parse(reference.config.to_dict()), dict(reference.state_dict()), CAPACITY
    )
    prompt = torch.randint(reference.config.vocab_size, (PROMPT,)).tolist()
    compare_logits(reference, ours, prompt)
    steps = {"Ferrule": ours.start(prompt)[1], "transformers": compiled_step(reference, prompt)}
    samples = [[seconds(step) for step in steps.values()] for _ in range(rounds + 1)][1:]
    weights = sum(weight.nbytes for weight in reference.parameters())
    for name, times in zip(steps, zip(*samples, strict=True), strict=True):
        time, peak = statistics.median(times), peak_bandwidth()
        print(f"{name:14} {time * 1e3:.3f} ms a token, {weights / time / peak:.1%} of {peak / 1e9:.0f} GB/s")


if __name__ == "__main__":
    main()
