"""What the code generator makes of one launch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorMap:
    """How bulk copies see an array. The innermost dimension comes last."""

    argument: int  # which of the kernel's pointers it starts at
    dtype: str
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int  # bytes


@dataclass(frozen=True)
class Kernel:
    entry: str
    source: str  # one `extern "C" __global__` function; it compiles after `codegen.prelude`
    arch: str
    blocks: int  # of its block programs
    threads: int
    shared_bytes: int  # dynamic
    buffers: tuple[int, ...]  # its arguments are pointers to these buffers of the stage
    tensor_maps: tuple[TensorMap, ...] = ()  # and then these, by value
    cluster: int = 1  # blocks along x; the kernel itself says so too
    persistent_blocks: int = 0  # if any, so many blocks had best take turns at the work of `blocks`
    shared_values: tuple[tuple[int, ...], ...] = ()  # those of each program that pass through shared memory

    @property
    def grid(self) -> int:
        """The blocks to launch, along x."""
        return self.persistent_blocks or self.blocks
