"""Writes files so that a full disk or a kill leaves the old ones whole."""

import contextlib
import errno
import os
import re
import stat
import uuid
from collections.abc import Mapping
from pathlib import Path

from pysuper.errors import Error

DRAFT = re.compile(r"\.[0-9a-f]{32}\.draft")  # the name of a file that is being written


def cache_folder() -> Path:
    if chosen := os.environ.get("PYSUPER_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "pysuper"


def as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise Error(f"expected a path, not {type(given).__name__}")
    if "\0" in str(given):
        raise Error(f"the path {str(given)!r} has a null character")
    return Path(given)


def check_regular(path: Path) -> None:
    """For a reader that takes in a whole file. Raises OSError."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "it is not a plain file", str(path))


def write_files(files: Mapping[Path, bytes]) -> None:
    """Makes their folders, and replaces none of the files until all have been written."""
    drafts: dict[Path, Path] = {}
    try:
        for path, contents in files.items():
            if path.exists() and not path.is_file():
                raise Error(
                    f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a plain file'}"
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = _behind_links(path).with_name(f".{uuid.uuid4().hex}.draft")
            with drafts[path].open("wb") as file:
                with contextlib.suppress(OSError):  # a file that is replaced keeps its permissions
                    os.fchmod(file.fileno(), path.stat().st_mode)
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())  # some disks say only now that they are full
        for path, draft in drafts.items():
            draft.replace(_behind_links(path))
    except (OSError, ValueError) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from error
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _behind_links(path: Path) -> Path:
    return Path(os.path.realpath(path))
