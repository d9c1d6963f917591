"""`onert-py run` on a folder, in which each file holds the inputs of one row."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from onert_py.atomic import replacing
from onert_py.cli import printable
from onert_py.cli.files import Reader
from onert_py.cli.labels import Labels
from onert_py.cli.report import as_json, ran_on
from onert_py.cli.results import Steps, joined, records, save_arrays, values_of
from onert_py.errors import InputError, OnertError
from onert_py.rows import Rows

_FEWEST_READ_AT_ONCE = 32
_MOST_READERS = 8


def files_in(folder: Path, skipped: Sequence[Path | None]) -> list[Path]:
    """Those of its subfolders too, but none that is hidden."""
    found, own = [], {os.path.realpath(path) for path in skipped if path}
    unlisted: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unlisted.append):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    found += [Path(error.filename) for error in unlisted]  # reading them fails, which reports them
    paths = sorted(path for path in found if os.path.realpath(path) not in own)
    if not paths:
        raise InputError(f"there are no files in {str(folder)!r}")
    return paths


def run_folder(rows: Rows, reader: Reader, labels: Labels, paths: Sequence[Path], output: Path | None) -> None:
    """Writes JSON Lines, or a .npz file. A file that fails is reported, and the error comes after the rest are done."""
    wants_arrays = output is not None and output.suffix.lower() == ".npz"
    names: list[str] = []
    kept: list[list[Any]] = []
    console = Console(stderr=True)
    # Lines for the terminal would run through the bar.
    is_shown = console.is_terminal and (output is not None or not sys.stdout.isatty())
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    progress = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not is_shown)
    with replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file, progress:
        for path, result in progress.track(zip(paths, _results(rows, reader, paths)), len(paths), description=""):
            if isinstance(result, OnertError):
                print(printable(f"onert-py: {str(path)!r} is left out: {result}"), file=sys.stderr)
                line: dict[str, Any] = {"error": str(result)}
            elif wants_arrays:
                kept.append(values_of(result))
            else:
                line = {"outputs": records(rows.outputs, result, labels)}
            names += [] if isinstance(result, OnertError) else [str(path)]
            if not wants_arrays:
                file.write(as_json({"file": str(path), **line}).encode() + b"\n")
        if not names:
            raise InputError(f"none of the {len(paths)} files could be used")
        if wants_arrays:
            stacks = [joined(x) if all(isinstance(y, np.ndarray) for y in x) else list(x) for x in zip(*kept)]
            save_arrays(file, stacks, files=np.array(names))
        file.flush()
    print(f"Ran {len(names)} file{'s' * (len(names) > 1)} on {ran_on(rows.session)}", file=sys.stderr)
    if len(names) < len(paths):
        raise InputError(f"{len(paths) - len(names)} of {len(paths)} files could not be used; the rest are done")


def _results(rows: Rows, reader: Reader, paths: Sequence[Path]) -> Iterator[Steps | OnertError]:
    def read(path: Path) -> Steps | OnertError:
        try:
            if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):  # reading a pipe would hang
                raise InputError("it is not a regular file")
            return reader.steps([path])
        except OnertError as error:
            return error

    size = rows.batch * -(-_FEWEST_READ_AT_ONCE // rows.batch)
    # Decoding a photo often takes longer than the model does, and lets other threads run.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS)) as pool:
        for start in range(0, len(paths), size):
            yield from _run_group(rows, list(pool.map(read, paths[start : start + size])))


def _run_group(rows: Rows, items: list[Steps | OnertError]) -> Iterator[Steps | OnertError]:
    shapes = [info.shape for info in rows.inputs]
    plain = {k: x[0] for k, x in enumerate(items) if isinstance(x, list) and len(x) == 1}
    plain = {k: arrays for k, arrays in plain.items() if [array.shape for array in arrays] == shapes}
    done: dict[int, Steps] = {}
    if rows.batch > 1 and plain:
        parts = rows.run(list(map(np.stack, zip(*plain.values()))))
        with contextlib.suppress(InputError):  # the rest then run one by one, which tells the bad one
            for k, results in zip(plain, itertools.chain.from_iterable(zip(*part) for part in parts)):
                done[k] = [list(results)]
    for k, item in enumerate(items):
        try:
            yield item if isinstance(item, OnertError) else done.get(k) or rows.run_steps(item)
        except InputError as error:
            yield error
