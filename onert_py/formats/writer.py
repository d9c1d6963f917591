"""Writes .tflite and .circle files."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import flatbuffers
import numpy as np
from circle_schema import circle

from onert_py.errors import UnsupportedError
from onert_py.formats import encodings, options, schema
from onert_py.ir.graph import Graph, Model, Operation, Signature
from onert_py.ir.operand import Operand
from onert_py.ops.scaling import without_blocks

_TYPE_NAMES = {dtype: name for name, dtype in encodings.PLAIN_TYPES.items()}
_OLDEST_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT knows all other operators from version 1
_ALIGNMENT = 16
LARGEST_INSIDE = 1 << 30  # bytes of weights. A FlatBuffer ends at 2 GB, so more than this are put after it.


def write(model: Model, format: str) -> bytes:
    root = _Writer(model, format).root()

    def packed() -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(root.Pack(builder), schema.IDENTIFIERS[format])
        return bytes(builder.Output())

    contents = {buffer: buffer.data for buffer in root.buffers if buffer.data is not None}
    if sum(data.size for data in contents.values()) <= LARGEST_INSIDE:
        return packed()
    # The FlatBuffer is as long with any offsets as with these placeholders.
    for buffer, data in contents.items():
        buffer.data, buffer.offset, buffer.size = None, 1, data.size
    end, parts = len(packed()), []
    for buffer, data in contents.items():
        parts += [bytes(-end % _ALIGNMENT), data]
        buffer.offset = end + -end % _ALIGNMENT
        end = buffer.offset + data.size
    return b"".join([packed(), *parts])


def _table(name: str, /, **fields: Any) -> Any:
    table = getattr(getattr(circle, name), name + "T")()
    vars(table).update(fields)
    return table


class _Buffer(circle.Buffer.BufferT):
    def __init__(self, data: bytes) -> None:
        super().__init__()
        self.data: Any = np.frombuffer(data, np.uint8) if data else None

    def Pack(self, builder: flatbuffers.Builder) -> int:
        """The generated code ignores the alignment that the schema asks for."""
        if self.data is not None:
            builder.Prep(_ALIGNMENT, self.data.size)
        return super().Pack(builder)


class _Writer:
    def __init__(self, model: Model, format: str) -> None:
        self.model, self.format = model, format
        self.graphs = list(model.graphs)  # grows by those that only an operator refers to
        self.graph_indices = {graph: index for index, graph in enumerate(self.graphs)}
        self.buffers = [_Buffer(b"")]
        self.codes: dict[tuple[str, bool], int] = {}
        self.tensors: dict[Graph, dict[Operand, int]] = defaultdict(dict)

    def root(self) -> Any:
        signatures = [self.signature(key, signature) for key, signature in self.model.signatures.items()]
        subgraphs = [self.subgraph(graph) for graph in self.graphs]
        return _table(
            "Model",
            version=3,
            operatorCodes=[self.code(*code) for code in self.codes],
            subgraphs=subgraphs,
            description=self.model.description,
            metadata=[_table("Metadata", name=k, buffer=self.buffer(v)) for k, v in self.model.metadata.items()],
            buffers=self.buffers,
            signatureDefs=signatures,
        )

    def buffer(self, data: bytes) -> int:
        self.buffers.append(_Buffer(data))
        return len(self.buffers) - 1

    def graph_index(self, graph: Graph) -> int:
        if graph not in self.graph_indices:
            self.graph_indices[graph] = len(self.graphs)
            self.graphs.append(graph)
        return self.graph_indices[graph]

    def indices(self, graph: Graph, operands: list[Any]) -> list[int]:
        known = self.tensors[graph]
        return [-1 if operand is None else known.setdefault(operand, len(known)) for operand in operands]

    def code(self, name: str, custom: bool) -> Any:
        number = schema.values("BuiltinOperator")["CUSTOM" if custom else name]
        if number < 0 and self.format == "tflite":
            raise UnsupportedError(f"{name} exists only in Circle: save the model as .circle")
        return _table(
            "OperatorCode",
            builtinCode=number,
            deprecatedBuiltinCode=min(number, 127),
            customCode=name if custom else None,
            version=_OLDEST_VERSIONS.get(name, 1),
        )

    def signature(self, key: str, signature: Signature) -> Any:
        def entries(named: dict[str, Operand]) -> list[Any]:
            indices = self.indices(signature.graph, list(named.values()))
            return [_table("TensorMap", name=name, tensorIndex=index) for name, index in zip(named, indices)]

        return _table(
            "SignatureDef",
            signatureKey=key,
            subgraphIndex=self.graph_index(signature.graph),
            inputs=entries(signature.inputs),
            outputs=entries(signature.outputs),
        )

    def subgraph(self, graph: Graph) -> Any:
        inputs = self.indices(graph, graph.inputs)
        operators = [self.operator(graph, operation) for operation in graph.operations]
        outputs = self.indices(graph, graph.outputs)
        tensors = [self.tensor(without_blocks(operand)) for operand in self.tensors[graph]]
        return _table("SubGraph", name=graph.name, inputs=inputs, outputs=outputs, operators=operators, tensors=tensors)

    def operator(self, graph: Graph, operation: Operation) -> Any:
        op = operation.op
        operator = _table(
            "Operator",
            opcodeIndex=self.codes.setdefault((op.name, op.custom), len(self.codes)),
            inputs=self.indices(graph, [x for x in operation.inputs if x or op.lists_absent_inputs]),
            outputs=self.indices(graph, operation.outputs),
            intermediates=self.indices(graph, operation.intermediates) or None,
        )
        if op.custom:
            operator.customOptions = np.frombuffer(op.custom_options(), np.uint8)
        else:
            options.write(op, operator, self.graph_index)
        return operator

    def tensor(self, operand: Operand) -> Any:
        if operand.dtype not in _TYPE_NAMES:
            raise UnsupportedError(f"tensor {operand}: files cannot hold this type")
        tensor = _table(
            "Tensor",
            name=operand.name,
            shape=operand.shape,
            shapeSignature=operand.shape_signature,
            hasRank=True,
            type=schema.values("TensorType")[_TYPE_NAMES[operand.dtype]],
            buffer=0 if operand.data is None else self.buffer(encodings.encode(operand.data)),
            isVariable=operand.is_variable,
        )
        if quantization := operand.quantization:
            tensor.quantization = _table(
                "QuantizationParameters",
                scale=quantization.scales,
                zeroPoint=quantization.zero_points,
                quantizedDimension=quantization.axis,
            )
        return tensor
