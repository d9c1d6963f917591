"""Reads nnpackages: a folder or zip with model files and `metadata/MANIFEST`."""

from __future__ import annotations

import io
import json
import logging
import os
import posixpath
import zipfile
import zlib
from pathlib import Path
from typing import Any

from onert_py.errors import ModelError, OnertError, UnsupportedError
from onert_py.formats import Loaded, reader
from onert_py.formats.linking import link
from onert_py.formats.schema import IDENTIFIERS
from onert_py.formats.text import decode
from onert_py.ir.graph import Model

MANIFEST = "metadata/MANIFEST"
TEST_INPUTS, TEST_OUTPUTS = "metadata/tc/input.h5", "metadata/tc/expected.h5"
LARGEST_TEXT = 1 << 20  # bytes, of a MANIFEST or config file
LARGEST_PACKAGE = 16 << 30  # bytes that are read from one, in all
MOST_MODELS = 256
# A zip may unpack to this many times its size, or to this many bytes. Weights hardly compress.
MOST_EXPANSION, ALWAYS_UNPACKED = 100, 256 << 20
# A package chooses how it runs, but never which files are written.
SETTINGS = ("BACKENDS", "EXECUTOR", "NUM_THREADS", "FP16_ENABLE", "USE_SCHEDULER", "CPU_MEMORY_PLANNER")
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)
_log = logging.getLogger("onert_py")


class Files:
    """The files of a package. Nothing outside it is read, and nothing is unpacked to disk."""

    def __init__(self, budget: int = LARGEST_PACKAGE) -> None:
        self.budget = budget
        self.seen: dict[str, bytes] = {}

    def size(self, name: str) -> int | None:
        """None if there is no such file."""
        raise NotImplementedError

    def _read(self, name: str, size: int) -> bytes:
        raise NotImplementedError

    def read(self, name: str, limit: int = LARGEST_PACKAGE) -> bytes:
        path = posixpath.normpath(name.replace("\\", "/"))
        if path.startswith("/") or path.split("/")[0] == "..":
            raise ModelError(f"{name!r} lies outside the package")
        try:
            if path in self.seen:
                return self.seen[path]
            size, limit = self.size(path), min(limit, self.budget)
            if size is None:
                raise ModelError(f"the package has no file {name!r}")
            if size > limit:
                raise ModelError(f"{name!r} has {size} bytes, past the limit of {limit}")
            self.budget -= size
            return self.seen.setdefault(path, self._read(path, size))
        except OnertError:
            raise
        except (OSError, *_ZIP_DAMAGE) as error:
            raise ModelError(f"cannot read {name!r}: {getattr(error, 'strerror', None) or error}") from error


class Copies(Files):
    def __init__(self, contents: dict[str, bytes]) -> None:
        super().__init__()
        self.seen = dict(contents)

    def size(self, name: str) -> None:
        return None


class Folder(Files):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root = root.resolve()

    def size(self, name: str) -> int | None:
        path = Path(os.path.realpath(self.root / name))
        if not path.is_relative_to(self.root):
            raise ModelError(f"{name!r} is a link that leads outside the package")
        return path.stat().st_size if os.path.isfile(path) else None

    def _read(self, name: str, size: int) -> bytes:
        return (self.root / name).read_bytes()


class Zip(Files):
    def __init__(self, data: bytes) -> None:
        try:
            self.archive = zipfile.ZipFile(io.BytesIO(data))
        except _ZIP_DAMAGE as error:
            raise ModelError(f"the zip is truncated or damaged ({error})") from error
        super().__init__(min(LARGEST_PACKAGE, max(ALWAYS_UNPACKED, MOST_EXPANSION * len(data))))
        self.entries = {posixpath.normpath(x.filename.replace("\\", "/")): x for x in self.archive.infolist()}
        # People zip either the package's folder or its contents.
        roots = [name.removesuffix(MANIFEST) for name in self.entries if f"/{name}".endswith(f"/{MANIFEST}")]
        if len(roots) > 1 and "" not in roots:
            raise ModelError(f"the zip holds several packages, such as {roots[0]!r} and {roots[1]!r}")
        self.root = min(roots, default="")

    def size(self, name: str) -> int | None:
        entry = self.entries.get(self.root + name)
        return None if entry is None or entry.is_dir() else entry.file_size

    def _read(self, name: str, size: int) -> bytes:
        entry = self.entries[self.root + name]
        # Only these two are unpacked no further than asked, whatever the data holds.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnsupportedError(f"{name!r} is neither stored nor deflated: zip the package with default settings")
        with self.archive.open(entry) as file:
            return file.read(size)


def read_package(files: Files) -> Loaded:
    text = files.read(MANIFEST, LARGEST_TEXT)
    try:
        manifest = json.loads(decode(text))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{MANIFEST} is not valid JSON: {error}") from error
    if not isinstance(manifest, dict):
        raise ModelError(f"{MANIFEST} must hold a JSON object")
    names, configs = _strings(manifest, "models"), _strings(manifest, "configs")
    if not 1 <= len(names) <= MOST_MODELS:
        raise ModelError(f'{MANIFEST} must list 1 to {MOST_MODELS} files under "models", not {len(names)}')
    is_linked = any(manifest.get(key) for key in ("pkg-inputs", "pkg-outputs", "model-connect"))
    names = names if is_linked else names[:1]
    for name, kind in zip(names, _strings(manifest, "model-types")):
        if kind.strip().lower() not in IDENTIFIERS:
            raise UnsupportedError(f"{name!r} is of type {kind!r}; only tflite and circle models run here")
    contents = [files.read(name) for name in names]
    models = list(map(_model, names, contents))
    if is_linked:
        ends = _strings(manifest, "pkg-inputs"), _strings(manifest, "pkg-outputs")
        models = [link(models, *ends, _connections(manifest))]
    config = read_config(files.read(f"metadata/{configs[0]}", LARGEST_TEXT)) if configs and configs[0] else {}
    return Loaded(models[0], dict(files.seen), config)


def _model(name: str, data: bytes) -> Model:
    try:
        return reader.read(data)
    except OnertError as error:
        raise type(error)(f"{name!r}: {error}") from error


def _strings(owner: dict[str, Any], key: str) -> list[str]:
    value = owner.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ModelError(f'"{key}" in {MANIFEST} must be a list of strings')
    return value


def _connections(manifest: dict[str, Any]) -> list[tuple[str, str]]:
    entries = manifest.get("model-connect") or []
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get("from"), str) for entry in entries
    ):
        raise ModelError(f'"model-connect" in {MANIFEST} must be a list such as [{{"from": "0:0:0", "to": ["1:0:0"]}}]')
    return [(entry["from"], target) for entry in entries for target in _strings(entry, "to")]


def is_setting(key: str) -> bool:
    return key in SETTINGS or key.startswith("OP_BACKEND_")


def read_config(data: bytes) -> dict[str, str]:
    config = {}
    for number, line in enumerate(decode(data).splitlines(), 1):
        key, equals, value = (part.strip() for part in line.partition("#")[0].partition("="))
        if key and not equals:
            raise ModelError(f"line {number} of the config file is not of the form KEY=VALUE: {key[:80]!r}")
        key = key if key.startswith("OP_BACKEND_") else key.upper()  # only the names of operators have small letters
        if is_setting(key):
            config[key] = value.strip("\"'").strip()
        elif key:
            _log.warning("ignoring %r in the package's config file", key[:80])
    return config
