"""examples/llm against transformers, on small models with random weights."""

import importlib
import sys
from pathlib import Path

import pytest
import torch
import transformers

from workbench import DEVICE

EXAMPLE = Path(__file__).parents[1] / "examples/llm"
SIZES = {"vocab_size": 300, "hidden_size": 136, "intermediate_size": 200, "num_hidden_layers": 2}
LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
MODELS = {
    "llama": transformers.LlamaConfig(
        **SIZES,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        rope_parameters={"rope_type": "llama3", "rope_theta": 500.0, **LLAMA_3},
    ),
    "qwen2 with biases": transformers.Qwen2Config(**SIZES, num_attention_heads=2, num_key_value_heads=2, head_dim=80),
    "qwen3 with normed heads": transformers.Qwen3Config(
        **SIZES, num_attention_heads=3, num_key_value_heads=1, head_dim=128, tie_word_embeddings=True
    ),
}


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        model, checkpoint = (importlib.import_module(name) for name in ("model", "checkpoint"))
    return model, checkpoint, model.link(["sm_90a"])


@torch.no_grad()
def test_the_logits_are_those_of_transformers(example, tmp_path):
    model, checkpoint, kernels = example
    for (name, config), length in zip(MODELS.items(), (70, 15, 1), strict=True):
        torch.manual_seed(0)
        reference = transformers.AutoModelForCausalLM.from_config(config)
        for weight in reference.parameters():
            weight.copy_((torch.randn_like(weight) * 0.1 + (weight.ndim == 1)).bfloat16())
        reference.save_pretrained(tmp_path / name)
        read = checkpoint.Config.parse(checkpoint.read_json(tmp_path / name / "config.json"))
        ours = model.Model(kernels, read, checkpoint.read_weights(tmp_path / name, DEVICE), 80)
        tokens = torch.randint(300, (length,)).tolist()
        for token in ours.generate(list(tokens), 3):
            expected, found = reference(torch.tensor([tokens])).logits[0, -1], ours.logits[0].cpu()
            assert (found - expected).norm() < 0.03 * expected.norm(), name
            assert token == found.argmax()
            tokens.append(token)


@pytest.mark.parametrize(("segments", "depth"), [(3, 128), (64, 40)])
def test_attention_in_segments_is_that_of_one_program(example, monkeypatch, segments, depth):
    kernels, attention = example[2], sys.modules["attention"]
    q, keys, values = (
        torch.randn(*shape, depth, device=DEVICE).bfloat16() for shape in [(3, 1, 5), (60, 1, 16), (60, 1, 16)]
    )
    pages = torch.randperm(60, dtype=torch.int32, device=DEVICE).view(3, 20)
    lengths = torch.tensor([300, 0, 129], dtype=torch.int32, device=DEVICE)
    kernels.paged_attention(q, keys, values, pages, lengths, expected := torch.empty_like(q))
    monkeypatch.setattr(attention, "count_segments", lambda *_: segments)
    attention.attend(kernels, q, keys, values, pages, lengths, found := torch.full_like(q, torch.nan))
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=2e-2)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "cannot read"),
        ('{"model_type": "gpt2"}', "the model's type is 'gpt2'"),
        ('{"model_type": "llama"}', "config.json has no 'num_attention_heads'"),
        (transformers.LlamaConfig(head_dim=256).to_json_string(), "the model has heads of over 128 elements"),
        (transformers.LlamaConfig().to_json_string(), "has no tokenizer.json"),
    ],
    ids=["no config", "another family", "no sizes", "deep heads", "no tokenizer"],
)
def test_a_checkpoint_that_cannot_run_is_refused_in_words(example, tmp_path, monkeypatch, config, message):
    if config is not None:
        (tmp_path / "config.json").write_text(config)
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(sys, "argv", ["generate.py", str(tmp_path), "Hello"])
    with pytest.raises(SystemExit, match=message):
        importlib.import_module("generate").main()
