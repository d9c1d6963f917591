"""A model's tensors as its file has them, since LiteRT shows indices and encodings that the IR does not keep."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onert_py.compat.errors import ArgumentError
from onert_py.formats import encodings, schema
from onert_py.formats.table import INT8, INT32, UINT8, UINT32, Table
from onert_py.ir.graph import Graph
from onert_py.ir.operand import Operand, Shape

_TYPES = {name: dtype.type for name, dtype in (encodings.PLAIN_TYPES | encodings.PACKED_TYPES).items()}
_TYPES |= {"STRING": np.bytes_, "RESOURCE": np.object_}
_BLOCKWISE = 2  # a tag of the union of quantization details


def int32(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


class Tensors:
    """Those of one subgraph, by their indices in the file."""

    def __init__(self, root: Table, number: int, graph: Graph) -> None:
        subgraph = root.tables(2)[number]
        self.graph, self._root, self._tables = graph, root, subgraph.tables(0)
        self.inputs, self.outputs = subgraph.integers(1), subgraph.integers(2)
        self.operators = [(operator.integers(1), operator.integers(2)) for operator in subgraph.tables(3)]
        self.operands: dict[int, Operand] = {}
        for (inputs, outputs), operation in zip(self.operators, graph.operations):
            pairs = zip([*inputs, *outputs], [*operation.inputs, *operation.outputs])
            self.operands.update((index, operand) for index, operand in pairs if operand)
        self.operands.update(zip([*self.inputs, *self.outputs], [*graph.inputs, *graph.outputs]))

    def __len__(self) -> int:
        return len(self._tables)

    def _table(self, index: int) -> Table:
        if not 0 <= index < len(self):
            raise ArgumentError(f"invalid tensor index {index}: there are {len(self)} tensors")
        return self._tables[index]

    def constant(self, index: int) -> np.ndarray | None:
        table = self._table(index)
        if index in self.operands:
            return self.operands[index].data
        raw, shape = self._root.tables(4)[table.scalar(2, UINT32)].array(0), table.integers(0)
        return encodings.decode(raw, _type_name(table), math.prod(shape)).reshape(shape) if raw.size else None

    def details(self, index: int, shape: Shape | None) -> dict[str, Any]:
        """`shape` is the tensor's present one, where that is known."""
        table, operand = self._table(index), self.operands.get(index)
        if shape is None:
            shape = operand.shape if operand else table.integers(0)
        # The reader corrects the type of some computed tensors, as LiteRT does.
        is_computed = operand and operand.data is None and operand.quantization
        parameters = self._quantization(table.table(4), index)
        scales, zero_points = parameters["scales"], parameters["zero_points"]
        return {
            "name": table.text(3),
            "index": int(index),
            "shape": int32(shape),
            "shape_signature": int32(table.integers(7) or shape),
            "dtype": operand.dtype.type if operand and is_computed else _TYPES.get(_type_name(table), np.int8),
            "quantization": (scales.item(), zero_points.item()) if scales.size == zero_points.size == 1 else (0.0, 0),
            "quantization_parameters": parameters,
            "sparsity_parameters": _sparsity(table.table(6)),
        }

    def _quantization(self, table: Table | None, index: int) -> dict[str, Any]:
        scales, zero_points, axis, block = np.zeros(0, np.float32), np.zeros(0), 0, 0
        if table and table.scalar(4, UINT8) == _BLOCKWISE and (blocks := table.table(5)):
            if (stored := self.constant(blocks.scalar(0, INT32))) is not None:
                scales, block = stored.ravel(), blocks.scalar(2, INT32)
        elif table and table.array(2, np.float32).size:
            scales, zero_points, axis = table.array(2, np.float32), table.array(3, np.int64), table.scalar(6, INT32)
            zero_points = np.resize(zero_points, scales.size)
        return {
            "scales": scales.copy(),
            "zero_points": zero_points.astype(np.int32),
            "quantized_dimension": axis,
            "block_size": block,
        }


def _type_name(table: Table) -> str:
    return schema.names("TensorType")[table.scalar(1, INT8)]


def _sparsity(table: Table | None) -> dict[str, Any]:
    def level(table: Table) -> dict[str, Any]:
        if not table.scalar(0, INT8):
            return {"format": 0, "dense_size": table.scalar(1, INT32)}
        segments, indices = (int32(encodings._index_vector(table, slot)) for slot in (2, 4))
        return {"format": 1, "array_segments": segments, "array_indices": indices}

    if table is None:
        return {}
    blocks = {"block_map": int32(table.integers(1))} if table.integers(1) else {}
    return {"traversal_order": int32(table.integers(0)), **blocks, "dim_metadata": list(map(level, table.tables(2)))}


def signatures(root: Table) -> dict[str, tuple[int, dict[str, int], dict[str, int]]]:
    """Each one's subgraph, and the indices of its inputs and outputs. LiteRT sorts all names."""

    def ends(table: Table, slot: int) -> dict[str, int]:
        return dict(sorted((entry.text(0), entry.scalar(1, UINT32)) for entry in table.tables(slot)))

    return dict(sorted((x.text(2), (x.scalar(4, UINT32), ends(x, 0), ends(x, 1))) for x in root.tables(7)))
