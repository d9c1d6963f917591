"""Groups placed operations into as few partitions as their dependencies allow."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from typing import TypeVar

from onert_py.backend.contract import Partition
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand

Place = TypeVar("Place", bound=Hashable)


def derive_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def partition(graph: Graph, places: Mapping[Operation, Place], key: str) -> list[tuple[Place, Partition]]:
    """In running order. Each operation joins the first partition in its place that is not ahead of its inputs."""
    groups: list[tuple[Place, list[int]]] = []
    made_in: dict[Operand | None, int] = {}
    exported = set(graph.outputs)
    for position, operation in enumerate(graph.operations):
        place, earliest = places[operation], max((made_in.get(x, 0) for x in operation.inputs), default=0)
        group = next((k for k in range(earliest, len(groups)) if groups[k][0] == place), len(groups))
        if group == len(groups):
            groups.append((place, []))
        groups[group][1].append(position)
        exported.update(x for x in operation.inputs if x and made_in.get(x, group) != group)
        made_in.update(dict.fromkeys(operation.outputs, group))

    def cut(positions: list[int]) -> Partition:
        operations = [graph.operations[position] for position in positions]
        made = dict.fromkeys(x for operation in operations for x in operation.outputs)
        read = dict.fromkeys(x for operation in operations for x in operation.inputs if x and x.data is None)
        # The graph's own order comes first, so that a lone partition is called just as the graph is.
        inputs = [x for x in dict.fromkeys([*graph.inputs, *read]) if x in read and x not in made]
        outputs = [x for x in dict.fromkeys([*graph.outputs, *made]) if x in made and x in exported]
        return Partition(Graph(inputs, outputs, operations, graph.name), derive_key(key, positions))

    return [(place, cut(positions)) for place, positions in groups]
