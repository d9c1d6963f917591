"""The `onert-py` command. Each subcommand is the function of that name in the module of that name."""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence

import typer

from onert_py.errors import OnertError

COMMANDS = [
    "run",
    "bench",
    "inspect",
    "profile",
    "compare",
    "devices",
    "demo",
    "pack",
    "test",
    "selftest",
    "tune",
    "emit",
]


def _about() -> None:
    """Runs .tflite and .circle models on CUDA, OpenCL and the CPU."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Ends in SystemExit."""
    arguments = sys.argv[1:] if arguments is None else arguments
    app = typer.Typer(callback=_about, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    # Only the command that runs is imported.
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"{__name__}.{name}"), name))
    with reporting_errors("onert-py"):
        app(arguments, prog_name="onert-py")


@contextlib.contextmanager
def reporting_errors(program: str) -> Iterator[None]:
    """Warnings are printed as they are, and an error ends the program with one message."""
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OnertError as error:
        sys.exit(f"{program}: {printable(str(error))}")


def printable(text: str) -> str:
    """Text from a model or a file, with its control characters spelled out so that a terminal does not obey them."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
