"""Writes files so that a full disk or a kill leaves the old ones whole."""

import uuid
from collections.abc import Mapping
from pathlib import Path

from pysuper.errors import Error


def write_files(files: Mapping[Path, bytes]) -> None:
    """Makes their folders, and replaces none of the files until all have been written."""
    drafts: dict[Path, Path] = {}
    try:
        for path, contents in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".{uuid.uuid4().hex}.draft")
            drafts[path].write_bytes(contents)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
