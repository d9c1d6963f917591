"""The names of a model's classes, from a file or from the model's metadata."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np

from onert_py.cli.files import read_bytes
from onert_py.errors import InputError
from onert_py.execution.inputs import TensorInfo
from onert_py.formats import Loaded
from onert_py.formats.metadata import attached_lines
from onert_py.formats.text import lines_of


class Labels:
    def __init__(self, loaded: Loaded, path: Path | None, top: int) -> None:
        self._top, self._given = top, lines_of(read_bytes(path)) if path else []
        if path and not self._given:
            raise InputError(f"there are no labels in {str(path)!r}")

        @functools.cache
        def names(attached: str, count: int | None) -> dict[int, str]:
            # In a package it is the last model that classifies.
            found = (attached_lines(data, attached) for data in reversed(loaded.files.values()) if attached)
            return class_names(self._given or next(filter(None, found), []), count)

        self._names = names

    def classes(self, info: TensorInfo, results: list[np.ndarray]) -> list[dict[str, Any]] | None:
        """What an output says of classes, over the steps of one input; None if it is not known to say anything."""
        first, is_numbers = results[0], info.description.holds_classes
        if first.dtype.kind not in "fiu" or any(result.shape != first.shape for result in results):
            return None
        if not is_numbers and (first.size < 2 or first.size != max(first.shape)):
            return None
        names = self._names(info.description.labels_file, None if is_numbers else first.size)
        # Some published models attach their labels to the wrong output.
        if not names or not (is_numbers or len(names) == first.size or (self._given and len(names) < first.size)):
            return None
        values = (np.array(results, np.float64).reshape(len(results), -1) - info.zero_point) * (info.scale or 1)
        if is_numbers:
            numbers = map(int, np.nan_to_num(values.ravel(), nan=-1, posinf=-1, neginf=-1))
            return [{"class": k, "label": names.get(k) or f"class {k}"} for k in numbers]
        scores = values.mean(0)
        best = np.argsort(-scores, kind="stable")[: self._top].tolist()
        return [{"class": k, "label": names.get(k) or f"class {k}", "score": scores[k]} for k in best]


def class_names(lines: list[str], count: int | None) -> dict[int, str]:
    """For `count` scores. Each line is a label, or a class's number and its label."""
    filled = list(filter(None, lines))
    pairs = [line.split(maxsplit=1) for line in filled]
    if all(len(pair) == 2 and pair[0].removesuffix(":").isdecimal() and len(pair[0]) < 12 for pair in pairs):
        names = {int(number.removesuffix(":")): label for number, label in pairs}
    else:  # blank lines stand for unnamed classes only where the count needs them
        names = dict(enumerate(lines if len(lines) == count else filled))
    # Many models have a background class in front, which lists of labels leave out, or the reverse.
    if count == len(names) + 1 and names and set(names) == set(range(len(names))):
        return {0: "background"} | {number + 1: name for number, name in names.items()}
    if count == len(names) - 1 and names.get(0, "").lower() in ("background", "dummy"):
        return {number - 1: name for number, name in names.items() if number}
    return names
