"""Writes files so that a failure never damages what was there."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from onert_py.errors import OnertError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` once the block has ended without an error."""
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode and not stat.S_ISREG(mode):  # a pipe or a terminal cannot be replaced
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        temporary = target.with_name(f".onert-{os.urandom(8).hex()}")
        try:
            with temporary.open("x+b") as file:
                if mode:
                    temporary.chmod(stat.S_IMODE(mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OnertError(f"cannot write {os.fspath(path)!r}: {error.strerror or error}") from error
