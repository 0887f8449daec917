"""The device function for one form of `wgmma`. Its text lists up to 128 registers, so no header holds it."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

_TYPES = {
    "float16": "k16.f32.f16.f16",
    "bfloat16": "k16.f32.bf16.bf16",
    "tf32": "k8.f32.tf32.tf32",
    "int8": "k32.s32.s8.s8",
    "float8_e4m3fn": "k32.f32.e4m3.e4m3",
    "float8_e5m2": "k32.f32.e5m2.e5m2",
    "float8_e4m3fn_by_float8_e5m2": "k32.f32.e4m3.e5m2",
    "float8_e5m2_by_float8_e4m3fn": "k32.f32.e5m2.e4m3",
}
_TRANSPOSABLE = ("float16", "bfloat16")
_NAME = re.compile(r"wgmma_(\w+)_n(\d+)_from_(registers|shared)")

_DEFINITION = """\
template <{flags}, class Sums>
PS_DEVICE void {name}(Sums sum, {parameters}, bool adds) {{
  asm volatile(
      "{{ .reg .pred adds; setp.ne.b32 adds, %{adds}, 0; wgmma.mma_async.sync.aligned.m64n{columns}{types} {{"
{sums}
      "}}, {operands}, adds{options}; }}"
      : {outputs}
      : {inputs});
}}
"""


class Instruction(NamedTuple):
    dtype: str
    columns: int
    from_registers: bool  # its first operand

    @staticmethod
    def named(name: str) -> Instruction | None:
        found = _NAME.fullmatch(name)
        return Instruction(found[1], int(found[2]), found[3] == "registers") if found else None

    @property
    def name(self) -> str:
        return f"wgmma_{self.dtype}_n{self.columns}_from_{'registers' if self.from_registers else 'shared'}"

    @property
    def definition(self) -> str:
        count, is_float = self.columns // 2, self.dtype != "int8"
        words = [f"a{each}" for each in range(4)] if self.from_registers else []
        descriptors = ["b"] if words else ["a", "b"]
        flags = [f"Transposed{each.upper()}" for each in descriptors]
        inputs = {**dict.fromkeys(words, "r"), **dict.fromkeys(descriptors, "l"), "int(adds)": "r"}
        inputs |= dict.fromkeys(flags if self.dtype in _TRANSPOSABLE else (), "n")
        place = {name: f"%{count + at}" for at, name in enumerate(inputs)}
        first = "{" + ", ".join(place[each] for each in words) + "}" if words else place["a"]
        return _DEFINITION.format(
            name=self.name,
            flags=", ".join(f"int {flag}" for flag in flags),
            parameters=", ".join(
                [*(f"unsigned {x}" for x in words), *(f"Descriptor {x}" for x in descriptors)]
            ),
            adds=count + len(words) + len(descriptors),
            columns=self.columns,
            types=_TYPES[self.dtype],
            sums="\n".join(f'      "{line}"' for line in _wrapped(f"%{at}" for at in range(count))),
            operands=f"{first}, {place['b']}",
            options="".join(f", {each}" for each in (1, 1, *filter(None, map(place.get, flags))))
            if is_float
            else "",
            outputs="\n        ".join(_wrapped(f'"+{"rf"[is_float]}"(sum({at}))' for at in range(count))),
            inputs=", ".join(f'"{constraint}"({name})' for name, constraint in inputs.items()),
        )


def _wrapped(items: Iterable[str]) -> list[str]:
    return textwrap.wrap(", ".join(items), 100)
