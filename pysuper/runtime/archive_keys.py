"""The keys of the records in a saved result's index. docs/stored-formats.md has the file's layout."""

from collections.abc import Sequence

from pysuper.ir.dims import Dim, Size
from pysuper.ir.external import EXTERNAL
from pysuper.ir.kernel import Kernel, TensorMap
from pysuper.ir.plan import Slot
from pysuper.ir.records import Buffer
from pysuper.runtime.nvrtc import Resources
from pysuper.runtime.origin import NamedOperator, Origin
from pysuper.support.codec import (
    ANYTHING,
    BOOLEAN,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Codec,
    Key,
    list_of,
    mapping_of,
    one_of,
    or_none,
    record,
    tuple_of,
)

_DIM = record(Dim, Key("name", TEXT), Key("low", INTEGER), Key("high", INTEGER))


def _size(constant: int, terms: Sequence[tuple[Size, int]]) -> Size:
    return sum((term * factor for term, factor in terms), Size(constant))


_TERM = Codec(str, lambda stored: Size.parse(TEXT.decode(stored)))  # a Dim's name, or a formula
_SIZES = list_of(
    record(_size, Key("constant", INTEGER, 0), Key("terms", list_of(tuple_of(_TERM, INTEGER)), []))
)
_TENSOR_MAP = record(
    TensorMap,
    Key("argument", INTEGER),
    Key("dtype", TEXT),
    Key("shape", INTEGERS),
    Key("strides_bytes", INTEGERS),
    Key("box", INTEGERS),
    Key("swizzle", INTEGER),
    Key("sizes", _SIZES, []),
)
KERNEL = record(
    Kernel,
    Key("entry", TEXT),
    Key("source", TEXT),
    Key("arch", TEXT),
    Key("blocks", INTEGER),
    Key("threads", INTEGER),
    Key("shared_bytes", INTEGER),
    Key("buffers", INTEGERS),
    Key("sizes", TEXTS, []),
    Key("tensor_maps", list_of(_TENSOR_MAP), []),
    Key("cluster", INTEGER, 1),
    Key("waits", BOOLEAN, False),
    Key("early_buffers", INTEGERS, []),
    Key("persistent_blocks", INTEGER, 0),
    Key("shared_values", list_of(INTEGERS), []),
    Key("parts", INTEGER, 1),
    Key("is_clustered", BOOLEAN, False),
    Key("whole_tiles", INTEGER, 0),
)
RESOURCES = record(
    Resources,
    Key("registers", INTEGER),
    Key("local_bytes", INTEGER),
    Key("static_shared", INTEGER),
    Key("serializes_wgmma", BOOLEAN, False),
)
_BUFFER = record(
    Buffer,
    Key("name", TEXT),
    Key("dtype", TEXT),
    Key("shape", INTEGERS),
    Key("strides", INTEGERS),
    Key("alignment", INTEGER, 16),
    Key("by_value", BOOLEAN, False),
    Key("dim", or_none(_DIM), None),
    Key("sizes", _SIZES, []),
    Key("is_dense", BOOLEAN, False),
)
SLOTS = list_of(
    record(
        Slot,
        Key("buffer", _BUFFER),
        Key("role", one_of("input", "constant", "output", "workspace")),
        Key("node", INTEGER, -1),
        Key("same_as", INTEGER, -1),
    )
)
OPERATOR = record(NamedOperator, Key("name", TEXT), Key("attributes", mapping_of(ANYTHING)))
ORIGIN = record(
    Origin,
    Key("encoded_programs", TEXTS, []),
    Key("bindings", INTEGERS, []),
    Key("operators", list_of(OPERATOR), []),
    Key("external", or_none(EXTERNAL), None),
    Key("external_slots", INTEGERS, []),
    Key("continues", BOOLEAN, False),
    Key("definition", TEXT, ""),
)
CONDITIONS = list_of(tuple_of(INTEGER, INTEGER, INTEGER))
