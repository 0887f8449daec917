"""Block programs as JSON, which docs/graph-format.md describes. The file that holds one has the version."""

from __future__ import annotations

import functools
import math
from typing import Any

from pysuper.errors import Error
from pysuper.formats.index_text import parse_index
from pysuper.ir._core import BlockProgram, Index
from pysuper.ir.dims import Size
from pysuper.ir.records import Axis, Buffer, Carry, Copy, Edge, Limit, Loop, Store, TileSchedule, Value
from pysuper.support.codec import BOOLEAN, INTEGER, INTEGERS, NUMBER, TEXT, Codec, Key, list_of, record

SCALAR: Codec[float] = Codec(
    lambda number: number if math.isfinite(number) else str(number),
    lambda stored: float(stored) if stored in ("inf", "-inf", "nan") else NUMBER.decode(stored),
)
_BUFFER = record(
    Buffer,
    Key("name", TEXT),
    Key("dtype", TEXT),
    Key("shape", INTEGERS),
    Key("strides", INTEGERS),
    Key("alignment", INTEGER, 16),
    sparse=True,
)
_AXIS = record(
    Axis,
    Key("name", TEXT),
    Key("extent", INTEGER),
    Key("tile", INTEGER),
    Key("warps", INTEGER, 1),
    Key("reversed", BOOLEAN, False),
    sparse=True,
)
_LIMIT = record(
    Limit,
    Key("value", INTEGER),
    Key("offset", INTEGER, 0),
    Key("divisor", INTEGER, 1),
    Key("last", BOOLEAN, True),
    Key("bitmap", BOOLEAN, False, "is_bitmap"),
)
_CARRY = record(Carry, Key("state", INTEGER), Key("next", INTEGER))
_COPY = record(
    Copy,
    Key("method", TEXT, ""),
    Key("prefetched", BOOLEAN, False),
    Key("transposed", BOOLEAN, False),
    Key("multicast", BOOLEAN, False),
    Key("own_layout", BOOLEAN, False),
    Key("within", INTEGER, -1),
    Key("resident", BOOLEAN, False),
    sparse=True,
)
_SCHEDULE = record(
    TileSchedule,
    Key("kind", TEXT, "plain"),
    Key("blocks", INTEGER, 0),
    Key("row_axis", INTEGER, -1),
    Key("group", INTEGER, 0),
    Key("parts", INTEGER, 1),
    Key("whole", INTEGER, 0),
    Key("partials", INTEGER, -1),
    Key("tickets", INTEGER, -1),
    sparse=True,
)


def _block_program(*, warpgroups: bool, **fields: Any) -> BlockProgram:
    """`warpgroups` is written for readers. The methods say the same, or else they are yet to be chosen."""
    return BlockProgram(**fields)


def _value(**fields: Any) -> Value:
    """Format 1 wrote a scattered value as `put(place, value)`, without the dimension of that place."""
    if fields["op"] == "put":
        fields |= {"op": "cast", "args": fields["args"][1:]}
    return Value(**fields)


@functools.cache
def _program(axes: int) -> Codec[BlockProgram]:
    index = Codec(Index.format, lambda stored: parse_index(stored, axes))
    indices = list_of(index)
    loop = record(
        Loop,
        Key("axes", INTEGERS),
        Key("first", indices, []),
        Key("last", indices, []),
        Key("part", INTEGER, -1, "split_axis"),
        Key("kept", indices, []),
        Key("limits", list_of(_LIMIT), []),
        Key("carries", list_of(_CARRY), []),
        Key("steps", INTEGER, 1),
        sparse=True,
    )
    value = record(
        _value,
        Key("kind", TEXT),
        Key("dtype", TEXT, "float32"),
        Key("args", INTEGERS, []),
        Key("op", TEXT, "add"),
        Key("scalar", SCALAR, 0),
        Key("buffer", INTEGER, -1),
        Key("index", indices, []),
        Key("gathered", INTEGERS, []),
        Key("over", INTEGERS, []),
        Key("unit", TEXT, "scalar"),
        Key("rescale", INTEGER, -1),
        Key("copy", _COPY, {}),
        Key("instruction", TEXT, ""),
        Key("from_shared", INTEGERS, []),
        Key("delayed", BOOLEAN, False),
        Key("in_turns", BOOLEAN, False),
        Key("rereads", BOOLEAN, False),
        sparse=True,
    )
    edge = record(
        Edge, Key("position", index), Key("size", Codec(str, lambda stored: Size.parse(TEXT.decode(stored))))
    )
    store = record(
        Store,
        Key("buffer", INTEGER),
        Key("index", indices),
        Key("value", INTEGER),
        Key("args", INTEGERS, []),
        Key("scattered", INTEGERS, []),
        Key("over", INTEGERS, []),
        Key("combine", TEXT, ""),
        Key("edges", list_of(edge), []),
        Key("copy", _COPY, {}),
        sparse=True,
    )
    return record(
        _block_program,
        Key("grid", INTEGERS),
        Key("warps", INTEGER),
        Key("stages", INTEGER, 1),
        Key("warpgroups", BOOLEAN, False),
        Key("cluster", INTEGER, 1),
        Key("schedule", _SCHEDULE, {}),
        Key("buffers", list_of(_BUFFER)),
        Key("axes", list_of(_AXIS)),
        Key("loops", list_of(loop)),
        Key("values", list_of(value)),
        Key("stores", list_of(store)),
    )


def encode(program: BlockProgram) -> dict[str, Any]:
    document = _program(len(program.axes)).encode(program)
    if not document["schedule"]:  # so a program without methods has only the keys of format 1
        del document["schedule"]
    return document


def decode(document: Any) -> BlockProgram:
    try:
        return _program(len(document["axes"])).decode(document)
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise Error(f"not a block program: {error}") from None
