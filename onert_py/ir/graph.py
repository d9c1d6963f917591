"""Operations, graphs and models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from onert_py.ir.operand import Operand

if TYPE_CHECKING:
    from onert_py.ops.base import Op

NO_OPERATOR = -1  # the index of an operation that the file does not have


@dataclass(eq=False, repr=False)
class Operation:
    """One use of an operator in a graph."""

    op: Op
    inputs: list[Operand | None]  # None marks an optional input that is left out
    outputs: list[Operand]
    index: int = 0  # position in the file's subgraph
    intermediates: list[Operand] = field(default_factory=list)  # only their quantization counts

    @property
    def operands(self) -> list[Any]:
        """The inputs, for an operator that knows which of them are present."""
        return self.inputs

    @property
    def output(self) -> Operand:
        return self.outputs[0]

    def __repr__(self) -> str:
        return f"operator {self.index} ({self.op.name})"


@dataclass(eq=False)
class Graph:
    """Operations in an order in which they can run."""

    inputs: list[Operand]
    outputs: list[Operand]
    operations: list[Operation]
    name: str = "main"


@dataclass(eq=False)
class Signature:
    """An entry point: a graph, with its own names for the graph's inputs and outputs."""

    graph: Graph
    inputs: dict[str, Operand]
    outputs: dict[str, Operand]


@dataclass(eq=False)
class Model:
    """What a model file holds. The first graph is the main one."""

    graphs: list[Graph]
    description: str = ""
    metadata: dict[str, bytes] = field(default_factory=dict)
    signatures: dict[str, Signature] = field(default_factory=dict)


def free_operands(operations: Sequence[Operation], outputs: Sequence[Operand]) -> list[Operand]:
    """The run-time values that must be there before these operations can give these outputs."""
    made = {output for operation in operations for output in operation.outputs}
    used = [*(operand for operation in operations for operand in operation.inputs), *outputs]
    return [operand for operand in dict.fromkeys(used) if operand and operand.data is None and operand not in made]
