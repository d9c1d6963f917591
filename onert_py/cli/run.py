"""`onert-py run`"""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from onert_py.atomic import replacing, write_text
from onert_py.cli import options
from onert_py.cli.files import Reader, made_up_inputs, normalization_of
from onert_py.cli.labels import Labels
from onert_py.cli.report import as_json, backends_of, ran_on
from onert_py.cli.results import print_record, records, save_arrays, values_of
from onert_py.errors import ConfigError
from onert_py.formats import read_source
from onert_py.rows import Rows
from onert_py.session import Session


def run(
    model: options.ModelPath,
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[INPUT]...", help="Images, sounds, .npy or .npz files, or a folder. Default: random."),
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="A class's name on each line. Default: the model's own.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .npz, .json or .jsonl file.")] = None,
    json: options.Json = False,
    mean: options.Mean = None,
    std: options.Std = None,
    sample_rate: Annotated[int | None, typer.Option(min=1, help="The rate to convert sounds to, in Hz.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="How many of a folder's files run at once.")] = None,
    float_io: Annotated[bool, typer.Option("--float-io", help="Floats in and out of a quantized model.")] = False,
    nchw: Annotated[bool, typer.Option("--nchw", help="Arrays of 4 dimensions have their channels first.")] = False,
    backends: options.Backends = None,
    threads: options.Threads = None,
    device: options.Device = None,
    fp16: options.Fp16 = None,
    signature: options.Signature = None,
) -> None:
    """Run a model on some inputs, or on each file of a folder, and show its outputs."""
    if output and output.suffix.lower() not in (".npz", ".json", ".jsonl"):
        raise ConfigError(f"--output must name a .npz, .json or .jsonl file, not {str(output)!r}")
    if output and output.exists() and any(path.exists() and path.samefile(output) for path in inputs or ()):
        raise ConfigError(f"--output would overwrite the input {str(output)!r}")
    normalization, loaded = normalization_of(mean, std), read_source(model)
    classes = Labels(loaded, labels, top)
    arguments: dict[str, Any] = {"backends": backends, "threads": threads, "device": device, "fp16": fp16}
    arguments |= {"signature": signature, "float_io": float_io, "nchw": nchw}
    if inputs and any(path.is_dir() for path in inputs):
        from onert_py.cli.folder import files_in, run_folder

        if output and output.suffix.lower() == ".json":
            raise ConfigError("a folder's results are JSON Lines: give --output a .jsonl or .npz file")
        skipped = [output, labels, model]
        paths = [file for path in inputs for file in (files_in(path, skipped) if path.is_dir() else [path])]
        rows = Rows(loaded, batch, **arguments)
        with rows.session:
            return run_folder(rows, Reader(rows.inputs, normalization, sample_rate), classes, paths, output)
    with Session(loaded, **arguments) as session:
        reader = Reader(session.inputs, normalization, sample_rate)
        steps = list(map(session.run, reader.steps(inputs) if inputs else [made_up_inputs(session.inputs)]))
        outputs = records(session.outputs, steps, classes)
        report = {"backends": backends_of(session), "random_inputs": not inputs, "outputs": outputs}
        heading = f"Ran{f' {len(steps)} times' * (len(steps) > 1)} on {ran_on(session)}"
    if labels and not any("classes" in record for record in outputs):
        logging.getLogger("onert_py").warning("no output has a score for each label in %r", str(labels))
    if output and output.suffix.lower() == ".npz":
        with replacing(output) as file:
            save_arrays(file, values_of(steps))
    elif output:
        write_text(output, as_json(report) + "\n")
    print(as_json(report) if json else heading + "; the inputs were random" * (not inputs))
    for record in () if json else outputs:
        print_record(record)
