"""Model files: .tflite and .circle."""

from __future__ import annotations

import os
from pathlib import Path

from onert_py.errors import ConfigError, ModelError, OnertError
from onert_py.formats import reader
from onert_py.formats.schema import IDENTIFIERS
from onert_py.ir.graph import Model

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def read_source(source: Source) -> tuple[Model, bytes]:
    """The model, and the bytes that it was read from."""
    if isinstance(source, bytes | bytearray | memoryview):
        origin, data = "the model's bytes", bytes(source)
    elif isinstance(source, str | os.PathLike):
        origin = repr(os.fspath(source))
        try:
            data = Path(source).read_bytes()
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {origin}: {getattr(error, 'strerror', error)}") from error
    else:
        raise ModelError(f"a model is given as a path or as bytes, not as {type(source).__name__}")
    try:
        return reader.read(data), data
    except OnertError as error:
        raise type(error)(f"cannot load {origin}: {error}") from error


def load(source: Source) -> Model:
    """Reads a .tflite or .circle model from a path or from bytes."""
    return read_source(source)[0]


def serialize(model: Model, format: str = "tflite") -> bytes:
    if format not in IDENTIFIERS:
        raise ConfigError(f"a model is saved as .tflite or .circle, not as {'.' + format!r}")
    from onert_py.formats import writer  # slow to import

    return writer.write(model, format)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Writes a model in the format that the path's suffix names."""
    data = serialize(model, Path(path).suffix.lower().removeprefix("."))
    try:
        Path(path).write_bytes(data)
    except OSError as error:
        raise OnertError(f"cannot write {os.fspath(path)!r}: {error.strerror}") from error
