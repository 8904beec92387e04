"""Our use of numba survives a bad cache, and leaves other users of numba alone."""

import errno

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from logitkit.engine.linalg.compiler import compile_in_order


def double(x):
    return 2 * x


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_an_empty_file_in_the_cache_is_replaced(cache, ending):
    compile_in_order(double)(1)
    (emptied,) = cache.rglob(f"*.{ending}")
    emptied.write_bytes(b"")
    assert compile_in_order(double)(2) == 4
    (again := compile_in_order(double))(3)
    assert sum(again.stats.cache_hits.values()) == 1


def test_a_full_disk_stops_nothing(cache, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", full)
    assert compile_in_order(double)(2) == 4


def test_a_function_of_no_module_still_compiles():
    exec("def triple(x): return 3 * x", names := {})
    assert names["triple"].__module__ is None and numba.njit(names["triple"])(2) == 6
