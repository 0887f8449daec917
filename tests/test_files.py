import pytest

import pysuper
from pysuper.files import write_files


def test_folders_are_made(tmp_path):
    write_files({tmp_path / "a" / "b" / "file": b"new"})
    assert (tmp_path / "a" / "b" / "file").read_bytes() == b"new"


def test_a_failure_leaves_every_old_file_and_nothing_else(tmp_path):
    old = tmp_path / "old"
    old.write_bytes(b"old")
    with pytest.raises(pysuper.Error, match=r"cannot write .*inside"):
        write_files({old: b"new", old / "inside": b""})
    assert old.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [old]
