"""What a user who dislikes a result may ask for instead, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from pysuper.errors import Error

Fix = Mapping[int, Mapping[str, int]]  # by a kernel's number, such as {0: {"m": 64, "warps": 4, "depth": 3}}

LARGEST_TILE = 2**17
WARPS = (1, 2, 4, 8, 16, 32)
DEEPEST = 16
FIX_EXAMPLE = '{0: {"m": 64, "n": 128, "warps": 4, "depth": 3}}'


@dataclass(frozen=True)
class FixedSizes:
    """Of one launch. What it leaves out, the search chooses."""

    tiles: tuple[tuple[str, int], ...] = ()  # by the axis's name in the report
    axis_warps: tuple[tuple[str, int], ...] = ()  # among how many warps a product divides that tile
    warps: int | None = None
    depth: int | None = None

    @classmethod
    def from_user(cls, sizes: Mapping[str, Any]) -> FixedSizes:
        if not isinstance(sizes, Mapping) or not sizes or not all(isinstance(key, str) for key in sizes):
            raise Error(f"fix must give each kernel some sizes by name, as in {FIX_EXAMPLE}, not {sizes!r}")
        fixed = cls()
        for key, given in sorted(sizes.items()):
            value = _whole(f"fix: {key}", given, least=1)
            if key == "depth":
                if value > DEEPEST:
                    raise Error(f"fix: depth must be from 1 to {DEEPEST}, not {value}")
                fixed = replace(fixed, depth=value)
            elif key == "warps" or key.endswith("_warps"):
                if value not in WARPS:
                    raise Error(f"fix: {key} must be a power of two up to {WARPS[-1]}, not {value}")
                along = (*fixed.axis_warps, (key.removesuffix("_warps"), value))
                fixed = replace(fixed, warps=value) if key == "warps" else replace(fixed, axis_warps=along)
            else:
                _check_tile(key, value)
                fixed = replace(fixed, tiles=(*fixed.tiles, (key, value)))
        return fixed

    def by_name(self) -> dict[str, int]:
        """As `from_user` takes them."""
        along = {f"{axis}_warps": warps for axis, warps in self.axis_warps}
        sizes = {**dict(self.tiles), **along, "warps": self.warps, "depth": self.depth}
        return {key: value for key, value in sizes.items() if value}

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.by_name().items())


@dataclass(frozen=True)
class Steering:
    max_workspace: int | None = None  # bytes
    runner_up: int = 0  # as the report numbers them; 0 is the winner
    fix: tuple[tuple[int, FixedSizes], ...] = ()  # by the number that ends a kernel's name

    @classmethod
    def from_user(
        cls, max_workspace: int | None = None, runner_up: int | None = None, fix: Fix | None = None
    ) -> Steering:
        if not isinstance(fix, Mapping | None):
            raise Error(f"fix must be a dict such as {FIX_EXAMPLE}, not {fix!r}")
        what = "fix: a kernel's number, which ends its name in the report,"
        fixed = {_whole(what, key): FixedSizes.from_user(sizes) for key, sizes in (fix or {}).items()}
        return cls(
            None if max_workspace is None else _whole("max_workspace, in bytes,", max_workspace),
            0 if runner_up is None else _whole("runner_up", runner_up),
            tuple(sorted(fixed.items())),
        )

    def described(self) -> list[str]:
        """For the report."""
        asked = [] if self.max_workspace is None else [f"a workspace of at most {self.max_workspace:,} bytes"]
        asked += [f"runner-up {self.runner_up}, not the winner"] if self.runner_up else []
        return asked + [f"kernel {number} with {sizes}" for number, sizes in self.fix]

    def limits_only(self) -> Steering:
        return Steering(self.max_workspace)


def check_runner_up(number: int, count: int) -> None:
    if number > count:
        raise Error(f"there is no runner-up {number}; the search found {count or 'none'}")


def _whole(what: str, value: Any, least: int = 0) -> int:
    """A float may stand for it, as in 1e9."""
    is_whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not is_whole or int(value) < least:
        raise Error(f"{what} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def _check_tile(axis: str, tile: int) -> None:
    tiles = sorted(
        odd << shift for odd in (1, 3, 5, 7) for shift in range(18) if odd << shift <= LARGEST_TILE
    )
    if tile not in tiles:
        nearest = sorted(sorted(tiles, key=lambda each: abs(each - tile))[:2])
        raise Error(
            f"fix: {axis}={tile} is no tile, which is a power of two times 1, 3, 5 or 7, "
            f"up to {LARGEST_TILE}; the nearest are {nearest[0]} and {nearest[1]}"
        )
