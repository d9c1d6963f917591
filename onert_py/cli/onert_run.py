"""The `onert_run` command: onert's benchmark driver, with its flags and its output."""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import math
import os
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from onert_py.atomic import replacing, write_text
from onert_py.cli import printable, reporting_errors
from onert_py.cli.files import made_up_inputs, read_bytes
from onert_py.cli.phases import Phases
from onert_py.cli.report import ran_on
from onert_py.errors import ConfigError, InputError, UnsupportedError
from onert_py.execution.inputs import TensorInfo, as_array, declared_ends
from onert_py.formats import hdf5, read_source
from onert_py.passes.edges import Edges
from onert_py.session import Session

_ABSENT = (("--quantize", "-q"), ("--qpath",), ("--minmax_runs",), ("--codegen", "-c"), ("--cpath",))
_SWITCH_VALUES = {
    "1": True,
    "true": True,
    "on": True,
    "yes": True,
    "0": False,
    "false": False,
    "off": False,
    "no": False,
}
_SWITCHES = ("--mem_poll", "-m", "--gpumem_poll", "-g", "--write_report", "-p")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see onert_run --help")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser("onert_run", description="Runs and times a model. BACKENDS and the other variables choose how.")
    add, shapes = parser.add_argument, "such as '[0, [1, 2], 2, []]' (an index, its shape, ...)"
    add("path", nargs="?", help="a model file or an nnpackage")
    add("--nnpackage", "--modelfile", metavar="PATH", help="the same as path")
    add("--version", action="version", version=f"onert_run (onert-py {importlib.metadata.version('onert-py')})")
    add("--num_runs", "-r", type=int, default=1, metavar="N", help="timed runs (1)")
    add("--warmup_runs", "-w", type=int, default=0, metavar="N", help="runs before those (0)")
    add("--run_delay", "-t", "--t", type=int, default=-1, metavar="US", help="a pause after each run")
    add("--load", "-l", type=Path, metavar="H5", help="the inputs (default: random)")
    add("--dump", "-d", type=Path, metavar="H5", help="where to write the outputs")
    add("--load:raw", dest="load_raw", metavar="P", help="read the inputs from P.0, P.1, ...")
    add("--dump:raw", dest="dump_raw", metavar="P", help="write the outputs to P.0, P.1, ...")
    add("--dump_input:raw", dest="dump_input_raw", metavar="P", help="write the inputs to P.0, P.1, ...")
    add("--shape_prepare", metavar="SHAPES", help=f"input shapes to prepare for, {shapes}, or h5 for those of --load")
    add("--shape_run", metavar="SHAPES", help="input shapes to run with; h5 is the default with --load")
    add("--output_sizes", metavar="SIZES", help="the most bytes that outputs may have, such as '[0, 40, 2, 80]'")
    add("--output_shape", metavar="SHAPES", help="shapes to dump the outputs under")
    add("--force_float", action="store_true", help="floats in and out of a quantized model")
    add("--fixed_input", action="store_true", help="one random input for all runs")
    add("--signature", help="the entry point")
    add("--mem_poll", "-m", action="store_true", help="report memory after each phase")
    add("--gpumem_poll", "-g", action="store_true", help="accepted; GPU memory is not measured")
    add("--write_report", "-p", action="store_true", help="write onert_run-MODEL-BACKEND.csv")
    add("--verbose_level", "-v", type=int, default=0, choices=range(3), help="1: each run's time; 2: the backends too")
    for names in _ABSENT:
        add(*names, dest="absent", help=argparse.SUPPRESS)
    words: list[str] = []
    for word in arguments:  # in onert 1.4 these switches took a value
        if words and words[-1] in _SWITCHES and word.lower() in _SWITCH_VALUES:
            del words[len(words) - (not _SWITCH_VALUES[word.lower()]) :]
        else:
            words.append(word)
    options = parser.parse_args(words)
    if options.absent is not None:
        raise UnsupportedError("onert-py does not quantize models or compile them for an NPU")
    if bool(options.path) == bool(options.nnpackage):
        parser.error("give one model file or package")
    if options.num_runs < 1 or options.warmup_runs < 0:
        parser.error("--num_runs must be at least 1, and --warmup_runs at least 0")
    if options.load and options.load_raw:
        parser.error("give --load or --load:raw, not both")
    return options


def _by_index(text: str | None, flag: str, count: int, kind: type) -> dict[int, Any]:
    """From '[index, value, index, value, ...]', where each value is a `kind` of sizes."""
    try:
        items = json.loads(text or "[]")
        pairs = dict(zip(items[::2], items[1::2], strict=True))
        sizes = [size for value in pairs.values() for size in (value if kind is list else [value])]
        is_valid = all(type(index) is int and 0 <= index < count for index in pairs)
        if is_valid and all(type(x) is kind for x in pairs.values()) and all(type(x) is int and x >= 0 for x in sizes):
            return pairs
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    example = "[0, [1, 2], 1, []]" if kind is list else "[0, 40, 1, 80]"
    raise ConfigError(f"{flag} must be of the form '{example}', with indices below {count}, not {text!r}")


def _reshaped(
    infos: list[TensorInfo], text: str | None, flag: str, stored: list[np.ndarray] | None
) -> list[TensorInfo]:
    if text and text.lower() == "h5":
        if stored is None:
            raise ConfigError(f"{flag} h5 needs --load")
        shapes = {index: array.shape for index, array in enumerate(stored)}
    else:
        shapes = _by_index(text, flag, len(infos), list)
    return [replace(info, shape=tuple(shapes.get(index, info.shape))) for index, info in enumerate(infos)]


def _shaped(array: np.ndarray, shape: Sequence[int], what: str) -> np.ndarray:
    if array.size != math.prod(shape):
        raise InputError(f"{what} has {array.size} values, which do not make the shape {list(shape)}")
    return array.reshape(shape)


def _read_raw(path: str, info: TensorInfo) -> np.ndarray:
    data, size = read_bytes(Path(path)), math.prod(info.shape) * info.dtype.itemsize
    if info.dtype.hasobject or len(data) != size:
        raise InputError(f"{path!r} has {len(data)} bytes, but input {info} in shape {list(info.shape)} takes {size}")
    return np.frombuffer(data, np.uint8 if info.dtype == bool else info.dtype).astype(info.dtype).reshape(info.shape)


def _write_raw(prefix: str | None, arrays: Sequence[np.ndarray]) -> None:
    if prefix and any(array.dtype.hasobject for array in arrays):
        raise UnsupportedError("strings cannot be written to raw files: use --dump")
    for index, array in enumerate(arrays if prefix else ()):
        with replacing(f"{prefix}.{index}") as file:
            file.write(array.tobytes())


def _run(options: argparse.Namespace) -> None:
    path, phases = options.path or options.nnpackage, Phases(options.mem_poll)
    with phases.timing("MODEL_LOAD"):
        loaded = read_source(path)
    print(f"{'Model' if '' in loaded.files else 'Package'} Filename {printable(path)}")
    infos, output_infos = declared_ends(loaded.model, options.signature, Edges(options.force_float))
    limits = _by_index(options.output_sizes, "--output_sizes", len(output_infos), int)
    dump_shapes = _by_index(options.output_shape, "--output_shape", len(output_infos), list)
    given = options.load and hdf5.read(read_bytes(options.load), str(options.load), [info.dtype for info in infos])
    prepared = _reshaped(infos, options.shape_prepare, "--shape_prepare", given)
    follows_file = given is not None and not options.shape_prepare
    infos = _reshaped(prepared, options.shape_run or "h5" * follows_file, "--shape_run", given)
    if given is not None:
        given = [_shaped(as_array(x, info), info.shape, f"the data of input {info}") for x, info in zip(given, infos)]
    elif options.load_raw:
        given = [_read_raw(f"{options.load_raw}.{index}", info) for index, info in enumerate(infos)]
    elif options.fixed_input:
        given = made_up_inputs(infos)

    with phases.timing("PREPARE"):
        # Shapes for the run are known by now, and compiling for them belongs to no timed run.
        shapes, arguments = [info.shape for info in infos], {"signature": options.signature, "check_shapes": False}
        session = Session(loaded, float_io=options.force_float, input_shapes=shapes, **arguments)
    counts = {"WARMUP": max(options.warmup_runs, options.mem_poll), "EXECUTE": options.num_runs}
    with session:
        for phase, number in ((phase, number) for phase, count in counts.items() for number in range(count)):
            inputs = made_up_inputs(infos, number) if given is None else given
            with phases.timing(phase):
                outputs = session.run(inputs)
            if options.verbose_level:
                print(
                    f"... {'run' if phase == 'EXECUTE' else 'warmup'} {number + 1} takes {phases.ms[phase][-1]:.3f} ms"
                )
            if options.run_delay > 0:
                time.sleep(options.run_delay / 1e6)
        backend = os.environ.get("BACKENDS") or ";".join(session.devices) or "cpu"
        if options.verbose_level > 1:
            print(f"Ran on {ran_on(session)}")

    for index, limit in limits.items():
        if outputs[index].nbytes > limit:
            raise InputError(f"output {index} has {outputs[index].nbytes} bytes, but --output_sizes gives it {limit}")
    outputs = [_shaped(x, dump_shapes.get(k, x.shape), f"output {k}") for k, x in enumerate(outputs)]
    if options.dump:
        with replacing(options.dump) as file:
            file.write(hdf5.write(outputs, [info.name for info in output_infos]))
    _write_raw(options.dump_raw, outputs)
    _write_raw(options.dump_input_raw, inputs)
    print(phases.text())
    if options.gpumem_poll:
        print("onert_run: GPU memory is not measured", file=sys.stderr)
    if options.write_report:
        model = Path(os.path.abspath(path)).name
        write_text(re.sub(r"[/\\]", "_", f"onert_run-{model}-{backend}.csv"), phases.table(model, backend))


def main(arguments: Sequence[str] | None = None) -> None:
    with reporting_errors("onert_run"):
        _run(_parse(sys.argv[1:] if arguments is None else arguments))
