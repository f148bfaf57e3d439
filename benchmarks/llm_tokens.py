"""Fails unless examples/llm gives the greedy tokens that transformers gives, for a checkpoint on the CPU device."""

import sys

import torch
import transformers
from checkpoint import Config, find, read_json, read_weights
from generate import as_chat
from model import Model, link

QUESTIONS = ["What is the capital of France?", "Write a haiku about the sea."]
TOKENS = 20


def main() -> None:
    folder = find(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    kernels, config = link(), Config.parse(read_json(folder / "config.json"))
    for question in QUESTIONS:
        prompt = tokenizer.encode(as_chat(folder, question) or question, add_special_tokens=False)
        answer = reference.generate(torch.tensor([prompt]), max_new_tokens=TOKENS, do_sample=False)
        expected = answer[0, len(prompt) :].tolist()
        ours = Model(kernels, config, read_weights(folder, "cpu"), len(prompt) + TOKENS)
        found = list(ours.generate(prompt, len(expected)))
        print(f"{question} {tokenizer.decode(found)!r}", flush=True)
        if found != expected:
            sys.exit(f"but transformers has {tokenizer.decode(expected)!r}")


if __name__ == "__main__":
    main()
