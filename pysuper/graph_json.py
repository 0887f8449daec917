"""The graph file format, which docs/graph-format.md describes. Each error names the key that is wrong."""

from __future__ import annotations

import ast
import base64
import difflib
import json
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pysuper._core import CyKNGraph, Index, operators
from pysuper.arrays import INTEGERS, is_float, numpy_dtype, row_major, spec, supported_dtype
from pysuper.errors import Error
from pysuper.records import Node, Operation

FORMAT = 1
LARGEST = 2**62  # of an extent, stride or index coefficient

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
}


def dumps(kn: CyKNGraph, name: str, returns_tuple: bool, operations: Sequence[Operation]) -> str:
    """The file's text, with one node on each line."""
    values = {"format": FORMAT, "name": name, "returns_tuple": returns_tuple, "outputs": kn.outputs}
    entries = [f'  "{key}": {json.dumps(value)}' for key, value in values.items()]
    entries.append(_lines("nodes", [_node_object(id, kn.node(id)) for id in range(len(kn))]))
    if operations:
        entries.append(_lines("operations", [vars(each) for each in operations]))
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _lines(key: str, objects: list[dict[str, Any]]) -> str:
    return f'  "{key}": [\n' + ",\n".join(f"    {json.dumps(each)}" for each in objects) + "\n  ]"


def _node_object(id: int, node: Node) -> dict[str, Any]:
    keys = [*REQUIRED[node.kind], "dtype", "shape"]
    keys += ["strides"] * (node.kind == "input" and node.strides != row_major(node.shape))
    keys += ["alignment"] * (node.alignment != Node.alignment) + ["name"] * bool(node.name)
    values = vars(node) | {
        "data": base64.b64encode(node.data or b"").decode(),
        "scalar": node.scalar if math.isfinite(node.scalar) else str(node.scalar),
        "index": [each.format() for each in node.index],
    }
    return {"id": id, "kind": node.kind} | {key: values[key] for key in keys}


def loads(text: str | bytes) -> tuple[CyKNGraph, str, bool, tuple[Operation, ...]]:
    """The fields of a `Graph`."""
    document = _object(_parse(text))
    if "format" not in document:
        raise Error("key 'format' is missing; is this a graph written by graph.save?")
    with _at("format"):
        if _integer(document["format"]) != FORMAT:
            raise Error(f"this version of pysuper reads format {FORMAT}, not {_shown(document['format'])}")
    _check_keys(document, ["format", "nodes", "outputs"], ["name", "returns_tuple", "operations"])

    kn, ids = CyKNGraph(), dict[int | str, int]()
    with _at("nodes"):
        _list(document["nodes"], lambda each: _add(kn, ids, _object(each)))
    with _at("outputs"):
        if not _list(document["outputs"], lambda each: kn.mark_output(_reference(ids, each))):
            raise Error("a graph needs at least one output")
    with _at("returns_tuple"):
        returns_tuple = document.get("returns_tuple", len(kn.outputs) > 1)
        _expect(isinstance(returns_tuple, bool), "true or false", returns_tuple)
        _expect(returns_tuple or len(kn.outputs) == 1, "true, as there are several outputs", returns_tuple)
    with _at("operations"):
        operations = _list(document.get("operations", []), lambda each: _operation(ids, _object(each)))
    with _at("name"):
        return kn, _name(document.get("name", "program")), returns_tuple, operations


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


def _parse(text: str | bytes) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            raise Error(f"key {max(keys, key=keys.count)!r} occurs twice in {_shown(found)}")
        return found

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: {error.msg}" if error.doc else "it is empty"
        raise Error(f"not valid JSON: {problem}") from None
    except UnicodeDecodeError:
        raise Error("not valid JSON: it is not text in UTF-8 or UTF-16") from None
    except (RecursionError, ValueError) as error:
        raise Error(f"not valid JSON: {error}") from None


def _add(kn: CyKNGraph, ids: dict[int | str, int], entry: dict[str, Any]) -> None:
    fields = _fields(entry, ids)
    with _at("id"):
        own = entry["id"] if isinstance(entry["id"], str) else _integer(entry["id"])
        _expect(own not in ids, "an id that no earlier node has", own)
    if fields["kind"] == "input":
        with _at("name"):
            taken = any(kn.node(id).name == fields["name"] for id in kn.inputs)
            _expect(not taken, "a name that no earlier input has", fields["name"])
        with _at("strides"):
            fields["strides"] = spec(fields["shape"], fields["dtype"], fields.get("strides")).strides
    ids[own] = id = kn.add(Node(**fields))
    for key in ("dtype", "shape"):
        with _at(key):
            inferred = getattr(kn.node(id), key)
            _expect(
                fields.get(key, inferred) == inferred,
                f"{_shown(inferred)}, from the operands",
                entry.get(key),
            )


def _operation(ids: dict[int | str, int], entry: dict[str, Any]) -> Operation:
    _check_keys(entry, ["name", "attributes", "nodes"], [])
    with _at("name"):
        name = _name(entry["name"])
    with _at("attributes"):
        attributes = _object(entry["attributes"])
    with _at("nodes"):
        return Operation(name, attributes, _list(entry["nodes"], lambda each: _reference(ids, each)))


def _fields(entry: dict[str, Any], ids: dict[int | str, int]) -> dict[str, Any]:
    """The fields of the node's record."""
    if "kind" not in entry:
        raise Error("key 'kind' is missing")
    with _at("kind"):
        kind = _choice(entry["kind"], REQUIRED)
    required = ["id", "kind", *REQUIRED[kind], *["dtype"] * (entry.get("op") == "cast")]
    _check_keys(entry, required, ["name", "dtype", "shape", *["strides", "alignment"] * (kind == "input")])

    fields: dict[str, Any] = {"kind": kind}
    readers: dict[str, Callable[[Any], Any]] = {
        "name": _name,
        "dtype": lambda value: supported_dtype(_name(value)),
        "shape": lambda value: spec(_list(value, _integer), "bool").shape,
        "op": lambda value: _choice(value, operators() if kind == "map" else ["add", "mul", "max", "min"]),
        "args": lambda value: _list(value, lambda each: _reference(ids, each)),
        "dims": lambda value: _list(value, _small),
        "labels": lambda value: _list(value, lambda each: _list(each, _small)),
        "index": lambda value: _list(value, lambda each: _index(each, fields["shape"])),
        "scalar": lambda value: _scalar(value, fields["dtype"]),
        "data": lambda value: _data(value, fields["dtype"], fields["shape"]),
        "strides": lambda value: _list(value, _integer),
        "alignment": _small,
    }
    for key, read in readers.items():
        if key in entry:
            with _at(key):
                fields[key] = read(entry[key])
    return fields


def _check_keys(entry: dict[str, Any], required: list[str], optional: list[str]) -> None:
    for key in entry:
        if key not in required + optional:
            raise Error(f"unknown key {key!r}{_suggestion(key, dict.fromkeys(required + optional))}")
    for key in required:
        if key not in entry:
            raise Error(f"key {key!r} is missing")


def _suggestion(word: str, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower(), choices, n=1)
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


def _index(value: Any, shape: tuple[int, ...]) -> Index:
    axes = {f"a{dim}": Index.axis(dim) for dim in range(len(shape))}

    def read(tree: ast.expr) -> Index:
        match tree:
            case ast.Constant(int(constant)):
                return Index(_integer(constant))
            case ast.Name(name) if name in axes:
                return axes[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -read(operand)
            case ast.BinOp(left, op, right):
                return _combined(read(left), op, read(right))
        raise ValueError

    try:
        return read(ast.parse(str(value).strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Error(
            f"expected integers and axes ({', '.join(axes) or 'there are none'}) joined by + and -, "
            f"or by *, // and % with a constant, not {_shown(value)}"
        ) from None


def _combined(a: Index, op: ast.operator, b: Index) -> Index:
    match op:
        case ast.Add():
            return a + b
        case ast.Sub():
            return a - b
        case ast.Mult() if not a.terms or not b.terms:
            return a * b.constant if a.terms else b * a.constant
        case ast.FloorDiv() if not b.terms:
            return a // b.constant
        case ast.Mod() if not b.terms:
            return a % b.constant
    raise ValueError
