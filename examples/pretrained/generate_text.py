"""Generates text with a pretrained language model, compiled by pysuper, and compares it with PyTorch's.

    python examples/pretrained/generate_text.py distilbert/distilgpt2
    python examples/pretrained/generate_text.py HuggingFaceTB/SmolLM2-135M-Instruct

It needs torch and transformers. Without a GPU, set PYSUPER_SIMULATE=1.
"""

import argparse
import copy
import time

import torch
import transformers


@torch.no_grad()
def generate(model, prompt, count, compile=lambda step: step):
    """Yields `count` likeliest tokens. Every step takes one token and a cache of one size: one search."""
    cache = transformers.StaticCache(model.config, max_cache_len=len(prompt) + count)
    tokens = torch.tensor([prompt], device=model.device)
    model(tokens[:, :1], past_key_values=cache)  # allocates the cache
    cache.reset()

    @compile
    def step(token):
        return model(token, past_key_values=cache).logits[:, -1:].argmax(-1)

    for position in range(len(prompt)):
        token = step(tokens[:, position : position + 1].clone(memory_format=torch.contiguous_format))
    yield token.item()
    for _ in range(count - 1):
        token = step(token)
        yield token.item()


def with_pysuper(step):
    return torch.compile(step, backend="pysuper", fullgraph=True, options={"fallback": False})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", default="Once upon a time")
    parser.add_argument("--tokens", type=int, default=8)
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float16)
    model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    prompt = tokenizer.encode(options.prompt)

    expected = list(generate(copy.deepcopy(model).float(), prompt, options.tokens))
    print(f"PyTorch, in float32: {tokenizer.decode(prompt + expected)!r}", flush=True)
    started = time.perf_counter()
    found = list(generate(model, prompt, options.tokens, with_pysuper))
    print(f"pysuper, in float16: {tokenizer.decode(prompt + found)!r}")
    seconds = time.perf_counter() - started
    print(f"The tokens {'match' if found == expected else 'differ'}. With compiling: {seconds:.0f} s.")


if __name__ == "__main__":
    main()
