"""Turns steps into stages of calls: which thread does which rows, and in what order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onert_jit.image import Image
from onert_jit.step import Step
from onert_py.lowering.forms import Tensor

# A task must be worth this many cycles, since threads must meet after it and its data must cross between cores.
SMALLEST_TASK = 8000


class Call(NamedTuple):
    function: Step | str  # a string names one of the runtime's
    numbers: tuple[int, int, int, int]
    tensors: Sequence[tuple[Tensor, int]]  # each with an offset in bytes


Task = list[Call]


@dataclass
class Stage:
    """Tasks that may run at the same time."""

    steps: list[Step]
    tasks: list[Task]


def _cuts(start: int, stop: int, parts: int, grain: int = 1) -> list[tuple[int, int]]:
    """At most `parts` even ranges. Each is at least a grain long, and all but the last are whole grains."""
    grains = -(-(stop - start) // grain)
    parts = max(min(parts, (stop - start) // grain), 1)
    edges = [start + grains * k // parts * grain for k in range(parts)]
    if stop - edges[-1] < grain and parts > 1:
        edges.pop()
    return list(itertools.pairwise([*edges, stop]))


def _fills(step: Step, start: int, stop: int) -> Iterator[Call]:
    if isinstance(step.source, Image) and any(step.source.margins) and step.reach:
        for first, *strips in step.source.margin_strips(*step.reach(start, stop)):
            yield Call("fill", (strips[0], strips[1], strips[2], step.source.zero), [(step.source, first)])


def _alone(step: Step, threads: int) -> Stage:
    parts = max(min(threads, int(step.cycles // SMALLEST_TASK)), 1)

    def longest(split: tuple[int, int]) -> float:
        rows = max(-(-(stop - start) // step.grain) for start, stop in _cuts(0, step.rows, split[0], step.grain))
        return (
            rows * -(-step.blocks // split[1]) * (1.2 if (split[0] > 1 if step.prefers_blocks else split[1] > 1) else 1)
        )

    row_parts, block_parts = min(((k, parts // k) for k in range(1, parts + 1)), key=longest)
    tensors, tasks = [(tensor, 0) for tensor in step.tensors], []
    for rows, blocks in itertools.product(
        _cuts(0, step.rows, row_parts, step.grain), _cuts(0, step.blocks, block_parts)
    ):
        pieces = _cuts(*rows, -(-(rows[1] - rows[0]) // (step.rows_per_call or step.rows)), step.grain)
        tasks.append([*_fills(step, *rows), *(Call(step, (*piece, *blocks), tensors) for piece in pieces)])
    return Stage([step], tasks)


def schedule(steps: list[Step], threads: int) -> list[Stage]:
    return [_alone(step, threads) for step in steps]
