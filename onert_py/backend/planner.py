"""Places tensors in one arena, so that those alive at the same time do not overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    nbytes: int
    first: int  # steps, both included
    last: int


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def plan_arena(lifetimes: Mapping[Key, Lifetime], alignment: int) -> tuple[dict[Key, int], int]:
    """(offsets, arena size): largest tensor first, each at the lowest offset that is free during its life."""
    offsets: dict[Key, int] = {}
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)  # step -> byte ranges
    size = 0
    for key, (nbytes, first, last) in sorted(lifetimes.items(), key=lambda item: -item[1].nbytes):
        length, offset, steps = round_up(nbytes, alignment), 0, range(first, last + 1)
        for start, stop in sorted({span for step in steps for span in taken[step]}):
            if offset + length <= start:
                break
            offset = max(offset, stop)
        for step in steps:
            taken[step].append((offset, offset + length))
        offsets[key], size = offset, max(size, offset + length)
    return offsets, size
