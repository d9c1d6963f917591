"""What several commands measure and print."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable

from onert_py.session import Session


def ran_on(session: Session) -> str:
    counts = Counter(session.placement.values()).most_common()
    parts = [f"{id} [{session.devices[id].name}], {count} operator{'s' * (count > 1)}" for id, count in counts]
    return "; ".join(parts) or "no backend"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def time_runs(run: Callable[[], object], seconds: float, count: int | None = None) -> list[float]:
    """The times of `count` runs, or of as many as fit in `seconds`, shortest first."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        run()
        stop = time.perf_counter()
        times.append(stop - start)
        if len(times) == count or (count is None and stop >= end):
            return sorted(times)
