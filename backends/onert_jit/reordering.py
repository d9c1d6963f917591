"""Moves a float 1x1 convolution ahead of an enlarging resize, where there are fewer pixels. Both are linear."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32
from onert_py.ops import REGISTRY


def _is_pointwise(operation: Operation) -> bool:
    if operation.op.name != "CONV_2D":
        return False
    x, weights, _ = operation.operands
    is_plain = weights.data is not None and x.dtype == weights.dtype == FLOAT32
    return is_plain and weights.shape[1:] == (1, 1, x.shape[3]) and x.shape[:3] == operation.output.shape[:3]


def _enlarges(operation: Operation | None) -> bool:
    if operation is None or operation.op.name not in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        return False
    return operation.output.size >= 2 * operation.operands[0].size


class _Pieces:
    """The operations that stand for one convolution."""

    def __init__(self, convolution: Operation) -> None:
        self.convolution, self.operations = convolution, list[Operation]()

    def add(self, op: Any, inputs: list[Operand | None], shape: Shape) -> Operand:
        self.operations.append(Operation(op, inputs, [Operand("", FLOAT32, shape)], self.convolution.index))
        return self.operations[-1].output

    def product(self, x: Operand, data: np.ndarray, bias: Operand | None) -> Operand:
        weights = Operand("", FLOAT32, data.shape, data=data)
        return self.add(REGISTRY["CONV_2D"](), [x, weights, bias], (*x.shape[:3], len(data)))

    def resized_product(self, resize: Operation, data: np.ndarray, bias: Operand | None) -> Operand:
        small = self.product(resize.operands[0], data, bias)
        return self.add(resize.op, [small, resize.inputs[1]], self.convolution.output.shape)

    def finished(self, total: Operand) -> list[Operation]:
        activation = vars(self.convolution.op)["fused_activation_function"]
        if activation != "NONE":
            self.add(REGISTRY[activation](), [total], total.shape)
        self.operations[-1].outputs = self.convolution.outputs
        return self.operations


def _moved(convolution: Operation, makers: dict[Operand | None, Operation]) -> list[Operation]:
    (x, weights, bias), pieces = convolution.operands, _Pieces(convolution)
    maker = makers[x]
    if _enlarges(maker):
        return pieces.finished(pieces.resized_product(maker, weights.data, bias))
    is_join = maker.op.name == "CONCATENATION" and vars(maker.op)["fused_activation_function"] == "NONE"
    if not is_join or vars(maker.op)["axis"] % 4 != 3 or not any(_enlarges(makers.get(part)) for part in maker.inputs):
        return [convolution]

    # Each part is multiplied by its own columns of the weights. The last product takes the sum as its epilogue.
    columns = np.split(weights.data, np.cumsum([part.shape[3] for part in maker.operands])[:-1], 3)
    parts = sorted(zip(maker.operands, columns), key=lambda pair: not _enlarges(makers.get(pair[0])))
    total = None
    for part, data in parts:
        start = None if total else bias
        resize = makers[part] if _enlarges(makers.get(part)) else None
        if resize and resize.operands[0].shape[1:3] == (1, 1) and not total and len(parts) > 1:
            term = pieces.product(resize.operands[0], data, start)  # which the sum spreads over the image
        else:
            term = pieces.resized_product(resize, data, start) if resize else pieces.product(part, data, start)
        total = pieces.add(REGISTRY["ADD"](), [total, term], term.shape) if total else term
    assert total
    return pieces.finished(total)


def reordered(graph: Graph) -> Graph:
    """What is no longer used stays in the graph, for lowering to drop."""
    uses = Counter([*graph.outputs, *(x for operation in graph.operations for x in operation.inputs)])
    makers: dict[Operand | None, Operation] = {x: maker for maker in graph.operations for x in maker.outputs}

    def operations() -> Iterator[Operation]:
        for operation in graph.operations:
            is_movable = _is_pointwise(operation) and operation.inputs[0] in makers and uses[operation.inputs[0]] == 1
            yield from _moved(operation, makers) if is_movable else [operation]

    return replace(graph, operations=list(operations()))
