"""`onert-py pack`"""

from pathlib import Path
from typing import Annotated

import typer

from onert_py.cli import options
from onert_py.cli.files import Reader, normalization_of
from onert_py.errors import ConfigError
from onert_py.formats import hdf5, package
from onert_py.formats.packing import assemble, write_package
from onert_py.scheduling.settings import read_settings
from onert_py.session import Session


def pack(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help=".tflite or .circle files.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder, or a .zip file.")],
    connect: Annotated[
        list[str] | None,
        typer.Option(metavar="FROM=TO", help="Such as 0:0:0=1:0:0. Default: each model feeds the next."),
    ] = None,
    config: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Such as NUM_THREADS=2.")] = None,
    test: Annotated[bool, typer.Option("--test", help="Add random inputs and what cpu makes of them.")] = False,
    test_input: Annotated[list[Path] | None, typer.Option(help="As --test, with this file for an input.")] = None,
    mean: options.Mean = None,
    std: options.Std = None,
) -> None:
    """Make an nnpackage of one model, or of several that feed each other."""
    files = assemble(models, _pairs(connect, "--connect"), dict(_pairs(config, "--config")))
    loaded = package.read_package(package.Copies(files))
    read_settings(config=loaded.config)
    if test or test_input:
        with Session(loaded, backends="cpu", op_backends={"ALLOPS": "cpu"}) as session:
            inputs = Reader(session.inputs, normalization_of(mean, std)).first(test_input)
            files[package.TEST_INPUTS] = hdf5.write(inputs, [info.name for info in session.inputs])
            files[package.TEST_OUTPUTS] = hdf5.write(session.run(inputs), [info.name for info in session.outputs])
    write_package(files, output)
    print(f"Wrote {str(output)!r}: {', '.join(map(repr, files))}")


def _pairs(texts: list[str] | None, option: str) -> list[tuple[str, str]]:
    for text in texts or ():
        if "=" not in text:
            raise ConfigError(f"{option} takes two values with = between them, not {text!r}")
    return [(left.strip(), right.strip()) for left, right in (text.split("=", 1) for text in texts or ())]
