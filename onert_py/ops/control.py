"""Control flow, resource variables and tables.

These have no computation of their own. The passes remove them, and the runner drives the loops and branches that stay.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from onert_py.backend.contract import Repetition
from onert_py.errors import ModelError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import RESOURCE, STRING, Operand, Shape
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import DataDependentShape, require, require_same_type


@dataclass(frozen=True)
class Calling(Op):
    """An operator that runs subgraphs. Its fields are those subgraphs."""

    arity: ClassVar[tuple[int, int | None]] = (0, None)

    def __post_init__(self) -> None:
        for name, graph in self.subgraphs().items():
            require(isinstance(graph, Graph), f"{self.name} has no {name}")

    def subgraphs(self) -> dict[str, Graph]:
        return dict(vars(self))

    def result_dtype(self, *inputs: Operand) -> None:
        return None

    def infer(self, *inputs: Operand) -> list[Shape]:
        """Only following the subgraphs tells the shapes."""
        raise DataDependentShape(inputs[0] if inputs else Operand(self.name, RESOURCE, ()))


@register("WHILE", "WhileOptions")
@dataclass(frozen=True)
class While(Calling):
    cond_subgraph: Any = None
    body_subgraph: Any = None


@register("STABLEHLO_WHILE", "StablehloWhileOptions")
class StablehloWhile(While):
    """The same under another name."""


@register("STABLEHLO_CASE", "StablehloCaseOptions")
@dataclass(frozen=True)
class Case(Op):
    """Its first input picks a branch, the last one if it is out of range. A session turns it into nested IFs."""

    arity: ClassVar[tuple[int, int | None]] = (1, None)
    branch_subgraphs: tuple[Graph, ...] = ()

    def result_dtype(self, *inputs: Operand) -> None:
        return None

    def infer(self, *inputs: Operand) -> list[Shape]:
        raise DataDependentShape(inputs[0])


@register("IF", "IfOptions")
@dataclass(frozen=True)
class If(Calling):
    arity = (1, None)
    then_subgraph: Any = None
    else_subgraph: Any = None


@register("STABLEHLO_COMPOSITE", "StableHLOCompositeOptions")
@dataclass(frozen=True)
class Composite(Calling):
    decomposition_subgraph: Any = None


@register("CALL", "CallOptions")
class Call(Composite):
    """onert runs it, though LiteRT does not."""


class Span(Composite):
    """A run of a graph's own operations, which keep their indices. The passes make these; files have none."""

    name, onert_names, custom = "SPAN", (), False


@register("CALL_ONCE", "CallOnceOptions")
@dataclass(frozen=True)
class CallOnce(Calling):
    arity = (0, 0)
    init_subgraph: Any = None

    def infer(self, *inputs: Operand) -> list[Shape]:
        return []


@dataclass(frozen=True)
class Loop(Op):
    """A loop whose shapes never change. The passes make these; files have none.

    Its inputs are the body's for the first trip. Without a number of trips there follow whether the body runs at all,
    and the outputs' values if it does not.
    """

    name, onert_names, custom, arity = "LOOP", (), False, (0, None)
    body: Graph
    repetition: Repetition


def truth(condition: Any) -> bool:
    """The value of a condition array."""
    if condition.size != 1 or condition.dtype != bool:
        raise ModelError(f"its condition must be one bool, not {condition.dtype}{list(condition.shape)}")
    return bool(condition.item())


class Handle(Op):
    """Names a resource. Equal operators name the same one."""

    arity = (0, 0)

    def result_dtype(self) -> np.dtype:
        return RESOURCE

    def infer(self) -> Shape:
        return ()


@register("VAR_HANDLE", "VarHandleOptions")
@dataclass(frozen=True)
class VarHandle(Handle):
    container: str = ""
    shared_name: str = ""


@register("HASHTABLE", "HashtableOptions")
@dataclass(frozen=True)
class Hashtable(Handle):
    table_id: int = 0
    key_dtype: str = "INT64"
    value_dtype: str = "STRING"


class Access(Op):
    """Uses the resource that its first input names."""

    def result_dtype(self, *inputs: Any) -> np.dtype | None:
        return None

    def infer(self, *inputs: Any) -> Shape | list[Shape]:
        return []


@register("READ_VARIABLE", "ReadVariableOptions")
class ReadVariable(Access):
    def infer(self, handle: Operand) -> Shape:
        raise DataDependentShape(handle)


@register("ASSIGN_VARIABLE", "AssignVariableOptions")
class AssignVariable(Access):
    arity = (2, 2)


@register("HASHTABLE_IMPORT", "HashtableImportOptions")
class HashtableImport(Access):
    arity = (3, 3)


@register("HASHTABLE_SIZE", "HashtableSizeOptions")
class HashtableSize(Access):
    """The state pass replaces its handle by the table's keys."""

    def result_dtype(self, keys: Operand) -> np.dtype:
        return np.dtype(np.int64)

    def infer(self, keys: Operand) -> Shape:
        return (1,)

    def reference(self, node: Operation) -> Computation:
        return lambda keys: np.array([len(set(keys.flat))], np.int64)


@register("HASHTABLE_FIND", "HashtableFindOptions")
class HashtableFind(Access):
    """The state pass replaces its handle by the table's keys, and adds the table's values as a last input."""

    arity = (3, 4)

    def result_dtype(self, keys: Operand, queries: Operand, default: Operand, values: Operand | None) -> np.dtype:
        return default.dtype

    def infer(self, keys: Operand, queries: Operand, default: Operand, values: Operand | None) -> Shape:
        require(default.size > 0, f"its default {default} is empty")
        if values:
            require(keys.size == values.size, f"its table has {keys.size} keys, but {values.size} values")
            require_same_type(keys, queries)
            require_same_type(values, default)
        return queries.shape

    def reference(self, node: Operation) -> Computation:
        def entries(keys: np.ndarray, values: np.ndarray) -> dict:
            return dict(zip(keys.ravel().tolist()[::-1], values.ravel().tolist()[::-1]))  # the first of equal keys wins

        stored: list[Any] = [operand and operand.data for operand in node.inputs[::3]]
        fixed = None if any(part is None for part in stored) else entries(*stored)

        def find(keys: np.ndarray, queries: np.ndarray, default: np.ndarray, values: np.ndarray) -> np.ndarray:
            table = entries(keys, values) if fixed is None else fixed
            found = [table.get(query, default.flat[0]) for query in queries.ravel().tolist()]
            return np.array(found, default.dtype).reshape(queries.shape)

        return find


def table_type(name: str) -> np.dtype:
    return STRING if name == "STRING" else np.dtype(np.int64)
