"""Groups placed operations into as few partitions as their dependencies allow."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections.abc import Hashable, Sequence

from onert_py.backend.contract import Partition
from onert_py.backend.planner import DEFAULT_PLANNER
from onert_py.ir.graph import Graph
from onert_py.ir.operand import Operand

Groups = list[list[int]]  # positions of operations, in an order in which they can run


def derive_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def producers_of(graph: Graph) -> list[list[int]]:
    """For each operation, the positions of those that make its inputs."""
    makers = {x: position for position, operation in enumerate(graph.operations) for x in operation.outputs}
    return [sorted({makers[x] for x in operation.inputs if x in makers}) for operation in graph.operations]


def group(producers: Sequence[Sequence[int]], places: Sequence[Hashable]) -> Groups:
    """Each operation joins the first group in its place that is not ahead of its inputs."""
    groups: Groups = []
    numbers: dict[Hashable, list[int]] = {place: [] for place in places}
    group_of: list[int] = []
    for position, (sources, place) in enumerate(zip(producers, places)):
        own = numbers[place]
        found = bisect_left(own, max(map(group_of.__getitem__, sources)) if sources else 0)
        if found == len(own):
            own.append(len(groups))
            groups.append([])
        group_of.append(own[found])
        groups[own[found]].append(position)
    return groups


def split_for_overlap(producers: Sequence[Sequence[int]], places: Sequence[Hashable], groups: Groups) -> Groups:
    """Operations stay together only if they wait for, and hold up, the same groups in other places."""
    bits = {position: 1 << number for number, positions in enumerate(groups) for position in positions}
    own: dict[Hashable, int] = dict.fromkeys(places, 0)
    for positions in groups:
        own[places[positions[0]]] |= bits[positions[0]]
    above, below = [0] * len(places), [0] * len(places)
    for position, sources in enumerate(producers):
        for source in sources:
            above[position] |= above[source] | bits[source]
    for position in reversed(range(len(places))):
        for source in producers[position]:
            below[source] |= below[position] | bits[position]
    # Along an edge the first set only grows and the second only shrinks, so these keys sort into a running order.
    parts: dict[tuple[int, int, int], list[int]] = {}
    for position, place in enumerate(places):
        foreign = ~own[place]
        parts.setdefault((bits[position], above[position] & foreign, -(below[position] & foreign)), []).append(position)
    return [parts[key] for key in sorted(parts)]


def is_chain(needs: Sequence[set[int]]) -> bool:
    """Whether each of these partitions, given by the numbers of those that it reads from, needs the one before."""
    return all(k - 1 in needed for k, needed in enumerate(needs) if k)


def partition(graph: Graph, groups: Groups, key: str, planner: str = DEFAULT_PLANNER) -> list[Partition]:
    made_in = {x: k for k, positions in enumerate(groups) for p in positions for x in graph.operations[p].outputs}
    exported: set[Operand | None] = set(graph.outputs)
    for k, positions in enumerate(groups):
        exported.update(x for p in positions for x in graph.operations[p].inputs if x and made_in.get(x, k) != k)

    def cut(positions: list[int]) -> Partition:
        operations = [graph.operations[position] for position in positions]
        made = dict.fromkeys(x for operation in operations for x in operation.outputs)
        read = dict.fromkeys(x for operation in operations for x in operation.inputs if x and x.data is None)
        # The graph's own order comes first, so that a lone partition is called just as the graph is.
        inputs = [x for x in dict.fromkeys([*graph.inputs, *read]) if x in read and x not in made]
        outputs = [x for x in dict.fromkeys([*graph.outputs, *made]) if x in made and x in exported]
        return Partition(Graph(inputs, outputs, operations, graph.name), derive_key(key, positions, planner), planner)

    return list(map(cut, groups))
