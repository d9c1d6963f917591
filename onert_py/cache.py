"""The disk cache of compiled code. It is disposable: whatever is wrong with it costs only a recompile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

Result = TypeVar("Result")
LARGEST_CACHE = 4 << 30  # bytes; the least recently used entries go first
_SUFFIX = ".onertcache"
_until_trim = 0  # bytes that this process may write before it looks at the whole folder again
_log = logging.getLogger("onert_py")


def folder() -> Path:
    return Path(os.environ.get("ONERT_CACHE_DIR") or platformdirs.user_cache_dir("onert-py"))


@functools.cache
def source_digest(*packages: str) -> str:
    """Changes with any source file of these imported packages, so that no edit or upgrade meets stale code."""
    digest = hashlib.sha256()
    for package in packages:
        for path in sorted(Path(sys.modules[package].__path__[0]).rglob("*")):
            if path.suffix in (".py", ".cl", ".cu"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


def cached(key: tuple, make: Callable[[], Result]) -> Result:
    """The stored result for `key`, else `make()`, which is then stored.

    The key's repr must hold all that affects the result; the runtime's own source is added to it here.
    """
    result = lookup(key)
    if result is None:
        result = make()
        store(key, result)
    return result


def lookup(key: tuple) -> Any:
    """What is stored under `key`, or None."""
    try:
        return _read(_path(key))
    except Exception as error:  # unpickling can raise anything, as after an upgrade of NumPy
        _log.debug("cache miss: %s", error)
        return None


def store(key: tuple, result: object) -> None:
    try:
        _write(_path(key), result)
    except OSError as error:
        _log.debug("cannot write to the cache: %s", error)


def _path(key: tuple) -> Path:
    name = hashlib.sha256(repr((key, sys.version_info[:2], source_digest("onert_py"))).encode()).hexdigest()
    return folder() / (name + _SUFFIX)


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        # An entry is code, so one that somebody else could have written must not run.
        status = os.fstat(file.fileno())
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError("it is not private to this user")
        checksum = int.from_bytes(file.read(4), "little")
        if checksum != _checksum(path, file):
            raise ValueError("it is damaged")
        file.seek(4)
        result = pickle.load(file)
    with contextlib.suppress(OSError):
        os.utime(path)
    return result


def _checksum(path: Path, file: Any) -> int:
    """Of the entry's name and the rest of the file, read in pieces so that large weights are not held twice."""
    checksum = zlib.crc32(path.name.encode())
    while piece := file.read(1 << 20):
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _write(path: Path, result: object) -> None:
    global _until_trim
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with os.fdopen(handle, "w+b") as file:
            file.seek(4)
            pickle.dump(result, file, protocol=5)
            file.seek(4)
            checksum, size = _checksum(path, file), file.tell()
            file.seek(0)
            file.write(checksum.to_bytes(4, "little"))
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    _until_trim = min(_until_trim, LARGEST_CACHE // 100) - size
    if _until_trim < 0:
        _until_trim = LARGEST_CACHE // 100
        _trim(path.parent)


def _trim(directory: Path) -> None:
    entries = []
    for entry in os.scandir(directory):
        with contextlib.suppress(FileNotFoundError):  # another process has just removed it
            if entry.name.endswith(_SUFFIX):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for _, size, name in sorted(entries, reverse=True):
        if total + size > LARGEST_CACHE:
            Path(name).unlink(missing_ok=True)
        else:
            total += size
