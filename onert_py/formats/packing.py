"""Writes nnpackages."""

from __future__ import annotations

import json
import os
import shutil
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onert_py.atomic import replacing
from onert_py.errors import ConfigError, OnertError
from onert_py.formats import read_source
from onert_py.formats.package import MANIFEST, SETTINGS, is_setting
from onert_py.formats.schema import IDENTIFIERS
from onert_py.ir.graph import Graph

_CONFIG = "config.cfg"


def assemble(
    paths: Sequence[Path], connections: Sequence[tuple[str, str]], config: Mapping[str, str]
) -> dict[str, bytes]:
    """A package's files, by their paths in it. Without `connections`, each model's outputs feed the next model."""
    files, graphs, kinds = {}, [], []
    stems = Counter(path.stem.casefold() for path in paths)
    for number, path in enumerate(paths):
        loaded = read_source(path)
        if "" not in loaded.files:
            raise ConfigError(f"{str(path)!r} is a package already: give its model files")
        kinds += [kind for kind, identifier in IDENTIFIERS.items() if loaded.files[""][4:8] == identifier]
        stem = path.stem.replace("\\", "_") + (f".{number}" if stems[path.stem.casefold()] > 1 else "")
        files[f"{stem}.{kinds[-1]}"] = loaded.files[""]
        graphs.append(loaded.model.graphs[0])
    is_linked = len(paths) > 1 or bool(connections)
    minor = 3 if is_linked else 1 if config else 0
    manifest: dict[str, Any] = {"major-version": "1", "minor-version": str(minor), "patch-version": "0"}
    manifest |= {"models": list(files), "model-types": kinds}
    if is_linked:
        manifest |= _links(graphs, connections or _chain(graphs))
    if config:
        for key, value in config.items():
            if not is_setting(key) or not f"{key}{value}".isprintable() or "#" in value:
                raise ConfigError(f"a package cannot set {key!r} to {value!r}; it sets {', '.join(SETTINGS)}")
        manifest["configs"] = [_CONFIG]
        files[f"metadata/{_CONFIG}"] = "".join(f"{key}={value}\n" for key, value in config.items()).encode()
    return {MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n", **files}


def _chain(graphs: Sequence[Graph]) -> list[tuple[str, str]]:
    for number, (first, second) in enumerate(zip(graphs, graphs[1:])):  # noqa: RUF007
        if len(first.outputs) != len(second.inputs):
            counts = f"{len(first.outputs)} outputs, and the next takes {len(second.inputs)} inputs"
            raise ConfigError(f"model {number} has {counts}: say how they are connected, with --connect")
    return [(f"{k}:0:{io}", f"{k + 1}:0:{io}") for k, x in enumerate(graphs[:-1]) for io in range(len(x.outputs))]


def _links(graphs: Sequence[Graph], connections: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """What is left unconnected belongs to the package."""
    targets: dict[str, list[str]] = {}
    for source, target in connections:
        targets.setdefault(source, []).append(target)
    fed = {target for _, target in connections}
    inputs = [f"{number}:0:{io}" for number, graph in enumerate(graphs) for io in range(len(graph.inputs))]
    outputs = [f"{number}:0:{io}" for number, graph in enumerate(graphs) for io in range(len(graph.outputs))]
    return {
        "pkg-inputs": [end for end in inputs if end not in fed],
        "pkg-outputs": [end for end in outputs if end not in targets],
        "model-connect": [{"from": source, "to": ends} for source, ends in targets.items()],
    }


def write_package(files: Mapping[str, bytes], path: Path) -> None:
    """As a zip if the path ends in .zip, and else as a folder, which must be new or empty."""
    if path.suffix.lower() == ".zip":
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, data in files.items():
                entry = zipfile.ZipInfo(name)  # with no date, so that equal packages have equal bytes
                entry.external_attr = 0o100644 << 16
                archive.writestr(entry, data)
        return
    target = path.resolve()
    temporary = target.parent / f".onert-{os.urandom(8).hex()}"
    try:
        temporary.mkdir()
        for name, data in files.items():
            (temporary / name).parent.mkdir(parents=True, exist_ok=True)
            (temporary / name).write_bytes(data)
        temporary.rename(target)  # fails unless the place is free or an empty folder
    except OSError as error:
        raise OnertError(f"cannot write {str(path)!r}: {error.strerror}") from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
