"""Records when each kernel ran and for how long by its device's clock, and writes that as onert does."""

from __future__ import annotations

import atexit
import json
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from onert_py.atomic import write_text
from onert_py.backend.contract import Context, Function, FunctionSequence, Partition
from onert_py.backend.discovery import Backend
from onert_py.errors import OnertError
from onert_py.ir.graph import Operation
from onert_py.locks import once
from onert_py.scheduling.work import work_of

MOST_EVENTS = 200_000  # the latest are kept
_log = logging.getLogger("onert_py")


@dataclass(frozen=True, eq=False)
class Activity:
    """A kernel, or else the rest of a partition's run."""

    backend: str
    label: str  # such as "@3 Conv2D + @4 Add"
    kernel: str | None = None  # the backend's name for it
    operations: tuple[int, ...] = ()
    products: int = 0
    is_integer: bool = False
    nbytes: int = 0  # that it cannot help reading and writing


class Event(NamedTuple):
    activity: Activity
    start: float
    seconds: float


def _activity(
    backend: Backend, function: Function, operations: Sequence[Operation], shares: dict[int, int]
) -> Activity:
    """`shares` has the number of kernels that work for each operator."""
    names = {x.index: (*x.op.onert_names, x.op.name)[0] for x in reversed(operations)}
    labels = [f"@{index} {names[index]}" for index in sorted(names)]
    label = " + ".join(labels if len(labels) <= 4 else [*labels[:3], f"{len(labels) - 3} more"]) or function.name
    works, made = [(work_of(x), shares[x.index]) for x in operations], {y for x in operations for y in x.outputs}
    # What one of its operations hands to another need not reach memory.
    inner = sum(2 * y.nbytes for y in {y for x in operations for y in x.inputs} if y and y in made)
    nbytes = max(sum(work.nbytes for work, _ in works) - inner, 0) // max([1, *(share for _, share in works)])
    products, is_integer = sum(work.products // share for work, share in works), any(w.is_integer for w, _ in works)
    return Activity(backend.id, label, function.name, function.operations, products, is_integer, nbytes)


class _TracedSequence(FunctionSequence):
    """It runs kernel by kernel, and waits for each."""

    def __init__(
        self, backend: Backend, partition: Partition, sequence: FunctionSequence, events: deque[Event]
    ) -> None:
        super().__init__(sequence.functions, sequence.tensors)
        by_index, shares = defaultdict(list), defaultdict[int, int](int)
        for operation in partition.graph.operations:
            by_index[operation.index].append(operation)
        for index in (index for function in self.functions for index in function.operations):
            shares[index] += 1
        self._kernels = [
            _activity(backend, function, [x for index in function.operations for x in by_index[index]], shares)
            for function in self.functions
        ]
        self._copies = Activity(backend.id, "Copy in"), Activity(backend.id, "Copy out")
        self._sequence, self._events = sequence, events  # the sequence keeps its code alive

    def run(self, context: Context) -> None:
        for function, kernel in zip(self.functions, self._kernels):
            start = time.perf_counter()
            seconds = min(function.run_sync(context), time.perf_counter() - start)
            self._events.append(Event(kernel, start, seconds))

    def bind(self, context: Context) -> Callable[[Sequence[Any]], list[Any]]:
        def note(activity: Activity, start: float) -> None:
            self._events.append(Event(activity, start, time.perf_counter() - start))

        def run(inputs: Sequence[Any]) -> list[Any]:
            start = time.perf_counter()
            context.copy_in(inputs)
            context.synchronize()
            note(self._copies[0], start)
            self.run(context)
            start = time.perf_counter()
            outputs = context.copy_out()
            note(self._copies[1], start)
            return outputs

        return run


class Trace:
    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=MOST_EVENTS)

    def observe(self, backend: Backend, partition: Partition, sequence: FunctionSequence) -> FunctionSequence:
        return _TracedSequence(backend, partition, sequence, self.events)

    def chrome_events(self) -> list[dict]:
        """A row for each backend. What overlaps on one backend, from another thread, goes to a further process."""
        events, records = sorted(self.events.copy(), key=lambda event: event.start), []
        ends: dict[str, list[float]] = defaultdict(list)
        for activity, start, seconds in events:
            rows = ends[activity.backend]
            row = next((k for k, end in enumerate(rows) if end <= start), len(rows))
            place = {"pid": row, "tid": list(ends).index(activity.backend)}
            if row == len(rows):
                records.append({"name": "thread_name", "ph": "M", **place, "args": {"name": activity.backend}})
            rows[row : row + 1] = [start + seconds]
            begin, facts = (start - events[0].start) * 1e6, {"backend": activity.backend, "kernel": activity.kernel}
            records.append({"name": activity.label, "ph": "B", "ts": round(begin, 3), **place, "args": facts})
            records.append({"name": activity.label, "ph": "E", "ts": round(begin + seconds * 1e6, 3), **place})
        return records

    def summary(self) -> dict[str, dict[str, dict[str, float]]]:
        """Backend > operators > microseconds. `Runtime` is the total."""
        samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for activity, _, seconds in self.events.copy():
            samples[activity.backend][activity.label].append(seconds * 1e6)

        def figures(times: list[float]) -> dict[str, float]:
            values = sum(times) / len(times), max(times), min(times), sum(times)
            return {name: round(x, 3) for name, x in zip(("Avg_Time", "Max_Time", "Min_Time", "Runtime"), values)}

        return {id: {label: figures(times) for label, times in rows.items()} for id, rows in samples.items()}


class TraceFiles(Trace):
    """The files are written when a session closes, and at exit."""

    def __init__(self, path: Path, stem: Path) -> None:
        super().__init__()
        self._path, self._stem, self._process = path, stem, os.getpid()
        self._latest_saved: Event | None = None
        atexit.register(self._save_at_exit)

    def save(self) -> None:
        if not self.events or self.events[-1] is self._latest_saved or self._process != os.getpid():
            return
        latest, events, summary = self.events[-1], {"traceEvents": self.chrome_events()}, self.summary()
        rows = ["| Backend | Operators | Mean us | Longest us | Shortest us | Total us |", "|---|---|--:|--:|--:|--:|"]
        for id, labels in summary.items():
            for label, figures in labels.items():
                rows.append(f"| {' | '.join([id, label, *map(str, figures.values())])} |")
        # onert 1.4 has the Chrome trace at this path and later ones the summary, so it holds both.
        write_text(self._path, json.dumps({"Execution_Data": summary, **events}))
        write_text(f"{self._stem}.chrome.json", json.dumps(events))
        write_text(f"{self._stem}.table.md", "\n".join(rows) + "\n")
        self._latest_saved = latest

    def _save_at_exit(self) -> None:
        try:
            self.save()
        except OnertError as error:
            _log.warning("%s", error)


trace_files = once(TraceFiles)  # sessions that name the same files share them
