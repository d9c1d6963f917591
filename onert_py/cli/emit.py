"""`onert-py emit`"""

from pathlib import Path
from typing import Annotated

import typer

from onert_py.backend.discovery import backend_id, plugins
from onert_py.cli import options
from onert_py.dry_run import dry_run
from onert_py.errors import ConfigError, OnertError, UnsupportedError
from onert_py.scheduling.settings import read_settings


def emit(
    model: options.ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the files.")],
    backends: Annotated[str, typer.Option(help="cuda or opencl.")] = "cuda",
    arch: Annotated[str | None, typer.Option(help="cuda: such as sm_90. opencl: local or register.")] = None,
    fp16: options.Fp16 = None,
    signature: options.Signature = None,
) -> None:
    """Write a model's GPU kernels as source files. No device is needed."""
    id = backend_id(backends, "--backends")
    emitter = plugins()[id].load()(read_settings(id, fp16=fp16).options).emitter(arch) if id in plugins() else None
    if emitter is None:
        raise ConfigError(f"backend {id} has no kernel sources to write; cuda and opencl have")
    found = dry_run(model, id, emitter.why_unsupported, fallback=False, signature=signature)
    if found.unseen:
        raise UnsupportedError(f"{found.unseen[0]} is driven by the host, and its kernels depend on a run's data")
    launches = [launch for partition in found.partitions for launch in emitter.emit(partition)]
    try:
        output.mkdir(parents=True, exist_ok=True)
        for name, text in {launch.file: launch.text for launch in launches}.items():
            (output / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise OnertError(f"cannot write to {output}: {error.strerror}") from error
    for launch in launches:
        print(f"{launch.file:<34}{launch.grid:>24}  operators {' '.join(str(k) for k in launch.operations if k >= 0)}")
    print(f"launches: {len(launches)}")
