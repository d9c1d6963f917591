"""onert's file of measured times, exec_time.json."""

from __future__ import annotations

import json
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from onert_py.atomic import write_text
from onert_py.backend.discovery import ALIASES
from onert_py.errors import ConfigError
from onert_py.ir.graph import Operation

_UNSUPPORTED = 2147483647  # microseconds


class ExecTimes:
    """Backend > operation or target of a transfer > "1" if quantized > [bytes of all operands, microseconds]."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.records: dict[tuple[str, str, str], dict[int, float]] = {}
        try:
            for backend, operations in json.loads(path.read_bytes().strip() or "{}").items():
                for name, kinds in operations.items():
                    for kind, pairs in kinds.items():
                        self.records[backend, name, kind] = {int(size): float(time) for size, time in pairs}
            if not all(0 <= time < math.inf for times in self.records.values() for time in times.values()):
                raise ValueError("a time is negative or not finite")
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise ConfigError(f"cannot read {str(path)!r} as onert's execution times: {error}") from error
        # onert's names for a backend count as ours, and ours come last, so that they win.
        self._by_id = {
            (ALIASES.get(backend, backend), ALIASES.get(name, name), kind): times
            for (backend, name, kind), times in sorted(self.records.items(), key=lambda item: item[0][0] not in ALIASES)
            if times
        }

    def _times(self, id: str, operation: Operation) -> dict[int, float]:
        found = (self._by_id.get((id, name, _kind(operation))) for name in _names(operation))
        return next(filter(None, found), {})

    def recorded(self, id: str, operation: Operation) -> float | None:
        """Seconds, if this very size is there."""
        time = self._times(id, operation).get(_size(operation))
        return None if time is None else time * 1e-6

    def interpolated(self, id: str, operation: Operation) -> float | None:
        """Seconds, on the line through the two nearest records."""
        points, size = sorted(self._times(id, operation).items()), _size(operation)
        if len(points) < 2:
            return points[0][1] * 1e-6 if points else None
        upper = min(max(bisect_left(points, (size,)), 1), len(points) - 1)
        (x0, y0), (x1, y1) = points[upper - 1 : upper + 1]
        return max(y0 + (y1 - y0) * (size - x0) / (x1 - x0), 1) * 1e-6

    def transfer_rate(self, id: str) -> float | None:
        """Bytes a second, by the largest transfer between this backend and cpu. A record counts its bytes twice."""
        ends = {id, "cpu"}
        points = [point for key, times in self._by_id.items() if set(key[:2]) == ends for point in times.items()]
        size, time = max(points, default=(0, 0))
        return size / 2 / (time * 1e-6) if size > 0 and time and id != "cpu" else None

    def add(self, id: str, times: Mapping[Operation, float]) -> None:
        """As in onert, a size that is there already is averaged with its old time."""
        for operation, seconds in times.items():
            known, size = self.records.setdefault((id, _names(operation)[0], _kind(operation)), {}), _size(operation)
            old = known.get(size, _UNSUPPORTED)
            known[size] = seconds * 1e6 if old == _UNSUPPORTED else (old + seconds * 1e6) / 2

    def save(self) -> None:
        tree: dict[str, dict[str, dict[str, list]]] = defaultdict(lambda: defaultdict(dict))
        for (backend, name, kind), times in self.records.items():
            tree[backend][name][kind] = [[size, max(round(time), 1)] for size, time in sorted(times.items())]
        write_text(self.path, json.dumps(tree))


def _names(operation: Operation) -> tuple[str, ...]:
    return *operation.op.onert_names, operation.op.name


def _kind(operation: Operation) -> str:
    return str(int(any(x and x.quantization and x.dtype.name == "uint8" for x in operation.inputs)))


def _size(operation: Operation) -> int:
    return sum(x.nbytes for x in (*operation.inputs, *operation.outputs) if x)
