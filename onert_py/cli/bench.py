"""`onert-py bench`"""

import statistics
import time
from typing import Annotated

import typer

from onert_py.cli import options
from onert_py.cli.files import Reader
from onert_py.cli.report import backends_of, duration, print_json, ran_on, time_runs
from onert_py.session import Session


def bench(
    model: options.ModelPath,
    inputs: options.InputPaths = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to run.")] = 2.0,
    runs: Annotated[int | None, typer.Option(min=1, help="A number of runs, in place of --seconds.")] = None,
    json: options.Json = False,
    backends: options.Backends = None,
    threads: options.Threads = None,
    device: options.Device = None,
    fp16: options.Fp16 = None,
    signature: options.Signature = None,
) -> None:
    """Time a model, from the Python call to NumPy results."""
    start = time.perf_counter()
    with Session(model, backends=backends, threads=threads, device=device, fp16=fp16, signature=signature) as session:
        prepare = time.perf_counter() - start
        arrays = Reader(session.inputs).first(inputs)
        [first] = time_runs(lambda: session.run(arrays), 0)
        times = time_runs(lambda: session.run(arrays), seconds, runs)
        heading, report = f"Ran {len(times)} times on {ran_on(session)}", {"backends": backends_of(session)}
    figures = {"prepare": prepare, "first_run": first, "fastest": times[0], "median": statistics.median(times)}
    figures |= {"p90": times[len(times) * 9 // 10], "slowest": times[-1]}
    if json:
        return print_json({**report, "runs": len(times), "seconds": figures})
    print(heading)
    for name, value in figures.items():
        print(f"{name.replace('_', ' ').replace('p90', '90% within'):<12}{duration(value):>10}")
