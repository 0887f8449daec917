"""The graph file format, which docs/graph-format.md describes. Each error names the key that is wrong."""

from __future__ import annotations

import base64
import difflib
import itertools
import json
import math
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pysuper.errors import Error
from pysuper.formats import block_json
from pysuper.formats.index_text import LARGEST, format_index, parse_size, parse_sized_index
from pysuper.ir import bounds
from pysuper.ir._core import KernelGraph, operators
from pysuper.ir.dims import ON_SIZES, Dim, Size
from pysuper.ir.external import EXTERNAL, External
from pysuper.ir.records import Buffer, Composite, Node, Operation
from pysuper.ir.specs import (
    INTEGERS,
    SCALARS,
    is_float,
    numpy_dtype,
    output_strides,
    row_major,
    spec,
    supported_dtype,
)
from pysuper.ir.symbolic import SymbolicGraph
from pysuper.ir.traverse import between, nodes_of
from pysuper.support import json_text

FORMAT, FORMAT_WITH_DIMS = 1, 2
MOST_CASES = 256
MOST_SLOTS = 2**16
ALIGNMENT = 16  # of an input that gives none
MAPS, REDUCTIONS = sorted(operators()), ["add", "mul", "max", "min"]
COMBINERS = ["add", "max", "min"]
Shape = tuple[int, ...]

# Beside "id" and "kind". Any node may also have a "name", and a "dtype" and "shape" that are checked.
REQUIRED = {
    "input": ("name", "dtype", "shape"),
    "array": ("dtype", "shape", "data"),
    "scalar": ("dtype", "shape", "scalar"),
    "iota": ("dtype", "shape"),
    "map": ("op", "args"),
    "reduce": ("op", "args", "dims"),
    "contract": ("args", "labels"),
    "view": ("args", "shape", "index"),
    "gather": ("args",),
    "update": ("args", "index", "dims"),
    "sort": ("args", "dims"),
    "argsort": ("args", "dims"),
    "scatter": ("op", "args"),
    "state": ("args",),
    "slice": ("args",),
    "scan": ("args",),
    "last": ("args",),
    "size": ("size",),
}
OPTIONAL = {
    "input": ("strides", "alignment"),
    "update": ("combine",),
    "state": ("slot",),
    "scan": ("reversed",),
    "last": ("reversed",),
}
_BODY_KEYS = ["operations", "composites", "output_strides", "scalars"]


class Body(NamedTuple):
    """A graph, or one of the cases of a graph with Dims."""

    kn: KernelGraph
    operations: tuple[Operation, ...]
    composites: tuple[Composite, ...]


def dumps(name: str, returns_tuple: bool, bodies: Sequence[Body]) -> str:
    """The file's text, with one node on each line."""
    version = FORMAT_WITH_DIMS if _dims_of(bodies[0].kn) else FORMAT
    entries = _entries({"format": version, "name": name, "returns_tuple": returns_tuple})
    if len(bodies) == 1:
        return _braced([*entries, *_body_entries(*bodies[0])]) + "\n"
    cases = ",\n".join(textwrap.indent(_braced(_body_entries(*each)), "    ") for each in bodies)
    return _braced([*entries, f'  "cases": [\n{cases}\n  ]']) + "\n"


def _braced(entries: list[str]) -> str:
    return "{\n" + ",\n".join(entries) + "\n}"


def _entries(values: dict[str, Any]) -> list[str]:
    return [f'  "{key}": {json.dumps(value)}' for key, value in values.items()]


def _dims_of(kn: KernelGraph) -> tuple[Dim, ...]:
    return kn.dims if isinstance(kn, SymbolicGraph) else ()


def _body_entries(
    kn: KernelGraph, operations: Sequence[Operation], composites: Sequence[Composite]
) -> list[str]:
    values: dict[str, Any] = {}
    if dims := _dims_of(kn):
        values["dims"] = [{"name": dim.name, "low": dim.low, "high": dim.high} for dim in dims]
    values["outputs"] = kn.outputs
    if any(
        x.strides != row_major(x.shape) or (dims and x.sizes and not x.is_dense) for x in kn.output_buffers
    ):
        values["output_strides"] = [None if each.is_dense else each.strides for each in kn.output_buffers]
    if scalars := [id for id in kn.inputs if kn.node(id).by_value]:
        values["scalars"] = scalars
    entries = _entries(values)
    entries.append(_lines("nodes", [_node_object(id, kn.node(id), dims) for id in range(len(kn))]))
    if operations:
        entries.append(_lines("operations", [_operation_object(each) for each in operations]))
    if composites:
        entries.append(_lines("composites", [_composite_object(each) for each in composites]))
    return entries


def _lines(key: str, objects: list[dict[str, Any]]) -> str:
    return f'  "{key}": [\n' + ",\n".join(f"    {json.dumps(each)}" for each in objects) + "\n  ]"


def _node_object(id: int, node: Node, dims: Sequence[Dim]) -> dict[str, Any]:
    sizes = node.sizes if dims else ()
    has_strides = not node.is_dense if sizes else node.strides != row_major(node.shape)
    optional = {
        "strides": node.kind == "input" and has_strides,
        "alignment": node.alignment != ALIGNMENT,
        "name": node.name,
        "combine": node.combine,
        "slot": node.slot,
        "reversed": node.reversed,
    }
    keys = [*REQUIRED[node.kind], "dtype", "shape", *(key for key, is_set in optional.items() if is_set)]
    values = {
        "name": node.name,
        "dtype": node.dtype,
        "shape": _extents(node) if sizes else node.shape,
        "strides": node.strides,
        "alignment": node.alignment,
        "op": node.op,
        "combine": node.combine,
        "slot": node.slot,
        "reversed": node.reversed,
        "args": node.args,
        "dims": node.dims,
        "labels": node.labels,
        "data": base64.b64encode(node.data or b"").decode(),
        "index": [format_index(each, dims) for each in node.index],
    }
    if node.kind == "size":
        values["size"] = str(node.scalar)
    else:
        values["scalar"] = block_json.SCALAR.encode(node.scalar)
    return {"id": id, "kind": node.kind} | {key: values[key] for key in keys}


def _extents(node: Node) -> tuple[int | str, ...]:
    return tuple(str(each) if each.terms else each.constant for each in node.sizes) or node.shape


def _operation_object(operation: Operation) -> dict[str, Any]:
    return {"name": operation.name, "attributes": operation.attributes, "nodes": operation.nodes}


def _composite_object(composite: Composite) -> dict[str, Any]:
    values: dict[str, Any] = {
        "name": composite.name,
        "inputs": composite.inputs,
        "outputs": composite.outputs,
    }
    if composite.program:
        values["program"] = block_json.encode(composite.program)
    if composite.external:
        values["external"] = EXTERNAL.encode(composite.external)
    return values


def loads(text: str | bytes) -> tuple[str, bool, tuple[Body, ...]]:
    """What `dumps` was given."""
    document = _object(json_text.parse(text))
    if "format" not in document:
        raise Error("key 'format' is missing; is this a graph written by graph.save?")
    with _at("format"):
        if (version := _integer(document["format"])) not in (FORMAT, FORMAT_WITH_DIMS):
            known = f"formats {FORMAT} and {FORMAT_WITH_DIMS}"
            raise Error(f"this version of pysuper reads {known}, not {_shown(document['format'])}")
    required = ["nodes", "outputs"] if version == FORMAT else ["dims", "nodes", "outputs"]
    if version == FORMAT_WITH_DIMS and "cases" in document:
        _check_keys(document, ["format", "cases"], ["name", "returns_tuple"])
        with _at("cases"):
            bodies = _list(
                document["cases"], lambda each: _body(_check_keys(_object(each), required, _BODY_KEYS))
            )
            _check_cases([each.kn for each in bodies])
    else:
        bodies = (
            _body(_check_keys(document, ["format", *required], ["name", "returns_tuple", *_BODY_KEYS])),
        )
    with _at("returns_tuple"):
        count = len(bodies[0].kn.outputs)
        returns_tuple = _boolean(document.get("returns_tuple", count > 1))
        _expect(returns_tuple or count == 1, "true, as there are several outputs", returns_tuple)
    with _at("name"):
        return _name(document.get("name", "program")), returns_tuple, bodies


def _dim(entry: Any) -> Dim:
    _check_keys(_object(entry), ["name", "low", "high"], [])
    return Dim(**_read(entry, {"name": _name, "low": _integer, "high": _integer}, {}))


def _empty_graph(document: dict[str, Any]) -> KernelGraph:
    if "dims" not in document:
        return KernelGraph()
    with _at("dims"):
        dims = _list(document["dims"], _dim)
        _expect(0 < len(dims) == len({dim.name for dim in dims}), "Dims of distinct names", document["dims"])
    return SymbolicGraph(dims)


def _check_cases(cases: Sequence[KernelGraph]) -> None:
    def arguments(kn: KernelGraph) -> object:
        return [dim.name for dim in _dims_of(kn)], [
            (
                each.name,
                each.dtype,
                each.sizes or each.shape,
                each.is_dense or each.strides,
                each.alignment,
                each.by_value,
            )
            for each in kn.input_buffers
        ]

    _expect(0 < len(cases) <= MOST_CASES, f"1 to {MOST_CASES} cases", len(cases))
    if any(arguments(each) != arguments(cases[0]) for each in cases):
        raise Error("all cases must have the same Dims and the same inputs")
    ranges = [_dims_of(each) for each in cases]
    overlap = any(itertools.starmap(bounds.intersection, itertools.combinations(ranges, 2)))
    if overlap or sum(map(bounds.points, ranges)) != bounds.points(bounds.hull(ranges)):
        raise Error(f"each size in {bounds.described(bounds.hull(ranges))} must belong to exactly one case")


def _body(document: dict[str, Any]) -> Body:
    kn, ids, names = _empty_graph(document), dict[int | str, int](), set[str]()
    with _at("scalars"):
        scalars = _list(document.get("scalars", []), lambda each: each)
    with _at("nodes"):
        _list(document["nodes"], lambda each: _add(kn, ids, names, _object(each), scalars))
    with _at("scalars"):
        _list(list(scalars), lambda each: _check_by_value(kn.node(_reference(ids, each))))
    with _at("outputs"):
        if not (outputs := _list(document["outputs"], lambda each: _reference(ids, each))):
            raise Error("a graph needs at least one output")
    with _at("output_strides"):
        strides = _list(
            document.get("output_strides", []),
            lambda each: None if each is None and _dims_of(kn) else _list(each, _integer),
        )
        _expect(len(strides) in (0, len(outputs)), "a list for each output", strides)
        for id, steps in itertools.zip_longest(outputs, strides):
            if steps is not None:
                node = kn.node(id)
                layout = Buffer(
                    "", node.dtype, node.shape, output_strides(node.shape, steps), sizes=node.sizes
                )
            kn.mark_output(id, None if steps is None else layout)
    with _at("dims"):
        for dim in _dims_of(kn):
            if not any(Size.of(dim.name) in each.sizes for each in kn.input_buffers):
                raise Error(f"{dim.name} must be an extent of an input, from which a call reads it")
    with _at("operations"):
        operations = _list(document.get("operations", []), lambda each: _operation(ids, _object(each)))
    with _at("composites"):
        nodes = nodes_of(kn) if "composites" in document else []
        composites = _list(document.get("composites", []), lambda each: _composite(nodes, ids, _object(each)))
    return Body(kn, operations, composites)


def _check_by_value(node: Node) -> None:
    wanted = f"an input of rank 0 and of {' or '.join(SCALARS)}"
    _expect(node.by_value, wanted, f"{node.kind} {spec(node.shape, node.dtype)}")


class _KeyedError(Error):
    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path.lstrip('.')}: {problem}")
        self.path, self.problem = path, problem


@contextmanager
def _at(key: str | int) -> Iterator[None]:
    """Adds a key or a position to the path in an error from inside."""
    step = f"[{key}]" if isinstance(key, int) else f".{key}"
    try:
        yield
    except _KeyedError as error:
        raise _KeyedError(step + error.path, error.problem) from None
    except Error as error:
        raise _KeyedError(step, str(error)) from None


def _add(
    kn: KernelGraph, ids: dict[int | str, int], names: set[str], entry: dict[str, Any], scalars: Sequence[Any]
) -> None:
    fields = _fields(kn, entry, ids)
    with _at("id"):
        own = entry["id"] if isinstance(entry["id"], str) else _integer(entry["id"])
        _expect(own not in ids, "an id that no earlier node has", own)
    if fields["kind"] == "input":
        with _at("name"):
            _expect(fields["name"] not in names, "a name that no earlier input has", fields["name"])
            names.add(fields["name"])
        fields["is_dense"] = "sizes" in fields and "strides" not in fields
        with _at("strides"):
            fields["strides"] = spec(fields["shape"], fields["dtype"], fields.get("strides")).strides
        fields["by_value"] = own in scalars and not fields["shape"] and fields["dtype"] in SCALARS
    ids[own] = id = kn.add(Node(**fields))
    added = kn.node(id)
    with _at("dtype"):
        if fields.get("dtype", added.dtype) != added.dtype:
            _expect(False, f"{_shown(added.dtype)}, from the operands", entry["dtype"])
    with _at("shape"):
        if "shape" in fields and not _has_shape(kn, added, fields):
            _expect(False, f"{_shown(_extents(added))}, from the operands", entry["shape"])


def _has_shape(kn: KernelGraph, node: Node, fields: dict[str, Any]) -> bool:
    if not (dims := _dims_of(kn)):
        return node.shape == fields["shape"]
    stated, own = (
        (fields.get("sizes") or tuple(map(Size, fields["shape"]))),
        node.sizes or map(Size, node.shape),
    )
    gaps = (ON_SIZES["max"](a, 0) - ON_SIZES["max"](b, 0) for a, b in zip(stated, own, strict=True))
    return len(stated) == len(node.shape) and all(bounds.span(each, dims) == (0, 0) for each in gaps)


def _operation(ids: dict[int | str, int], entry: dict[str, Any]) -> Operation:
    _check_keys(entry, ["name", "attributes", "nodes"], [])
    with _at("name"):
        name = _name(entry["name"])
    with _at("attributes"):
        attributes = _object(entry["attributes"])
    with _at("nodes"):
        return Operation(name, attributes, _list(entry["nodes"], lambda each: _reference(ids, each)))


def _composite(nodes: Sequence[Node], ids: dict[int | str, int], entry: dict[str, Any]) -> Composite:
    def external(value: Any) -> External:
        _check_keys(_object(value), ["compiler", "symbol"], ["source", "blocks", "threads", "shared_bytes"])
        try:
            return EXTERNAL.decode(value)
        except ValueError as error:
            raise Error(str(error)) from None

    def references(value: Any) -> tuple[int, ...]:
        return _list(value, lambda each: _reference(ids, each))

    _check_keys(entry, ["name", "inputs", "outputs"], ["program", "external"])
    readers = {
        "name": _name,
        "inputs": references,
        "outputs": references,
        "program": block_json.decode,
        "external": external,
    }
    composite = Composite(**_read(entry, readers, {}))
    edge = composite.inputs + composite.outputs
    with _at("outputs"):
        inside = between(nodes, composite.inputs, composite.outputs)
        is_closed = (
            inside and {*inside} >= {*composite.outputs} and all(nodes[id].kind != "input" for id in inside)
        )
        _expect(
            bool(is_closed), "nodes that are computed from the composite's inputs alone", entry["outputs"]
        )
    if composite.program and any(nodes[id].sizes for id in (*composite.inputs, *composite.outputs)):
        raise Error("a block program has fixed shapes, so it cannot take an array that has a Dim")
    if program := composite.program:
        written, wanted = (
            sorted(store.buffer for store in program.stores),
            range(len(composite.inputs), len(edge)),
        )
        if any(store.args or store.over or store.combine for store in program.stores):
            raise Error("its program must write each element of an output once, so it cannot scatter")
        if [each.shape for each in program.buffers] != [nodes[id].shape for id in edge] or written != list(
            wanted
        ):
            raise Error("its program must have a buffer for each input, and then write one for each output")
    return composite


def _read(entry: dict[str, Any], readers: Mapping[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    for key, read in readers.items():
        if key in entry:
            with _at(key):
                fields[key] = read(entry[key])
    return fields


def _fields(kn: KernelGraph, entry: dict[str, Any], ids: dict[int | str, int]) -> dict[str, Any]:
    """The fields of the node's record."""
    dims = _dims_of(kn)
    if "kind" not in entry:
        raise Error("key 'kind' is missing")
    with _at("kind"):
        kind = _choice(entry["kind"], [each for each in REQUIRED if dims or each != "size"])
    required = ["id", "kind", *REQUIRED[kind]]
    if entry.get("op") == "cast":
        required.append("dtype")
    _check_keys(entry, required, ["name", "dtype", "shape", *OPTIONAL.get(kind, ())])

    fields: dict[str, Any] = {"kind": kind, "alignment": ALIGNMENT}

    def extent(value: Any) -> Size:
        return (
            parse_size(value, dims)
            if dims and kind != "array" and type(value) is str
            else Size(_integer(value))
        )

    def shape(value: Any) -> tuple[int, ...]:
        sizes = _list(value, extent)
        if any(each.terms for each in sizes):
            fields["sizes"] = sizes
        return spec([bounds.span(each, dims)[1] for each in sizes], "bool").shape

    readers: dict[str, Callable[[Any], Any]] = {
        "name": _name,
        "dtype": lambda value: supported_dtype(_name(value)),
        "shape": shape,
        "op": lambda value: _choice(value, MAPS if kind == "map" else REDUCTIONS),
        "combine": lambda value: _choice(value, COMBINERS),
        "args": lambda value: _list(value, lambda each: _reference(ids, each)),
        "dims": lambda value: _list(value, _small),
        "labels": lambda value: _list(value, lambda each: _list(each, _small)),
        "index": lambda value: _list(
            value, lambda each: parse_sized_index(each, len(_index_shape(kn, fields)), dims)
        ),
        "scalar": lambda value: _scalar(value, fields["dtype"]),
        "data": lambda value: _data(value, fields["dtype"], fields["shape"]),
        "strides": lambda value: _list(value, _integer),
        "alignment": _small,
        "slot": lambda value: _integer(value, 0, MOST_SLOTS),
        "reversed": _boolean,
        "size": lambda value: parse_size(value, dims),
    }
    if "size" in _read(entry, readers, fields):
        fields["scalar"] = fields.pop("size")
    return fields


def _index_shape(kn: KernelGraph, fields: dict[str, Any]) -> tuple[int, ...]:
    """An update's index ranges over its values."""
    return (
        kn.node(fields["args"][:2][-1]).shape
        if fields["kind"] == "update" and fields["args"]
        else fields.get("shape", ())
    )


def _check_keys(entry: dict[str, Any], required: list[str], optional: list[str]) -> dict[str, Any]:
    for key in entry:
        if key not in required + optional:
            raise Error(f"unknown key {key!r}{_suggestion(key, dict.fromkeys(required + optional))}")
    for key in required:
        if key not in entry:
            raise Error(f"key {key!r} is missing")
    return entry


def _suggestion(word: str, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(word[:100].lower(), choices, n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; expected one of {', '.join(choices)}"


def _shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _expect(holds: bool, wanted: str, value: Any) -> None:
    if not holds:
        raise Error(f"expected {wanted}, not {_shown(value)}")


def _object(value: Any) -> dict[str, Any]:
    _expect(isinstance(value, dict), "an object", value)
    return value


def _list(value: Any, read: Callable[[Any], Any]) -> tuple[Any, ...]:
    _expect(isinstance(value, list), "a list", value)
    items = []
    for position, each in enumerate(value):
        with _at(position):
            items.append(read(each))
    return tuple(items)


def _integer(value: Any, low: int = -LARGEST, high: int = LARGEST) -> int:
    """Some writers of JSON spell 4 as 4.0."""
    _expect(type(value) is int or (type(value) is float and value.is_integer()), "an integer", value)
    _expect(low <= value <= high, f"an integer from {low} to {high}", value)
    return int(value)


def _boolean(value: Any) -> bool:
    _expect(isinstance(value, bool), "true or false", value)
    return bool(value)


def _small(value: Any) -> int:
    return _integer(value, 0, 63)


def _name(value: Any) -> str:
    _expect(isinstance(value, str) and value.isprintable() and bool(value), "a name", value)
    return value


def _choice(value: Any, choices: Collection[str]) -> str:
    if _name(value) not in choices:
        raise Error(f"unknown value {value!r}{_suggestion(value, choices)}")
    return value


def _reference(ids: dict[int | str, int], value: Any) -> int:
    _expect(type(value) in (int, float, str) and value in ids, "the id of an earlier node", value)
    return ids[value]


def _scalar(value: Any, dtype: str) -> float:
    if dtype in INTEGERS:
        bits = 8 * numpy_dtype(dtype).itemsize
        low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
        return _integer(value, low, low + 2**bits - 1)
    if not is_float(dtype):
        return value if isinstance(value, bool) else _integer(value, 0, 1)
    is_number = type(value) is float or (type(value) is int and abs(value) < 1e308)
    _expect(is_number or value in ("inf", "-inf", "nan"), 'a number, "inf", "-inf" or "nan"', value)
    return float(value)


def _data(value: Any, dtype: str, shape: tuple[int, ...]) -> bytes:
    try:
        data = base64.b64decode(value, validate=True)
    except (TypeError, ValueError):
        raise Error(f"expected base64 text, not {_shown(value)}") from None
    size = math.prod(shape) * numpy_dtype(dtype).itemsize
    _expect(len(data) == size, f"{size} bytes for {spec(shape, dtype)}", len(data))
    if dtype == "bool" and data.translate(None, b"\0\1"):
        raise Error("each byte of a bool array must be 0 or 1")
    return data
