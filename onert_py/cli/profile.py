"""`onert-py profile`"""

import heapq
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from onert_py.atomic import write_text
from onert_py.backend.contract import Speed
from onert_py.cli import options, printable
from onert_py.cli.files import Reader
from onert_py.cli.profile_page import page
from onert_py.cli.report import duration, print_json, time_runs
from onert_py.execution.measuring import sampled
from onert_py.execution.runtime import Runtime
from onert_py.execution.tracing import Activity, Event, Trace
from onert_py.formats import read_source
from onert_py.scheduling.settings import read_settings
from onert_py.session import EntryPoint

_SECONDS = 0.3  # for timing each placement


def profile(
    model: options.ModelPath,
    inputs: options.InputPaths = None,
    html: Annotated[Path | None, typer.Option(help="A page to write: the graph, a timeline and the kernels.")] = None,
    exec_time: Annotated[Path | None, typer.Option(help="An exec_time.json, as onert has it, to add to.")] = None,
    top: Annotated[int, typer.Option(min=0, help="How many kernels to show.")] = 10,
    backends: options.Backends = None,
    threads: options.Threads = None,
    device: options.Device = None,
    fp16: options.Fp16 = None,
    signature: options.Signature = None,
    json: options.Json = False,
) -> None:
    """Measure each operator on each backend, for later sessions to place by, and show the slowest kernels."""
    loaded, trace = read_source(model), Trace()
    settings = read_settings(backends, threads=threads, fp16=fp16, device=device, config=loaded.config)

    def prepared(**changes: Any) -> EntryPoint:
        return EntryPoint(Runtime(loaded, replace(settings, **changes), None, None), signature)

    def median(entry: EntryPoint) -> float:
        entry.run(arrays)
        return statistics.median(time_runs(lambda: entry.run(arrays), _SECONDS))

    def one_run() -> list[Event]:
        trace.events.clear()
        traced.run(arrays)
        return list(trace.events)

    runtime = Runtime(loaded, replace(settings, is_profiling=True, exec_time_path=exec_time), None, None)
    measuring = EntryPoint(runtime, signature)
    arrays = Reader(measuring.inputs).first(inputs)
    measuring.run(arrays)
    alone = {
        backend.id: {"device": backend.config.device.name, "seconds": median(prepared(backends=(backend.id,)))}
        for backend in runtime.scheduler.candidates()
    }
    chosen, traced = prepared(), prepared(observers=(trace.observe,))
    seconds, runs = median(chosen), sampled(one_run)
    samples = defaultdict(list)
    for event in (event for run in runs for event in run):
        samples[event.activity].append(event.seconds)
    medians = {activity: statistics.median(times) for activity, times in samples.items()}
    speeds = {id: runtime.scheduler.backend(id).config.speed() for id in {x.backend for x in medians}}
    facts = {
        "model": model.name,
        "backends": alone,
        "seconds": seconds,
        "placement": chosen.placement,
        "kernels": _kernels(runs[-1], medians, speeds),
        "timeline": _timeline(runs[-1], medians),
    }
    if html:
        write_text(html, page(facts, runtime.entry(signature)[0]))
    if json:
        print_json(facts)
    else:
        _print(facts, top)


def _kernels(run: Sequence[Event], medians: dict[Activity, float], speeds: dict[str, Speed]) -> list[dict[str, Any]]:
    """The slowest first. Those that work for the same operators share a row, since their work cannot be told apart."""
    launches = defaultdict(list)
    for x in (event.activity for event in run if event.activity.kernel):
        launches[x.backend, x.label, x.operations].append(x)
    rows: list[dict[str, Any]] = []
    for (id, label, indices), group in launches.items():
        names = {"backend": id, "operators": label, "indices": indices, "kernel": group[0].kernel}
        products, nbytes = sum(x.products for x in group), sum(x.nbytes for x in group)
        work = {"integer_rate" if group[0].is_integer else "float_rate": products, "memory_rate": nbytes}
        rows.append({**names, "calls": len(group), "seconds": sum(medians[x] for x in group), "work": work})
    # A floor is the arithmetic or the bytes at the backend's own rate, or at a higher one that a row here reached.
    best: dict[tuple[str, str], float] = {}
    for row in rows:
        for rate, amount in row["work"].items():
            id, reached = row["backend"], amount / max(row["seconds"], 1e-9)
            best[id, rate] = max(best.get((id, rate), getattr(speeds[id], rate) * speeds[id].parallel), reached)
    for row in rows:
        floor, rate = max((amount / best[row["backend"], rate], rate) for rate, amount in row.pop("work").items())
        row |= {"floor_seconds": floor, "bound": "memory" if rate == "memory_rate" else "arithmetic"}
    return sorted(rows, key=lambda row: -row["seconds"])


def _timeline(run: Sequence[Event], medians: dict[Activity, float]) -> list[dict[str, Any]]:
    """A run's events at their median lengths, without the pauses that measuring puts between them."""
    rows, ready, running = [], 0.0, list[tuple[float, float]]()
    for activity, start, seconds in sorted(run, key=lambda event: event.start):
        while running and running[0][0] <= start:
            ready = max(ready, heapq.heappop(running)[1])
        heapq.heappush(running, (start + seconds, ready + medians[activity]))
        names = {"backend": activity.backend, "name": activity.label, "is_copy": not activity.kernel}
        rows.append({**names, "start": ready, "seconds": medians[activity]})
    return rows


def _print(facts: dict[str, Any], top: int) -> None:
    for id, alone in facts["backends"].items():
        print(f"{id:<10}{duration(alone['seconds']):>10}  {alone['device']}")
    print(f"{'as placed':<10}{duration(facts['seconds']):>10}  {', '.join(dict.fromkeys(facts['placement'].values()))}")
    if kernels := facts["kernels"][:top]:
        print(f"\n{'time':>10}{'floor':>10}  backend  operators")
    for x in kernels:
        times = f"{duration(x['seconds']):>10}{duration(x['floor_seconds']):>10}"
        print(f"{times}  {x['backend']:<9}{printable(x['operators'])}")
