"""`onert-py run`"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from onert_py.cli import options, printable
from onert_py.cli.files import class_names, made_up_inputs, read_inputs, read_lines
from onert_py.cli.report import ran_on
from onert_py.errors import ConfigError, OnertError
from onert_py.execution.inputs import TensorInfo
from onert_py.session import Session


def run(
    model: options.ModelPath,
    inputs: options.InputPaths = None,
    labels: Annotated[Path | None, typer.Option(help="A class's name on each line: shows the best classes.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5,
    output: Annotated[Path | None, typer.Option(help="A .npz file to save the outputs in.")] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    backends: options.Backends = None,
    threads: options.Threads = None,
    device: options.Device = None,
    fp16: options.Fp16 = None,
    signature: options.Signature = None,
) -> None:
    """Run a model once and show its outputs."""
    lines = read_lines(labels) if labels else []
    if output and output.suffix.lower() != ".npz":
        raise ConfigError(f"--output must name a .npz file, not {str(output)!r}")
    with Session(model, backends=backends, threads=threads, device=device, fp16=fp16, signature=signature) as session:
        results = session.run(
            read_inputs(inputs, session.inputs, mean, std) if inputs else made_up_inputs(session.inputs)
        )
        print(f"Ran on {ran_on(session)}{'' if inputs else '; the inputs were random'}")
    for info, result in zip(session.outputs, results):
        print(f"{info.name!r} {result.dtype}{list(result.shape)}")
        is_scores = result.dtype.kind in "fiu" and result.size > 1 and result.size == max(result.shape)
        if is_scores and 0 < len(names := class_names(lines, result.size)) <= result.size:
            _print_classes(result.ravel(), info, names, top)
        else:
            print(np.array2string(result, threshold=200, precision=5, max_line_width=120))
    if output:
        _save(output, results)


def _print_classes(result: np.ndarray, info: TensorInfo, names: dict[int, str], top: int) -> None:
    scores = (result.astype(np.float64) - info.zero_point) * (info.scale or 1)
    for number in np.argsort(-scores, kind="stable")[:top].tolist():
        print(f"{scores[number]:10.4f}  {printable(names.get(number) or f'class {number}')}")


def _save(path: Path, results: list[np.ndarray]) -> None:
    try:
        with path.open("wb") as file:
            np.savez(file, *(x.astype(bytes) if x.dtype.hasobject else x for x in results))
    except OSError as error:
        raise OnertError(f"cannot write {str(path)!r}: {error.strerror}") from error
