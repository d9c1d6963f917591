"""Reads .tflite and .circle files. The numbers given to `Table` are the slots of the schema's fields."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from onert_py.errors import ModelError, OnertError, UnsupportedError
from onert_py.formats import encodings, options, schema
from onert_py.formats.conventions import spell_out
from onert_py.formats.table import INT8, INT32, UINT8, UINT32, UINT64, Table
from onert_py.ir.graph import Graph, Model, Operation, Signature
from onert_py.ir.limits import require_few_operations, require_shallow, require_within_limits
from onert_py.ir.operand import Operand, Quantization
from onert_py.ir.validation import validate
from onert_py.ops.base import REGISTRY, Op
from onert_py.ops.binary import Binary
from onert_py.ops.conversion import Cast
from onert_py.ops.external import External, refuse
from onert_py.ops.scaling import without_blocks

Item = TypeVar("Item")
_FLOAT32, _INT8 = np.dtype(np.float32), np.dtype(np.int8)
# What following a wrong offset or index raises, here and in the generated code.
_DAMAGE = (struct.error, ValueError, LookupError, TypeError, ArithmeticError)


def read(data: bytes) -> Model:
    """The model as the file describes it; its constants are views of `data`."""
    if data[4:8] not in schema.IDENTIFIERS.values():
        raise ModelError("it is not a .tflite or .circle model" if data else "it is empty")
    try:
        with np.errstate(all="ignore"):
            model = _Reader(data).model()
    except _DAMAGE as error:
        raise ModelError(f"the model is truncated or damaged ({error})") from error
    validate(model)
    return model


def _at(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise ModelError(f"it refers to {what} {index}, but there are {len(items)}")
    return items[index]


def _operator_name(code: Table) -> tuple[str, bool]:
    """(name, whether it is custom). Circle's own operators are negative, and older files have only the byte field."""
    number = code.scalar(3, INT32)
    if number == 0:
        number = code.scalar(0, INT8)
    name = schema.names("BuiltinOperator").get(number, f"builtin {number}")
    return (code.text(1), True) if name == "CUSTOM" else (name, False)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.root = data, Table(data)
        self.is_circle = data[4:8] == schema.IDENTIFIERS["circle"]
        self.codes = [_operator_name(code) for code in self.root.tables(1)]
        self.subgraphs, self.buffers = self.root.tables(2), self.root.tables(4)
        self.graphs: dict[int, Graph] = {}
        self.operands: dict[int, list[Operand]] = {}  # of each graph that has been begun
        self.arrays: dict[tuple[int, str, int], np.ndarray] = {}
        self.brain_floats: set[Operand] = set()  # computed bfloat16 tensors, which are held as float32
        self.scaled_floats: dict[Operand, Table] = {}  # with their quantization

    def model(self) -> Model:
        require_few_operations(sum(subgraph.length(3) for subgraph in self.subgraphs))
        operators = [subgraph.tables(3) for subgraph in self.subgraphs]
        used = {_at(self.codes, table.scalar(0, UINT32), "operator code") for graph in operators for table in graph}
        unknown = {(name, custom) for name, custom in used if name not in REGISTRY}
        # Other custom operators may yet be given a kernel.
        if any(name.startswith("Flex") or not custom for name, custom in unknown):
            refuse([name for name, custom in unknown if custom], [name for name, custom in unknown if not custom])
        self.operators = operators
        graphs = [self.graph(index) for index in range(len(self.subgraphs))]
        metadata = {entry.text(0): self.copied(self.buffer(entry.scalar(1, UINT32))) for entry in self.root.tables(6)}
        signatures = {entry.text(2): self.signature(entry) for entry in self.root.tables(7)}
        return Model(graphs, self.root.text(3), metadata, signatures)

    def signature(self, table: Table) -> Signature:
        index = table.scalar(4, UINT32)
        graph, operands = self.graph(index), self.operands[index]
        inputs, outputs = (
            {entry.text(0): _at(operands, entry.scalar(1, UINT32), "tensor") for entry in table.tables(slot)}
            for slot in (0, 1)
        )
        return Signature(graph, inputs, outputs)

    def graph(self, index: int) -> Graph:
        if index in self.graphs:
            return self.graphs[index]
        if index in self.operands:
            raise ModelError(f"subgraph {index} calls itself")
        require_shallow(len(self.operands) - len(self.graphs))
        table = _at(self.subgraphs, index, "subgraph")
        if self.is_circle and table.scalar(5, INT8) == 1:
            raise UnsupportedError("the model's data format is CHANNELS_FIRST, which Circle has retired")
        operands = self.operands[index] = self.tensors(table.tables(0))

        def listed(owner: Table, slot: int) -> list[Operand]:
            return [_at(operands, tensor, "tensor") for tensor in owner.integers(slot)]

        operations = []
        for position, operator in enumerate(self.operators[index]):
            inputs = [None if tensor == -1 else _at(operands, tensor, "tensor") for tensor in operator.integers(1)]
            operations.append(Operation(self.op(operator), inputs, listed(operator, 2), position, listed(operator, 8)))
            self.retype(operations[-1])
        outputs = list(map(without_blocks, listed(table, 2)))
        graph = self.graphs[index] = Graph(listed(table, 1), outputs, operations, table.text(4))
        # Converters leave sample data in some computed tensors, and empty constants have no data at all.
        computed = {*graph.inputs, *(output for operation in operations for output in operation.outputs)}
        for operand in operands:
            if operand in computed:
                operand.data = None
            elif operand.size == 0:
                operand.data = np.zeros(operand.shape, operand.dtype)
        spell_out(graph, computed)
        return graph

    def retype(self, operation: Operation) -> None:
        """Old files call some quantized results float32. LiteRT gives them the type of the operator's input."""
        x = next(iter(operation.inputs), None)
        if isinstance(operation.op, Cast) and not self.brain_floats.isdisjoint(operation.outputs):
            operation.op = Cast(out_data_type="BFLOAT16")
        if isinstance(operation.op, Binary) and x and x.quantization:
            for output in operation.outputs:
                if table := self.scaled_floats.pop(output, None):
                    output.dtype = x.dtype
                    self.quantize(output, table, [])

    def op(self, operator: Table) -> Op:
        name, custom = self.codes[operator.scalar(0, UINT32)]
        if not custom:
            return options.read(REGISTRY[name], operator, self.graph)
        raw = self.copied(self.stored_bytes(operator, 5, 9))
        cls = REGISTRY.get(name)
        return cls.from_custom_options(raw) if cls and cls.custom else External(name, raw)

    def stored_bytes(self, table: Table, slot: int, offset_slot: int) -> np.ndarray:
        """Files over 2 GB keep data past the FlatBuffer, at an offset and size. An offset of 1 is a placeholder."""
        offset = table.scalar(offset_slot, UINT64)
        if offset > 1:
            return np.frombuffer(self.data, np.uint8, table.scalar(offset_slot + 1, UINT64), offset)
        return table.array(slot)

    def copied(self, raw: np.ndarray) -> bytes:
        self.root.budget.spend(raw.size)
        return raw.tobytes()

    def decoded(self, buffer: int, type_name: str, count: int) -> np.ndarray:
        """Tensors that share a buffer, as the weights of several signatures do, share the array too."""
        key = buffer, type_name, count
        if key not in self.arrays:
            raw = self.buffer(buffer)
            array = self.arrays[key] = encodings.decode(raw, type_name, count)
            if not np.may_share_memory(array, raw):
                self.root.budget.spend(max(array.nbytes, raw.size))
        return self.arrays[key]

    def buffer(self, index: int) -> np.ndarray:
        return self.stored_bytes(_at(self.buffers, index, "buffer"), 0, 1)

    def tensors(self, tables: list[Table]) -> list[Operand]:
        operands = []
        for table in tables:
            try:
                operands.append(self.tensor(table, tables))
            except OnertError as error:
                raise type(error)(f"tensor {table.text(3)!r}: {error}") from None
        return operands

    def tensor(self, table: Table, siblings: list[Table]) -> Operand:
        shape, number = table.integers(0), table.scalar(1, INT8)
        type_name = schema.names("TensorType").get(number, f"number {number}")
        if min(shape, default=0) < 0:  # Circle files may mark unknown sizes in the shape itself
            shape, signature = tuple(1 if extent < 0 else extent for extent in shape), shape
        else:
            signature = table.integers(7)
        if len(signature) != len(shape):
            signature = ()
        if table.scalar(10, INT8 if self.is_circle else UINT32):
            raise UnsupportedError("its data is compressed" if self.is_circle else "its data is in another file")
        buffer = table.scalar(2, UINT32)
        raw = self.buffer(buffer) if buffer else None
        dtype = encodings.PLAIN_TYPES.get(type_name, encodings.PACKED_TYPES.get(type_name, _INT8))
        operand = Operand(table.text(3), dtype, shape, None, None, signature or None, bool(table.scalar(5, UINT8)))
        require_within_limits(operand)
        if raw is not None and raw.size and type_name in encodings.GGML_TYPES:
            self.root.budget.spend(operand.size)
            encodings.in_blocks(operand, *encodings.decode_ggml(raw, type_name, shape), None)
            return operand
        if raw is not None and raw.size and (type_name in encodings.PLAIN_TYPES or type_name in encodings.PACKED_TYPES):
            if sparsity := table.table(6):
                self.root.budget.spend(operand.nbytes)
                operand.data = encodings.densify(raw, type_name, shape, sparsity).reshape(shape)
            else:
                operand.data = self.decoded(buffer, type_name, operand.size).reshape(shape)
        elif type_name == "BFLOAT16":
            self.brain_floats.add(operand)
        elif type_name not in encodings.PLAIN_TYPES:
            raise UnsupportedError(f"tensors of type {type_name} are not supported")
        if quantization := table.table(4):
            self.quantize(operand, quantization, siblings)
        return operand

    def quantize(self, operand: Operand, table: Table, siblings: list[Table]) -> None:
        tag, details = table.scalar(4, UINT8), table.table(5)
        if details and tag == (3 if self.is_circle else 2) and operand.data is not None:  # blockwise
            scales, zero_points = (self.block_parameters(details.scalar(slot, INT32), siblings) for slot in (0, 1))
            if scales is None:
                raise ModelError("its block scales are missing")
            encodings.in_blocks(operand, operand.data, scales, zero_points)
            self.root.budget.spend(12 * scales.size if operand.quantization else operand.nbytes)
        elif tag > 1:
            raise UnsupportedError("its kind of quantization is not supported")
        elif operand.dtype == _FLOAT32 and table.array(2, np.float32).size:
            self.scaled_floats[operand] = table
        elif operand.dtype.kind in "iu" and (scales := table.array(2, np.float32)).size:
            self.root.budget.spend(12 * scales.size)
            stored, zero_points = table.array(3, np.int64), np.zeros(scales.size, np.int64)
            if stored.size:
                zero_points[:] = stored
            # Some published files give a bias the channel axis of its depthwise weights.
            axis = table.scalar(6, INT32) if operand.rank > 1 else 0
            operand.quantization = Quantization(scales.copy(), zero_points, axis)

    def block_parameters(self, index: int, siblings: list[Table]) -> np.ndarray | None:
        if index < 0:
            return None
        table = _at(siblings, index, "tensor")
        type_name, count = schema.names("TensorType")[table.scalar(1, INT8)], math.prod(table.integers(0))
        return self.decoded(table.scalar(2, UINT32), type_name, count)
