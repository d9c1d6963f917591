"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite or .circle file, or an nnpackage.")]
Backends = Annotated[str | None, typer.Option(help="Backends in order of preference, such as cuda,jit.")]
Threads = Annotated[int | None, typer.Option(help="CPU threads.")]
Device = Annotated[str | None, typer.Option(help="A GPU's index, or part of its name.")]
Fp16 = Annotated[bool | None, typer.Option("--fp16", help="Let a GPU store float tensors as float16.")]
Signature = Annotated[str | None, typer.Option(help="The entry point to run.")]
InputPaths = Annotated[
    list[Path] | None, typer.Argument(metavar="[INPUT]...", help="Images, sounds, .npy or .npz files. Default: random.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Mean = Annotated[str | None, typer.Option(help="Subtracted from an image's pixels: a number, or one per channel.")]
Std = Annotated[str | None, typer.Option(help="What the pixels are then divided by.")]
