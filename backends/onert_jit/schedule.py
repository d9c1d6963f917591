"""Turns steps into stages: which steps run together strip by strip, and which thread does which rows."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from onert_jit.step import Step
from onert_jit.target import Target
from onert_jit.tasks import Link, Task, chain_task, cuts, lone_task, needed_rows
from onert_py.lowering.forms import Tensor

# Costs are in cycles.
SMALLEST_TASK = 3000  # of two, since threads must meet after it, and its data must cross between cores
MEETING = 1200
CALL = 60
LONGEST_CHAIN = 6
# Bytes a cycle that count against a step, beyond what prefetching hides.
SECOND_CACHE_RATE, SHARED_CACHE_RATE = 64, 12


class Stage(NamedTuple):
    """Tasks that may run at the same time."""

    steps: Sequence[Step]
    tasks: list[Task]


class _Option(NamedTuple):
    cycles: float
    steps: Sequence[Step]
    tasks: Callable[[], list[Task]]


def _parts(steps: Sequence[Step], threads: int) -> int:
    """Each further thread makes a meeting longer, so the tasks grow with their number."""
    return max(min(threads, math.isqrt(int(2 * sum(step.cycles for step in steps) / SMALLEST_TASK))), 1)


def _alone(step: Step, threads: int) -> _Option:
    parts = _parts([step], threads)

    def longest(split: tuple[int, int]) -> float:
        """The largest share of the work."""
        rows = max(-(-(stop - start) // step.grain) for start, stop in cuts(0, step.rows, split[0], step.grain))
        return rows / -(-step.rows // step.grain) * -(-step.blocks // split[1]) / step.blocks

    def handicap(split: tuple[int, int]) -> float:
        return 1.2 if split[not step.prefers_blocks] > 1 else 1

    split = min(((k, parts // k) for k in range(1, parts + 1)), key=lambda split: longest(split) * handicap(split))
    shares = list(itertools.product(cuts(0, step.rows, split[0], step.grain), cuts(0, step.blocks, split[1])))
    cycles = step.cycles * longest(split) + MEETING * (len(shares) > 1)
    return _Option(cycles, [step], lambda: [lone_task(step, *share) for share in shares])


def _chained(steps: Sequence[Step], links: Sequence[Link], threads: int, target: Target) -> _Option:
    last = steps[-1]
    shares = cuts(0, last.rows, _parts(steps, threads), last.grain)
    work = max(
        sum(step.cycles * (stop - start) / step.rows for step, (start, stop) in zip(steps, needed_rows(links, rows)))
        for rows in shares
    )
    share = shares[0][1]

    def window_bytes(strip: int) -> int:
        first = (last.rows - strip) // 2 // last.grain * last.grain
        spans = map(Link.lines_read, links, needed_rows(links, (first, first + strip))[1:])
        return sum(link.line_bytes * (stop - start) for link, (start, stop) in zip(links, spans))

    # The longest strip whose windows stay in the cache, or that is hardly larger than the shortest.
    strip, room = last.grain, max(target.level2_bytes // 4, 1.25 * window_bytes(last.grain))
    while (longer := strip + max(strip // 4 // last.grain, 1) * last.grain) <= share and window_bytes(longer) <= room:
        strip = longer
    strips, held = -(-share // strip), window_bytes(strip)
    weights = sum(step.weight_bytes for step in steps)
    fits = held + weights <= 0.75 * target.level2_bytes
    overhead = strips * (2 * CALL * len(steps) + weights / (SECOND_CACHE_RATE if fits else SHARED_CACHE_RATE))
    overhead += (strips - 1) * window_bytes(last.grain) / 64 - weights / SHARED_CACHE_RATE * (not fits)
    passed = [link.line_bytes * link.reader.source_lines / len(shares) for link in links]
    saved = sum(nbytes for nbytes in passed if nbytes > target.level2_bytes // 3) / SHARED_CACHE_RATE
    cycles = work + overhead + MEETING * (len(shares) > 1) - saved * (held <= 0.75 * target.level2_bytes)
    return _Option(cycles, steps, lambda: [chain_task(steps, links, rows, strip) for rows in shares])


def schedule(steps: list[Step], outputs: Collection[Tensor], threads: int, target: Target) -> list[Stage]:
    """The cheapest way to cut the steps into chains."""
    users = Counter([*outputs, *(tensor for step in steps for tensor in step.tensors)])
    links = [
        Link(writer, reader) if users[writer.result] == 2 and Link.is_possible(writer, reader) else None
        for writer, reader in itertools.pairwise(steps)
    ]
    best: list[tuple[float, _Option | None]] = [(0, None)]  # for each number of steps: the total, and the last stage
    for stop in range(1, len(steps) + 1):
        options, chain = [_alone(steps[stop - 1], threads)], list[Link]()
        for link in reversed(links[max(stop - LONGEST_CHAIN, 0) : stop - 1]):
            if link is None:
                break
            chain = [link, *chain]
            options.append(_chained(steps[stop - len(chain) - 1 : stop], chain, threads, target))
        totals = [(best[stop - len(option.steps)][0] + option.cycles, option) for option in options]
        best.append(min(totals, key=lambda total: total[0]))
    stages, stop = [], len(steps)
    while option := best[stop][1]:
        stages.append(Stage(option.steps, option.tasks()))
        stop -= len(option.steps)
    return stages[::-1]
