"""The disk cache."""

import os
import subprocess
import sys

import numpy as np
import pytest

import onert_py
from onert_py import Session, cache
from small_models import three_steps, traced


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
    Session(tmp_path / "model.tflite", backends="jit")
    script = "import sys, onert_py; onert_py.Session(sys.argv[1], backends='jit'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.tflite"], text=True).split()
    assert "llvmlite" in modules and not {"onert_jit.compiler", "cupy", "pyopencl", "typer", "PIL"} & set(modules)
