"""What `run` prints and saves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from onert_py.cli import printable
from onert_py.cli.labels import Labels
from onert_py.execution.inputs import TensorInfo

Steps = list[list[np.ndarray]]  # the outputs of each run that one input took


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray | list[np.ndarray]:
    """Along a new first axis, unless their shapes differ."""
    return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else list(arrays)


def values_of(steps: Steps) -> list[Any]:
    return steps[0] if len(steps) == 1 else list(map(joined, zip(*steps)))


def records(infos: Sequence[TensorInfo], steps: Steps, labels: Labels) -> list[dict[str, Any]]:
    """For each output, its best classes where it has labels, and else its values."""
    found = []
    for info, results, values in zip(infos, zip(*steps), values_of(steps)):
        record: dict[str, Any] = {"name": info.name, "dtype": "string" if info.dtype.hasobject else info.dtype.name}
        record["shape"] = list(getattr(values, "shape", [len(steps)]))
        record |= {"scale": info.scale, "zero_point": info.zero_point} if info.scale else {}
        classes = labels.classes(info, list(results))
        found.append(record | ({"values": values} if classes is None else {"classes": classes}))
    return found


def print_record(record: dict[str, Any]) -> None:
    print(f"{record['name']!r} {record['dtype']}{record['shape']}")
    for entry in record.get("classes", ()):
        print(f"{entry['score']:10.4f}" if "score" in entry else f"{entry['class']:10}", "", printable(entry["label"]))
    values = record.get("values", [])
    for array in values if isinstance(values, list) else [values]:
        print(np.array2string(array, threshold=200, precision=5, max_line_width=120))


def save_arrays(file: IO[bytes], values: Sequence[Any], **others: Any) -> None:
    """As arr_0, arr_1, ... One whose parts differ in shape is saved as arr_0/0, arr_0/1, ..."""
    arrays: dict[str, Any] = dict(others)

    def add(name: str, value: Any) -> None:
        if isinstance(value, list):
            for number, part in enumerate(value):
                add(f"{name}/{number}", part)
        else:
            arrays[name] = value.astype(bytes) if value.dtype.hasobject else value

    for position, value in enumerate(values):
        add(f"arr_{position}", value)
    np.savez(file, **arrays)
