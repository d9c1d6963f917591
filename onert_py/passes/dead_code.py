"""Removes operations whose results nothing needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand


def live_operations(operations: Sequence[Operation], outputs: Iterable[Operand]) -> list[Operation]:
    needed: set[Operand | None] = set(outputs)
    live = []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.outputs):
            needed.update(operation.inputs)
            live.append(operation)
    return live[::-1]
