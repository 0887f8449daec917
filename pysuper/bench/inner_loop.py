"""The instructions of a kernel's inner loop, by kind, read from its PTX."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

KINDS = {  # the first that matches an opcode is its kind
    "tensor": r"mma\.|wgmma\.mma_async|tcgen05\.mma",
    "wait": r"bar|mbarrier|fence|membar|wgmma\.|(tcgen05|cp\.async(\.bulk)?)\.(commit|fence|wait)|elect",
    "shared": r"ldmatrix|stmatrix|(ld|st|atom|red)\..*shared",
    "tensor memory": r"tcgen05\.",
    "local": r"(ld|st)\.local",
    "global": r"cp\.|prefetch|(ld|st|atom|red)\.(?!param)",
    "shuffle": r"shfl|redux|vote",
    "special": r"ex2|lg2|rcp|rsqrt|sqrt|sin|cos|tanh|div\..*f32",
    "convert": r"cvt\.(.*\.)?(b?f\d|e\dm\d)",
    "branch": r"bra|ret|call|exit",
    "move": r"mov|prmt|selp",
    "float": r".*\.b?f(16|32|64)",
    "integer": r"",
}
_COMMENT = re.compile(r"//.*|^\s*\.(loc|file)\b.*", re.MULTILINE)
_STATEMENT = re.compile(
    r"(?:^|(?<=[;:]))[\s{}]*(?:([$\w]+):|(?:@!?\S+\s+)?([a-z][\w.:]*)([^;]*);)", re.MULTILINE
)
SPIN = 8  # instructions; a loop no longer than this only waits


@dataclass(frozen=True)
class Mix:
    is_loop: bool  # if not, the kernel has none, and this is the whole of it
    counts: dict[str, int]  # the most frequent first

    def __str__(self) -> str:
        total, tensor = sum(self.counts.values()), self.counts.get("tensor")
        each = f", {total / tensor:.1f} for each on the tensor cores" if tensor else ""
        kinds = ", ".join(f"{count} {kind}" for kind, count in self.counts.items())
        return f"{'inner loop' if self.is_loop else 'no loop'}: {total} instructions{each}: {kinds}"


def inner_loop(ptx: str) -> Mix:
    """Of the loops that hold no other, the one that does most on the tensor cores, and then in memory."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}  # of the loops, by where each starts
    for label, opcode, operands in _STATEMENT.findall(_COMMENT.sub("", ptx.partition(".entry")[2])):
        if label:
            labels[label] = len(opcodes)
            continue
        opcodes.append(opcode)
        if opcode.startswith("bra") and len(opcodes) - labels.get(operands.strip(), len(opcodes)) > SPIN:
            ends[labels[operands.strip()]] = len(opcodes)
    innermost = [
        _counts(opcodes[start:end])
        for start, end in ends.items()
        if not any(start < other and its_end <= end for other, its_end in ends.items())
    ]
    if not innermost:
        return Mix(False, _counts(opcodes))
    # Of two that do the same, the shorter is the one without masks, which most tiles take.
    return Mix(
        True,
        max(innermost, key=lambda each: (each.get("tensor", 0), each.get("global", 0), -sum(each.values()))),
    )


def _counts(opcodes: Sequence[str]) -> dict[str, int]:
    kinds = (next(kind for kind, pattern in KINDS.items() if re.match(pattern, each)) for each in opcodes)
    return dict(Counter(kinds).most_common())
