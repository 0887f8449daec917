import numpy as np
import pytest

import pysuper
from pysuper.driver import cache

X = np.linspace(1, 2, 32, dtype=np.float32).reshape(4, 8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYSUPER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def search(x=X, scale=2.0, **options):
    return pysuper.superoptimize(lambda x: x * scale, x, **{"target": "a100", "measure": False} | options)


def test_a_second_call_finds_the_first_ones_result():
    first, second = search(), search(pysuper.spec(X.shape, X.dtype))
    assert (first.report.cached, second.report.cached) == (False, True)
    np.testing.assert_array_equal(second.simulate(X)[0], X * 2)


def test_whatever_can_change_the_result_is_in_the_key():
    changes = [{}, {"scale": 2.5}, {"scale": X[0]}, {"scale": X[1]}, {"target": "l4"}, {"allow_tf32": True}]
    changes += [{"x": X[:3]}, {"x": np.asfortranarray(X)}, {"x": X.astype(np.float16)}]
    assert not any(search(**change).report.cached for change in changes)


@pytest.mark.parametrize("options", [{"cache": False}, {"budget": 0}, {"ref_input": [X]}])
def test_some_results_are_not_kept(folder, options):
    search(**options)
    assert not folder.exists()


def test_a_damaged_entry_is_rebuilt(folder):
    search()
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert [search().report.cached for _ in range(2)] == [False, True]


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file, not a folder")
    assert not search().report.cached


def test_the_oldest_entry_goes_and_other_files_stay(folder, monkeypatch):
    search().save(folder / "mine.pysuper")
    monkeypatch.setattr(cache, "MOST_BYTES", 1.5 * (folder / "mine.pysuper").stat().st_size)
    search(scale=3.0)
    assert [search(scale=scale).report.cached for scale in (3.0, 2.0)] == [True, False]
    assert (folder / "mine.pysuper").exists()
