"""Rebuilds dataclasses from parsed JSON, guided by their annotations: the inverse of `dataclasses.asdict`."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any, Literal

_hints = functools.cache(typing.get_type_hints)


def decode(kind: Any, value: Any) -> Any:
    """`value` as a `kind`. Raises TypeError if it has another form."""
    origin, parameters = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return kind(**{name: decode(_hints(kind).get(name), each) for name, each in value.items()})
    if origin in (list, tuple) and isinstance(value, list):
        return origin(decode(parameters[0], each) for each in value)
    if origin in (dict, Mapping) and isinstance(value, dict):
        return {key: decode(parameters[1], each) for key, each in value.items()}
    if (
        (origin is Literal and value in parameters)
        or type(value) is kind
        or (kind, type(value)) == (float, int)
    ):
        return value
    raise TypeError(f"found {type(value).__name__} in place of {getattr(kind, '__name__', 'nothing')}")
