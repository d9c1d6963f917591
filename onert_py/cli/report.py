"""What several commands measure and print."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onert_py.session import Session


def backends_of(session: Session) -> list[dict[str, Any]]:
    counts, devices = Counter(session.placement.values()).most_common(), session.devices
    return [{"backend": id, "device": devices[id].name, "operators": count} for id, count in counts]


def ran_on(session: Session) -> str:
    rows = (entry.values() for entry in backends_of(session))
    parts = [f"{id} [{device}], {count} operator{'s' * (count > 1)}" for id, device, count in rows]
    return "; ".join(parts) or "no backend"


def as_json(value: Any) -> str:
    """On one line. JSON has no NaN or infinity, so they become strings; a complex number becomes a pair."""
    return json.dumps(_plain(value), allow_nan=False)


def print_json(value: Any) -> None:
    print(as_json(value))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        is_plain = value.dtype.kind in "biu" or (value.dtype.kind == "f" and np.isfinite(value).all())
        return value.tolist() if is_plain else _plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | complex):
        return list(map(_plain, (value.real, value.imag) if isinstance(value, complex) else value))
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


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
