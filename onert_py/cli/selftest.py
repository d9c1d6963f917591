"""`onert-py selftest`: the device test matrix, on this machine's devices."""

from __future__ import annotations

from collections import defaultdict
from typing import Annotated

import typer
from rich.console import Console
from rich.markup import escape
from rich.progress import track
from rich.table import Table

from onert_py.backend.discovery import backend_id, devices
from onert_py.cli import printable
from onert_py.cli.options import Backends, Device, Threads
from onert_py.errors import BackendError, ConfigError
from onert_py.selftest import Case, Result, all_cases, batches, on_backend, run_cases


def _targets(backends: str | None, device: str | None) -> dict[str, tuple[str, str | None]]:
    """The backend and device to test, by the title of their column."""
    statuses = {status.backend: status for status in devices()}
    names = [backend_id(name, "--backends") for name in (backends or "").replace(";", ",").split(",") if name.strip()]
    targets: dict[str, tuple[str, str | None]] = {}
    for name in names or [name for name, status in statuses.items() if status.available and name != "cpu"] or ["cpu"]:
        status = statuses.get(name)
        if status is None or not status.available:
            raise BackendError(
                f"{name} is unavailable: {status.why_unavailable if status else 'no plugin provides it'}"
            )
        if device is None and len(status.devices) > 1:
            targets.update({f"{name}:{index}": (name, str(index)) for index in range(len(status.devices))})
        else:
            targets[name] = name, device
    return targets


def _cell(results: list[Result]) -> str:
    passed = sum(result.status == "passed" for result in results)
    return f"[{'green' if passed == len(results) else 'bold red'}]{passed}/{len(results)}[/]" if results else "-"


def _chosen(only: str, full: bool) -> list[Case]:
    cases = [case for case in all_cases() if (case.core or full or only) and only.lower() in str(case).lower()]
    if not cases:
        raise ConfigError(f"--only: no case has {only!r} in its name")
    return cases


def selftest(
    backends: Backends = None,
    device: Device = None,
    threads: Threads = None,
    full: Annotated[bool, typer.Option("--full", help="Run every case, not only the core ones.")] = False,
    only: Annotated[str, typer.Option(help="Run the cases with this in their name, such as CONV_2D-int8.")] = "",
) -> None:
    """Check that each device computes every operator as the cpu backend does."""
    cases, targets = _chosen(only, full), _targets(backends, device)
    grid: dict[str, dict[str, list[Result]]] = {case.group: defaultdict(list) for case in cases}
    problems, count = [], 0
    for title, (backend, place) in targets.items():
        run = on_backend(backend, device=place, threads=threads)
        own = [case for case in cases if case.runs_on(backend)]
        count += len(own)
        for batch in track(batches(own), title, console=Console(stderr=True), transient=True):
            for result in run_cases(batch, run):
                grid[result.case.group][title].append(result)
                if result.status != "passed":
                    problems.append(f"{title}: {result.case}: {result.status}: {result.detail}")
    table = Table("operator", *map(escape, targets), box=None)
    for group, row in sorted(grid.items()):
        table.add_row(group, *(_cell(row[title]) for title in targets))
    Console().print(table)
    print(*map(printable, problems), f"{count - len(problems)} of {count} cases passed", sep="\n")
    if problems:
        raise typer.Exit(1)
