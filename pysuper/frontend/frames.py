"""Finds the user's code among the stack frames of pysuper and the libraries it traces through."""

from __future__ import annotations

import dis
import functools
import linecache
import sys
import traceback
from types import FrameType

LIBRARIES = {"pysuper", "numpy", "scipy", "ml_dtypes", "copy", "functools"}


@functools.cache
def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__"))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def user_frame() -> FrameType:
    """The innermost frame of the user's that is running."""
    frame = sys._getframe(1)
    while is_library(frame.f_globals.get("__name__")) and frame.f_back:
        frame = frame.f_back
    return frame


def user_instruction() -> str:
    """The name of the bytecode that the user's code is in the middle of."""
    frame = user_frame()
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def library_call() -> str | None:
    """The function of SciPy's or NumPy's, written in Python, that the user's code is inside."""
    frame, user = sys._getframe(1), user_frame()
    while frame.f_back and frame.f_back is not user:
        frame = frame.f_back
    path = [part for part in str(frame.f_globals.get("__name__")).split(".") if not part.startswith("_")]
    if path[:1] not in (["scipy"], ["numpy"]) or frame.f_code.co_name == "take":
        return None
    return ".".join([*path, frame.f_code.co_name])


def place_of(error: BaseException) -> str:
    """The user's innermost line in the error's traceback, to append to a message."""
    places = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_users(frame)]
    if not places:
        return ""
    own = [each for each in places if _package(each[0]) not in sys.stdlib_module_names]
    frame, line = (own or places)[-1]
    file = frame.f_code.co_filename
    source = linecache.getline(file, line).strip()
    return f"\n  at {file}:{line}, in {frame.f_code.co_name}" + (f"\n    {source}" if source else "")
