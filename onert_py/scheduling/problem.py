"""Placement as numbers: what each operation costs in each place, and how long a whole placement takes to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onert_py.backend.contract import Speed
from onert_py.scheduling.partitions import Groups, group, is_chain, split_for_overlap

STEP = 2e-6  # seconds that the executor spends on each partition after the first
HANDOFF = 50e-6  # to wake the thread of another backend
# A backend's start counts as if it were spread over this many runs, so that none is started for a tiny gain.
RUNS_PER_START = 50_000


class Edge(NamedTuple):
    """A tensor that is not constant."""

    producer: int | None  # None for an input of the graph
    readers: list[int]
    nbytes: int
    is_output: bool = False


class Timeline(NamedTuple):
    """The partitions of a placement, those with the longest way to the end first."""

    groups: Groups
    starts: list[float]
    seconds: list[float]


@dataclass
class Problem:
    """Operations are numbered in running order."""

    times: list[dict[str, float]]  # in each place that can run it, with its neighbours there too
    unfused: list[dict[str, float]]  # what it takes in addition when its last producer is in another partition
    edges: list[Edge]
    speeds: Mapping[str, Speed]
    overlaps: bool = False  # whether different places work at the same time

    def __post_init__(self) -> None:
        producers: list[set[int]] = [set() for _ in self.times]
        for edge in self.edges:
            for reader in edge.readers if edge.producer is not None else ():
                producers[reader].add(edge.producer or 0)
        self.producers = [sorted(sources) for sources in producers]

    def _partitions(self, places: Sequence[str]) -> tuple[Groups, list[float], list[set[int]]]:
        """With the seconds of each, and the others that it reads from. All transfers pass through the host."""
        groups = group(self.producers, places)
        if self.overlaps and len(groups) > 1:
            groups = split_for_overlap(self.producers, places, groups)
        group_of, seconds = [0] * len(places), []
        for k, positions in enumerate(groups):
            place = places[positions[0]]
            total = self.speeds[place].call + (STEP if k else 0)
            for position in positions:
                group_of[position] = k
                total += self.times[position][place]
                if (sources := self.producers[position]) and group_of[sources[-1]] != k:
                    total += self.unfused[position].get(place, 0)
            seconds.append(total)
        needs: list[set[int]] = [set() for _ in groups]
        rates = [self.speeds[places[positions[0]]].transfer_rate for positions in groups]
        for producer, readers, nbytes, is_output in self.edges:
            home = -1 if producer is None else group_of[producer]
            for k in {group_of[reader] for reader in readers}:
                if k != home:
                    seconds[k] += nbytes / rates[k]
                    needs[k].add(home)
                    is_output = True
            if is_output and home >= 0:
                seconds[home] += nbytes / rates[home]
        return groups, seconds, [needed - {-1} for needed in needs]

    def timeline(self, places: Sequence[str]) -> Timeline:
        groups, seconds, needs = self._partitions(places)
        ranks = list(seconds)
        for k in reversed(range(len(groups))):
            for needed in needs[k]:
                ranks[needed] = max(ranks[needed], seconds[needed] + ranks[k])
        order = sorted(range(len(groups)), key=lambda k: -ranks[k])
        lanes = [places[positions[0]] if self.overlaps and not is_chain(needs) else "" for positions in groups]
        free, ends = {lanes[k]: 0.0 for k in order[:1]}, [0.0] * len(groups)  # the caller's thread is awake
        for k in order:
            ready = max((ends[needed] + HANDOFF * (lanes[needed] != lanes[k]) for needed in needs[k]), default=0)
            ends[k] = free[lanes[k]] = max(ready, free.get(lanes[k], HANDOFF)) + seconds[k]
        return Timeline([groups[k] for k in order], [ends[k] - seconds[k] for k in order], [seconds[k] for k in order])

    def cost(self, places: Sequence[str]) -> float:
        """The seconds of a run, with its share of the backends' starts."""
        if self.overlaps:
            _, starts, seconds = self.timeline(places)
            run = max(map(sum, zip(starts, seconds)), default=0)
        else:
            run = sum(self._partitions(places)[1])
        return run + sum(self.speeds[place].start for place in sorted(set(places))) / RUNS_PER_START
