"""Places tensors in one arena, so that those alive at the same time do not overlap.

An arena belongs to one run of one partition, whose kernels run in order. So a plan holds under every executor.
"""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

Key = TypeVar("Key", bound=Hashable)
DEFAULT_PLANNER = "WIC"
_PERIOD = 1024  # steps
_CLOSE_ENOUGH, _MOST_TRIES, _MOST_PLACINGS = 1.03, 32, 4000


class Lifetime(NamedTuple):
    nbytes: int
    first: int  # steps, both included
    last: int


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def peak_bytes(lifetimes: Iterable[Lifetime]) -> int:
    """The most that is alive at once, which no plan can go below."""
    changes = sorted(change for nbytes, first, last in lifetimes for change in ((first, nbytes), (last + 1, -nbytes)))
    return max(itertools.accumulate(nbytes for _, nbytes in changes), default=0)


def _lowest_gaps(lives: list[Lifetime], order: list[int]) -> list[int]:
    """Each tensor in turn takes the lowest offset that is free during its life."""
    nbytes, firsts, lasts = np.array(lives, np.int64).reshape(-1, 3).T.copy()
    starts = np.zeros_like(nbytes)
    placed: dict[int, array[int]] = defaultdict(lambda: array("q"))  # by period, so that only neighbours are compared
    for k in order:
        length, first, last = lives[k]
        periods = [placed[period] for period in range(first // _PERIOD, last // _PERIOD + 1)]
        near = np.concatenate(periods)
        alive = near[(firsts[near] <= last) & (lasts[near] >= first)]
        # With both ends sorted, a gap lies wherever all that started earlier has stopped before the next starts.
        gaps = np.concatenate([[0], np.sort(starts[alive] + nbytes[alive])])
        starts[k] = gaps[np.append(np.sort(starts[alive]) - gaps[:-1] >= length, True).argmax()]
        for period in periods:
            period.append(k)
    return starts.tolist()


def _size(lives: list[Lifetime], offsets: list[int]) -> int:
    return max((offset + life.nbytes for offset, life in zip(offsets, lives)), default=0)


def _bump(lives: list[Lifetime]) -> list[int]:
    return list(itertools.accumulate((life.nbytes for life in lives), initial=0))[:-1]


def _first_fit(lives: list[Lifetime]) -> list[int]:
    return _lowest_gaps(lives, sorted(range(len(lives)), key=lambda k: lives[k].first))


def _largest_first(lives: list[Lifetime]) -> list[int]:
    """While the arena is well above the peak, it tries again with the tensor that ended highest placed first."""
    order, enough = sorted(range(len(lives)), key=lambda k: -lives[k].nbytes), peak_bytes(lives) * _CLOSE_ENOUGH
    plans = [_lowest_gaps(lives, order)]
    while _size(lives, plans[-1]) > enough and len(plans) < min(_MOST_TRIES, _MOST_PLACINGS // len(lives)):
        order.insert(0, order.pop(order.index(max(order, key=lambda k: plans[-1][k] + lives[k].nbytes))))
        plans.append(_lowest_gaps(lives, order))
    return min(plans, key=lambda offsets: _size(lives, offsets))


PLANNERS: dict[str, Callable[[list[Lifetime]], list[int]]] = {
    "WIC": _largest_first,
    "FirstFit": _first_fit,
    "Bump": _bump,
}


def plan_arena(
    lifetimes: Mapping[Key, Lifetime], alignment: int, planner: str = DEFAULT_PLANNER
) -> tuple[dict[Key, int], int]:
    """(offsets, arena size)."""
    lives = [Lifetime(round_up(nbytes, alignment), first, last) for nbytes, first, last in lifetimes.values()]
    offsets = PLANNERS[planner](lives)
    return dict(zip(lifetimes, offsets)), _size(lives, offsets)
