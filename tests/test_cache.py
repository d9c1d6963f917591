"""The disk cache."""

import errno
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onert_py
from onert_py import Session, cache
from small_models import floats, three_steps, traced


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("ONERT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_result_is_made_once_per_key():
    assert [cache.cached((key,), lambda value=value: value) for key, value in ("a1", "a2", "b3")] == ["1", "1", "3"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes().replace(b"old", b"odd")),
        lambda path: path.write_bytes(path.read_bytes()[:9]),
        lambda path: path.chmod(0o666),
    ],
)
def test_a_damaged_or_shared_entry_is_made_again(folder, spoil):
    cache.store(("key",), "old")
    spoil(*folder.iterdir())
    assert cache.cached(("key",), lambda: "new") == "new"


def test_a_folder_that_cannot_be_made_costs_nothing_else(folder):
    folder.write_text("a file")
    assert cache.cached(("key",), lambda: 1) == 1


def test_the_folder_and_its_entries_are_private(folder):
    cache.store(("key",), 1)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_full_disk_keeps_the_old_entry_and_leaves_no_part(folder):
    cache.store(("key",), "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        cache.store(("key",), bytes(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.lookup(("key",)) == "old" and len(list(folder.iterdir())) == 1


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    cache.store(("key",), "old")
    for name in ("open", "utime"):
        monkeypatch.setattr(os, name, refuse)
    assert [cache.cached((key,), lambda: "new") for key in ("key", "other")] == ["old", "new"]


def test_an_entry_under_another_name_is_not_used(folder):
    for key in "ab":
        cache.store((key,), key)
    cache._path(("a",)).replace(cache._path(("b",)))
    assert cache.lookup(("b",)) is None


def test_readers_see_only_whole_entries_while_others_write_and_trim(folder, monkeypatch):
    def work(k):
        cache.store((k % 5,), bytes([k]) * 100_000)
        found = cache.lookup(((k + 1) % 5,))
        return found is None or found == found[:1] * 100_000

    monkeypatch.setattr(cache, "LARGEST_CACHE", 350_000)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(200)))
    work(0)
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 350_000


def test_an_entry_that_is_too_large_does_not_push_out_the_others(monkeypatch):
    monkeypatch.setattr(cache, "LARGEST_CACHE", 2500)
    cache.store(("small",), 1)
    cache.store(("large",), bytes(5000))
    assert (cache.lookup(("small",)), cache.lookup(("large",))) == (1, None)


def test_another_version_has_other_entries(monkeypatch):
    cache.store(("key",), "old")
    monkeypatch.setattr(cache, "source_digest", lambda *packages: "another")
    assert cache.lookup(("key",)) is None


def test_another_processor_gets_other_code(folder, monkeypatch):
    Session(three_steps(), backends="jit")
    before = set(folder.iterdir())
    monkeypatch.setenv("ONERT_JIT_CPU", "generic")
    Session(three_steps(), backends="jit")
    assert set(folder.iterdir()) > before


def test_a_session_outlives_any_damage_to_its_entries(folder, backend):
    x = floats(2, 3)
    for spoil in (lambda data: data, lambda data: data[:-5], lambda data: data[:40] + b"?" + data[41:]):
        for path in folder.glob("*"):
            path.write_bytes(spoil(path.read_bytes()))
        np.testing.assert_array_equal(Session(three_steps(), backends=backend).run(x)[0], -abs(x + 1))


def test_the_oldest_entries_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "LARGEST_CACHE", 2500)
    cache.store(("old",), bytes(1000))
    (folder / "notes.txt").write_bytes(bytes(5000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    for key in ("new", "newer"):
        cache.store((key,), bytes(1000))
    assert cache.lookup(("old",)) is None and cache.lookup(("new",)) and (folder / "notes.txt").exists()


def test_other_weights_get_other_code(backend):
    for factor in (2.0, 3.0):
        model = traced(lambda b, x, factor=factor: b.add("MUL", [x, factor]), (1,))
        assert Session(model, backends=backend).run(np.ones(1, np.float32))[0] == factor


def test_a_warm_start_imports_only_what_it_uses(tmp_path):
    onert_py.save(three_steps(), tmp_path / "model.tflite")
    Session(tmp_path / "model.tflite")
    script = "import sys, onert_py; onert_py.Session(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.tflite"], text=True).split()
    unused = {
        "onert_jit.compiler",
        "onert_py.scheduling.search",
        "concurrent.futures",
        "kernels_cl",
        "onert_cpu",
        "cupy",
        "pyopencl",
        "typer",
        "PIL",
    }
    assert "llvmlite" in modules and not unused & set(modules)
