"""What the code generator makes of one launch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernel:
    entry: str
    source: str  # one `extern "C" __global__` function; it compiles after `codegen.prelude`
    arch: str
    blocks: int  # along x
    threads: int
    shared_bytes: int  # dynamic
    buffers: tuple[int, ...]  # its arguments are pointers to these buffers of the stage
