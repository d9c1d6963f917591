"""Model files: .tflite and .circle, alone or in an nnpackage."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from onert_py.atomic import replacing
from onert_py.errors import ConfigError, ModelError, OnertError
from onert_py.formats import reader
from onert_py.formats.schema import IDENTIFIERS
from onert_py.ir.graph import Model
from onert_py.ir.validation import validate


@dataclass(frozen=True, eq=False)
class Loaded:
    """A model with the files that it was read from, as which it is pickled."""

    model: Model
    files: dict[str, bytes] = field(default_factory=dict)  # by their paths in a package; a lone file's is ""
    config: dict[str, str] = field(default_factory=dict)  # a package's settings

    def __reduce__(self) -> tuple:
        return (_from_files, (self.files,)) if self.files else (Loaded, (self.model, {}, self.config))


Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Loaded


def _from_files(files: dict[str, bytes]) -> Loaded:
    if "" in files and (files[""][:2] != b"PK" or files[""][4:8] in IDENTIFIERS.values()):
        return Loaded(reader.read(files[""]), files)
    from onert_py.formats import package  # zipfile is slow to import

    return package.read_package(package.Zip(files[""]) if "" in files else package.Copies(files))


def read_source(source: Model | Source) -> Loaded:
    if isinstance(source, Loaded):
        return source
    if isinstance(source, Model):
        validate(source)
        return Loaded(source)
    if not isinstance(source, bytes | bytearray | memoryview | str | os.PathLike):
        raise ModelError(f"a model is given as a path or as bytes, not as {type(source).__name__}")
    origin = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the model's bytes"
    try:
        if not isinstance(source, str | os.PathLike):
            return _from_files({"": bytes(source)})
        if not os.path.isdir(source):
            return _from_files({"": Path(source).read_bytes()})
        from onert_py.formats import package

        return package.read_package(package.Folder(Path(source)))
    except OnertError as error:
        raise type(error)(f"cannot load {origin}: {error}") from error
    except MemoryError:
        raise OnertError(f"cannot load {origin}: out of memory") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {origin}: {getattr(error, 'strerror', error)}") from error


def load(source: Source) -> Model:
    """Reads a .tflite or .circle model, or an nnpackage, from a path or from bytes."""
    return read_source(source).model


def serialize(model: Model, format: str = "tflite") -> bytes:
    if format not in IDENTIFIERS:
        raise ConfigError(f"a model is saved as .tflite or .circle, not as {'.' + format!r}")
    from onert_py.formats import writer  # slow to import

    return writer.write(model, format)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Writes a model in the format that the path's suffix names."""
    data = serialize(model, Path(path).suffix.lower().removeprefix("."))
    with replacing(path) as file:
        file.write(data)
