"""What the code generator makes of one launch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pysuper.ir.dims import Size


@dataclass(frozen=True)
class TensorMap:
    """How bulk copies see an array. The innermost dimension comes last."""

    argument: int  # which of the kernel's pointers it starts at
    dtype: str
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int  # bytes
    sizes: tuple[Size, ...] = ()  # the shape, if it depends on run-time sizes

    @property
    def has_whole_chunks(self) -> bool:
        """Whether its rows end on a multiple of 16 bytes. A bulk store writes up to the next one."""
        row = self.sizes[-1] if self.sizes else Size(self.shape[-1])
        return row.multiple * self.strides_bytes[-1] % 16 == 0


@dataclass(frozen=True)
class Kernel:
    entry: str
    source: str  # one `extern "C" __global__` function; it compiles after `codegen.prelude`
    arch: str
    blocks: int  # of its block programs
    threads: int
    shared_bytes: int  # dynamic
    buffers: tuple[int, ...]  # its arguments are pointers to these buffers of the stage
    sizes: tuple[str, ...] = field(default=(), kw_only=True)  # and next these run-time sizes
    tensor_maps: tuple[TensorMap, ...] = ()  # and then these, by value
    cluster: int = 1  # blocks along x; the kernel itself says so too
    waits: bool = field(default=False, kw_only=True)  # for the kernel before it, so it may be started early
    early_buffers: tuple[int, ...] = field(default=(), kw_only=True)  # it may read these before it waits
    persistent_blocks: int = 0  # if any, so many blocks had best take turns at the work of `blocks`
    shared_values: tuple[tuple[int, ...], ...] = ()  # those of each program that pass through shared memory
    parts: int = field(default=1, kw_only=True)  # under stream-K, the blocks that share a tile
    is_clustered: bool = field(default=False, kw_only=True)  # those are a cluster instead
    whole_tiles: int = field(default=0, kw_only=True)  # the first so many are not shared

    @property
    def work_items(self) -> int:
        return self.whole_tiles + (self.blocks - self.whole_tiles) * self.parts

    def items_of(self, tiles: Sequence[int]) -> list[int]:
        """The work items that compute these of its `blocks`."""
        if self.is_clustered:
            return [tile * self.parts + rank for tile in tiles for rank in range(self.parts)]
        step = self.blocks - self.whole_tiles
        shared = [each for each in tiles if each >= self.whole_tiles]
        return [*tiles, *(each + part * step for part in range(1, self.parts) for each in shared)]

    @property
    def grid(self) -> int:
        """The blocks to launch, along x."""
        return self.persistent_blocks or self.work_items

    def maps_for(self, arguments: Sequence[Any]) -> Sequence[TensorMap]:
        """Its tensor maps, at the run-time sizes among a launch's arguments."""
        if not self.sizes:
            return self.tensor_maps
        sizes = dict(zip(self.sizes, map(int, arguments[len(self.buffers) :]), strict=True))
        return [
            replace(each, shape=tuple(n.at(sizes) for n in each.sizes) or each.shape)
            for each in self.tensor_maps
        ]
