"""Places tensors in one arena, so that those alive at the same time do not overlap."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    nbytes: int
    first: int  # steps, both included
    last: int


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def plan_arena(lifetimes: Mapping[Key, Lifetime], alignment: int) -> tuple[dict[Key, int], int]:
    """(offsets, arena size): largest tensor first, each at the lowest offset that is free during its life."""
    keys = sorted(lifetimes, key=lambda key: -lifetimes[key].nbytes)
    nbytes, firsts, lasts = np.array([lifetimes[key] for key in keys], np.int64).reshape(-1, 3).T.copy()
    starts, stops = np.zeros_like(nbytes), np.zeros_like(nbytes)
    for k, length in enumerate((-(-nbytes // alignment) * alignment).tolist()):
        alive = np.flatnonzero((firsts[:k] <= lasts[k]) & (lasts[:k] >= firsts[k]))
        # With both ends sorted, a gap lies wherever all that started earlier has stopped before the next starts.
        gaps = np.concatenate([[0], np.sort(stops[alive])])
        fits = np.append(np.sort(starts[alive]) - gaps[:-1] >= length, True)
        starts[k] = gaps[fits.argmax()]
        stops[k] = starts[k] + length
    return dict(zip(keys, starts.tolist())), int(stops.max(initial=0))
