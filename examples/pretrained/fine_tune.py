"""Fine-tunes a pretrained encoder to tell praise from complaint, and prints its loss beside PyTorch's.

    python examples/pretrained/fine_tune.py sentence-transformers/all-MiniLM-L6-v2

The forward pass, the backward pass and AdamW's step all run in pysuper's kernels. It needs torch and
transformers. Without a GPU, set PYSUPER_SIMULATE=1.
"""

import argparse
import copy
import time

import torch
import transformers

REVIEWS = {"a wonderful film": 1, "dull and slow": 0, "i loved it": 1, "a total mess": 0}


def losses(model, batch, steps, compile=lambda function: function):
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=2e-4)
    forward, step = compile(model), compile(optimizer.step)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = forward(**batch).loss
        loss.backward()
        step()
        yield loss.item()


def with_pysuper(function):
    return torch.compile(function, backend="pysuper", options={"fallback": False})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a name on Hugging Face, or a folder, of a model of BERT's kind")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--layers", type=int, default=1, help="how many of the last layers are trained")
    options = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    batch = tokenizer(list(REVIEWS), padding=True, return_tensors="pt").to(device)
    batch["labels"] = torch.tensor(list(REVIEWS.values()), device=device)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=2)
    model.to(device).eval()  # without dropout, so that the two runs can be compared
    model.base_model.embeddings.requires_grad_(False)
    model.base_model.encoder.layer[: -options.layers or None].requires_grad_(False)

    started = time.perf_counter()
    theirs = losses(copy.deepcopy(model), batch, options.steps)
    ours = losses(model, batch, options.steps, with_pysuper)
    print("step  pysuper  PyTorch")
    for step, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
        print(f"{step:4}  {found:.5f}  {expected:.5f}", flush=True)
    print(f"With compiling: {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    main()
