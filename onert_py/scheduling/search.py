"""Finds a cheap placement: earliest finish time and each backend alone give starts, which moves then improve."""

from __future__ import annotations

import itertools
import random
import statistics
from collections.abc import Iterable, Iterator, Sequence

from onert_py.scheduling.partitions import group
from onert_py.scheduling.problem import RUNS_PER_START, Edge, Problem

EFFORT = 100_000  # operations that the search may visit, which takes a few tenths of a second
# Estimates are rough, so new cuts must promise at least this share of the time.
LEAST_GAIN = 0.03
RESTARTS = 60


def earliest_finish(problem: Problem) -> list[str]:
    """HEFT: in falling order of their way to the end, operations take the place where they finish first."""
    times, speeds, count = problem.times, problem.speeds, len(problem.times)
    inputs: list[list[Edge]] = [[] for _ in times]
    for edge in problem.edges:
        for reader in edge.readers:
            inputs[reader].append(edge)
    per_byte = statistics.fmean(1 / speed.transfer_rate for speed in speeds.values())
    ranks = [0.0] * count
    for k in reversed(range(count)):
        ranks[k] += statistics.fmean(times[k].values())
        for producer, _, nbytes, _ in inputs[k]:
            if producer is not None:
                ranks[producer] = max(ranks[producer], ranks[k] + nbytes * per_byte)

    places, ends, free = [""] * count, [0.0] * count, dict.fromkeys(speeds, 0.0)

    def finish(k: int, place: str) -> float:
        ready, crossing = free[place] if problem.overlaps else max(free.values()), 0.0
        for producer, _, nbytes, _ in inputs[k]:
            if producer is None or places[producer] != place:
                crossing = (crossing or speeds[place].call) + nbytes / speeds[place].transfer_rate
            if producer is not None:
                leaving = 0 if places[producer] == place else nbytes / speeds[places[producer]].transfer_rate
                ready = max(ready, ends[producer] + leaving)
        return ready + crossing + times[k][place]

    for k in sorted(range(count), key=lambda k: -ranks[k]):
        ends[k], places[k] = min((finish(k, place), place) for place in times[k])
        free[places[k]] = ends[k]
    return places


def best_placement(problem: Problem) -> list[str]:
    return _Search(problem).run()


class _Search:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.effort = problem, EFFORT
        self._costs: dict[tuple[str, ...], float] = {}
        self.readers: list[list[int]] = [[] for _ in problem.times]
        for position, sources in enumerate(problem.producers):
            for source in sources:
                self.readers[source].append(position)
        self.choices = list(dict.fromkeys(place for times in problem.times if len(times) > 1 for place in times))

    def run(self) -> list[str]:
        times = self.problem.times
        alone = [[place if place in own else min(own, key=own.__getitem__) for own in times] for place in self.choices]
        if not alone:
            return [next(iter(own)) for own in times]
        starts = sorted((self.cost(places), places) for places in alone)
        least = sum(min(own.values()) for own in times)
        if not self.problem.overlaps and len(set(starts[0][1])) == 1 and least >= starts[0][0] * (1 - LEAST_GAIN):
            return starts[0][1]
        # Moving whole partitions makes no new cut, and removes the islands that do not pay.
        plain = min(self.improved(*start, reach=0) for start in starts)
        heft = earliest_finish(self.problem)
        found = [plain, (self.cost(heft), heft), *starts]
        for reach in (1, 2):
            found = [self.improved(cost, places, reach) for k, (cost, places) in enumerate(found) if _is_new(found, k)]
            found.sort()
        cost, places = self.shaken(*found[0]) if self.problem.overlaps else found[0]
        return places if cost < plain[0] * (1 - LEAST_GAIN) else plain[1]

    def shaken(self, cost: float, places: list[str]) -> tuple[float, list[str]]:
        """Balancing backends takes exchanges that no single move makes, so this starts again from random changes."""
        rng = random.Random(0)
        for _ in range(RESTARTS):
            if self.effort < 0:
                break
            trial = list(places)
            for k in rng.choices(range(len(places)), k=6):
                trial[k] = rng.choice(list(self.problem.times[k]))
            cost, places = min((cost, places), self.improved(self.cost(trial), trial, reach=1))
        return cost, places

    def cost(self, places: Sequence[str]) -> float:
        if (key := tuple(places)) not in self._costs:
            self.effort -= len(places)
            self._costs[key] = self.problem.cost(places)
        return self._costs[key]

    def improved(self, cost: float, places: list[str], reach: int) -> tuple[float, list[str]]:
        is_better = True
        while is_better:
            is_better = False
            overhead = self.overhead(cost, places)
            for positions in self.moves(places, reach):
                for place in self.choices:
                    self.effort -= len(positions) // 4 + 1
                    if self.effort < 0:
                        return cost, places
                    moved = [k for k in positions if places[k] != place and place in self.problem.times[k]]
                    if not moved or self.least_loss(moved, place, places) >= overhead:
                        continue
                    trial = list(places)
                    for k in moved:
                        trial[k] = place
                    if (trial_cost := self.cost(trial)) < cost:
                        cost, places, is_better = trial_cost, trial, True
                        overhead = self.overhead(cost, places)
        return cost, places

    def overhead(self, cost: float, places: Sequence[str]) -> float:
        """The most that a move can save, beyond the times of the operations that it moves."""
        return cost if self.problem.overlaps else cost - sum(own[p] for own, p in zip(self.problem.times, places))

    def least_loss(self, moved: Sequence[int], place: str, places: Sequence[str]) -> float:
        times, speed = self.problem.times, self.problem.speeds[place]
        entering = 0 if place in places else speed.call + speed.start / RUNS_PER_START
        return entering + sum(times[k][place] - (0 if self.problem.overlaps else times[k][places[k]]) for k in moved)

    def moves(self, places: Sequence[str], reach: int) -> Iterator[Sequence[int]]:
        """Sets of operations to move together. A greater reach has more of them."""
        yield from group(self.problem.producers, places)
        if reach >= 1:
            for k in _spread(len(places)):
                yield _reached(k, self.readers, places)
                yield _reached(k, self.problem.producers, places)
                yield _branch(k, self.readers, self.problem.producers)
                yield [k]
        if reach >= 2:
            yield from itertools.combinations(range(len(places)), 2)
            yield from (range(first, last + 1) for first, last in itertools.combinations(range(len(places)), 2))


def _is_new(found: Sequence[tuple[float, list[str]]], k: int) -> bool:
    return found[k] not in found[:k]


def _spread(count: int) -> Iterable[int]:
    """All positions, coarse steps first, so that a search that is cut short has looked all over the graph."""
    return sorted(range(count), key=lambda k: -(k & -k))


def _reached(start: int, neighbours: Sequence[Sequence[int]], places: Sequence[str]) -> list[int]:
    """An operation and all that follow from it, in one direction, without leaving its place."""
    found, seen = [start], {start}
    for k in found:
        new = [other for other in neighbours[k] if other not in seen and places[other] == places[start]]
        seen.update(new)
        found += new
    return found


def _branch(start: int, readers: Sequence[Sequence[int]], producers: Sequence[Sequence[int]]) -> list[int]:
    """An operation and all that depend on nothing else, so up to where its branch joins another."""
    found, seen = [start], {start}
    for k in found:
        for reader in readers[k]:
            if reader not in seen and seen.issuperset(producers[reader]):
                seen.add(reader)
                found.append(reader)
    return found
