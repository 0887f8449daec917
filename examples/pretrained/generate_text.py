"""Generates text with a pretrained language model, compiled by pysuper, and compares it with PyTorch's.

    python examples/pretrained/generate_text.py distilbert/distilgpt2
    python examples/pretrained/generate_text.py HuggingFaceTB/SmolLM2-135M-Instruct

It needs torch and transformers. Without a GPU, set PYSUPER_SIMULATE=1.
"""

import argparse
import copy
import functools
import time
from pathlib import Path

import torch
import transformers


def step(model, cache, token):
    return model(token, past_key_values=cache).logits[:, -1:].argmax(-1)


@torch.no_grad()
def generate(model, prompt, count, compile=lambda *arguments: step):
    """Yields `count` likeliest tokens. Every step takes one token and a cache of one size: one search."""
    cache = transformers.StaticCache(model.config, max_cache_len=len(prompt) + count)
    tokens = [torch.tensor([[each]], device=model.device) for each in prompt]
    step(model, cache, tokens[0])  # allocates the cache
    cache.reset()

    compiled = compile(model, cache, tokens[0])
    for each in tokens:
        token = compiled(model, cache, each)
    yield token.item()
    for _ in range(count - 1):
        token = compiled(model, cache, token)
        yield token.item()


def with_pysuper(*arguments, saved=None):
    """Dynamo traces the model in every process, unless its trace is `saved` in a file."""
    options = {"fallback": False}
    if saved is None:
        return torch.compile(step, backend="pysuper", fullgraph=True, options=options)
    if not saved.exists():
        options["guard_filter_fn"] = torch.compiler.keep_portable_guards_unsafe  # PyTorch can save these
        compiled = torch.compile(step, backend="pysuper", fullgraph=True, options=options)
        compiled.aot_compile((arguments, {})).save_compiled_function(str(saved))
    with saved.open("rb") as file:
        return torch.compiler.load_compiled_function(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", default="Once upon a time")
    parser.add_argument("--tokens", type=int, default=8)
    parser.add_argument("--saved", type=Path, help="a file for the trace of this model at this length")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float16)
    model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    prompt = tokenizer.encode(options.prompt)

    expected = list(generate(copy.deepcopy(model).float(), prompt, options.tokens))
    print(f"PyTorch, in float32: {tokenizer.decode(prompt + expected)!r}", flush=True)
    started = time.perf_counter()
    found = list(
        generate(model, prompt, options.tokens, functools.partial(with_pysuper, saved=options.saved))
    )
    print(f"pysuper, in float16: {tokenizer.decode(prompt + found)!r}")
    seconds = time.perf_counter() - started
    print(f"The tokens {'match' if found == expected else 'differ'}. With compiling: {seconds:.0f} s.")


if __name__ == "__main__":
    main()
