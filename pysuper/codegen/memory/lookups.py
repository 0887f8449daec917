"""Gathers from a small table. Each lane of a warp holds one entry, and a shuffle picks it."""

from __future__ import annotations

from pysuper.codegen.analysis.bit_fields import span
from pysuper.codegen.context import Context
from pysuper.codegen.layout.layouts import LANES, Layout
from pysuper.codegen.registers import Packing
from pysuper.ir._core import Index


class Lookups:
    def __init__(self, context: Context) -> None:
        self.context, self.program = context, context.program
        self._entries: dict[tuple[int, Index], str] = {}

    def element(self, id: int, index: str, layout: Layout) -> str:
        """An index outside the table reads zero, as the lanes past its end do."""
        if any(spread.end for _, spread in layout.spreads):  # some lanes sit out, and lend no entry
            return f"{self._load(id, f'(unsigned long long){index}')}[0]"
        picked = f"ps::from_lane({self._entry(id)}[0], int({index}))"
        low, high = span(self.program, self.program.values[id].args[0]) or (-1, 0)
        return (
            picked
            if low >= 0 and high < LANES
            else f"ps::zero_unless((unsigned long long){index} < {LANES}, {picked})"
        )

    def _entry(self, id: int) -> str:
        access = self.program.tables[id]
        if (key := (access.number, access.offset)) not in self._entries:
            name = self._entries[key] = self.context.names.fresh(
                f"{self.context.buffers[access.number]}_entry"
            )
            type = f"const {Packing(access.buffer.dtype).c_type}"
            self.context.frames[0].head.define(type, name, self._load(id, "(unsigned long long)lane"))
        return self._entries[key]

    def _load(self, id: int, index: str) -> str:
        access = self.program.tables[id]
        ((dim, _),), buffer = access.gathered, access.buffer
        pointer = f"{self.context.buffers[access.number]} + {access.offset.constant}".removesuffix(" + 0")
        guard = f"{index} < {buffer.shape[dim]}"
        return f"ps::load<1>({pointer} + (long long){index} * {buffer.strides[dim]}, {guard})"
