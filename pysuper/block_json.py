"""Block programs as JSON. It has no version of its own: it is a part of graph files and of saved results."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pysuper._core import CyTBGraph, Index
from pysuper.errors import Error
from pysuper.index_text import parse_index
from pysuper.records import Axis, Buffer, Limit, Loop, Store, Value

PLAIN_FIELDS = ("grid", "warps", "stages", "warpgroups", "cluster")
RECORDS: dict[str, Callable[..., Any]] = {
    "buffers": Buffer,
    "axes": Axis,
    "loops": Loop,
    "values": Value,
    "stores": Store,
}


def encode(program: CyTBGraph) -> dict[str, Any]:
    parts = {key: [_fields(each) for each in getattr(program, key)] for key in RECORDS}
    return {key: _encoded(getattr(program, key)) for key in PLAIN_FIELDS} | parts


def decode(document: Any) -> CyTBGraph:
    try:
        rank = len(document["axes"])
        parts = {
            key: [
                record(**{name: _decoded(name, value, rank) for name, value in each.items()})
                for each in document[key]
            ]
            for key, record in RECORDS.items()
        }
        return CyTBGraph(**document | parts)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise Error(f"not a block program: {error!r}") from None


def _fields(record: Any) -> dict[str, Any]:
    """Without those that have their default."""
    return {
        name: _encoded(value)
        for name, value in vars(record).items()
        if repr(value) != repr(getattr(type(record), name, None))
    }


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [
            each.format() if isinstance(each, Index) else vars(each) if isinstance(each, Limit) else each
            for each in value
        ]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _decoded(name: str, value: Any, rank: int) -> Any:
    if name == "limits":
        return tuple(Limit(**each) for each in value)
    if isinstance(value, list):
        return tuple(parse_index(each, rank) if isinstance(each, str) else each for each in value)
    return float(value) if name == "scalar" and isinstance(value, str) else value
