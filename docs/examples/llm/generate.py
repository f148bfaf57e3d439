"""Generates text from a Llama-family checkpoint, on the GPU if there is one, and else on the CPU device."""

import argparse
import sys
from datetime import datetime
from pathlib import Path

import torch
from checkpoint import CheckpointError, Config, find, read_json, read_weights
from jinja2.sandbox import ImmutableSandboxedEnvironment
from model import Model, link
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import ferrule


def as_chat(folder: Path, prompt: str) -> str | None:
    """The prompt as a user's message, if the checkpoint has a template for that."""
    settings, file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    fields = read_json(settings) if settings.exists() else {}
    template = file.read_text(encoding="utf-8") if file.exists() else fields.get("chat_template")
    if not isinstance(template, str):
        return None
    tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in fields.items()
        if name.endswith("_token")
    }
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    messages = [{"role": "user", "content": prompt}]
    render = jinja.from_string(template).render
    return str(render(messages=messages, add_generation_prompt=True, strftime_now=datetime.now().strftime, **tokens))


def end_tokens(folder: Path) -> set[int]:
    files = [folder / "config.json", folder / "generation_config.json"]
    found = [read_json(file).get("eos_token_id") for file in files if file.exists()]
    return {token for each in found if each is not None for token in (each if isinstance(each, list) else [each])}


def generate(options: argparse.Namespace) -> None:
    folder = find(options.model)
    config = Config.parse(read_json(folder / "config.json"))
    if not (folder / "tokenizer.json").exists():
        raise CheckpointError(f"{folder} has no tokenizer.json")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    chat = None if options.raw else as_chat(folder, options.prompt)
    prompt = tokenizer.encode(chat or options.prompt, add_special_tokens=chat is None).ids
    if not prompt:
        raise CheckpointError("the prompt has no tokens")
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    is_hopper = device == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    kernels = ferrule.load(options.module) if options.module else link(["sm_90a"] if is_hopper else [])
    model = Model(kernels, config, read_weights(folder, device), len(prompt) + options.tokens)
    stream, ends = DecodeStream(skip_special_tokens=True), end_tokens(folder)
    for token in model.generate(prompt, options.tokens):
        if token in ends:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="the most tokens to generate (default: 64)")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, even if the model has a chat template")
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--module", help="a .fer file of these kernels, in place of linking them")
    try:
        generate(parser.parse_args())
    except (CheckpointError, ferrule.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
