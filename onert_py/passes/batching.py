"""Rewrites a graph for one item into a graph for several, where that provably gives the single results stacked.

A batched tensor is the items' tensors joined along axis 0. Each rule says whether an operation keeps that so,
provided that its inferred output shapes grow accordingly, which rules out most work along axis 0 by itself.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from onert_py.errors import OnertError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand, fresh, integers
from onert_py.ops import REGISTRY
from onert_py.ops.binary import Binary
from onert_py.ops.unary import Unary
from onert_py.passes.specialize import Tracer

_ELEMENTWISE = {"QUANTIZE", "DEQUANTIZE", "CAST", "ADD_N", "SELECT_V2"}
_RESHAPING = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}
# These treat the slices of their first input along axis 0 alike, or else give a shape that shows it.
_BY_SLICES = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "Convolution2DTransposeBias", "FULLY_CONNECTED"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "INSTANCE_NORM", "LOCAL_RESPONSE_NORMALIZATION"),
    *("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL", "ARG_MAX", "ARG_MIN"),
    *("PAD", "PADV2", "MIRROR_PAD"),
}
_BY_ROWS = {"SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "RMS_NORM", "TOPK_V2"}


def batch(graph: Graph, batched_inputs: Collection[int], count: int) -> Graph | None:
    """The specialized graph with `count` items in each of these inputs, or None."""
    tracer = Tracer()

    def grown(operand: Operand) -> Operand:
        return fresh(operand, (count * operand.shape[0], *operand.shape[1:]))

    batched = {graph.inputs[position]: grown(graph.inputs[position]) for position in batched_inputs}
    for operation in graph.operations:
        flags = [operand in batched for operand in operation.inputs]
        if not any(flags):
            tracer.operations.append(operation)
            continue
        rewritten = all(output.rank for output in operation.outputs) and _rewrite(operation, flags, count)
        if not rewritten:
            return None
        inputs, outputs = [x and batched.get(x, x) for x in rewritten.inputs], list(map(grown, operation.outputs))
        wanted = [output.shape for output in outputs]
        try:
            tracer.add(replace(rewritten, inputs=inputs, outputs=outputs))
        except OnertError:
            return None
        if [output.shape for output in outputs] != wanted:
            return None
        batched.update(zip(operation.outputs, outputs))
    if tracer.blocked or not all(output in batched for output in graph.outputs):
        return None
    sources, results = ([batched.get(x, x) for x in operands] for operands in (graph.inputs, graph.outputs))
    return Graph(sources, results, tracer.operations, graph.name)


def _broadcasts(operands: Sequence[Any], flags: Sequence[bool], out: Operand) -> bool:
    """Whether axis 0 of the result is that of the batched operands, and of no other."""
    spans = [operand.rank == out.rank and operand.shape[0] == out.shape[0] for operand in operands]
    shared = [operand.rank < out.rank or operand.shape[0] == 1 for operand in operands]
    return all(span if flag else is_shared for flag, span, is_shared in zip(flags, spans, shared))


def _rewrite(operation: Operation, flags: list[bool], count: int) -> Operation | None:
    """`flags` marks the batched inputs."""
    op: Any = operation.op
    inputs = operation.operands
    x, out, only = inputs[0], operation.output, flags.index(True) if sum(flags) == 1 else None
    shape = (count * out.shape[0], *out.shape[1:])
    if isinstance(op, Unary | Binary) or op.name in _ELEMENTWISE:
        return operation if _broadcasts(inputs, flags, out) else None
    match op.name:
        case name if name in _RESHAPING and only == 0:
            return replace(operation, op=REGISTRY["RESHAPE"](), inputs=[x, integers(shape)])
        case "TRANSPOSE_CONV" if only == 2:
            return replace(operation, inputs=[integers(shape), *inputs[1:]])
        case "SLICE" if only == 0 and out.shape[0] == x.shape[0]:
            return replace(operation, inputs=[*inputs[:2], integers(shape, inputs[2].dtype)])
        case "STRIDED_SLICE" if only == 0 and out.shape[0] == x.shape[0]:
            whole = replace(op, begin_mask=op.begin_mask | 1, end_mask=op.end_mask | 1)
            plain = not (op.new_axis_mask | op.shrink_axis_mask) & 1 and inputs[3].size and inputs[3].data.flat[0] == 1
            return replace(operation, op=whole) if plain else None
        case "CONCATENATION" | "PACK":
            keeps = all(flags) and op.axis % out.rank > 0
        case "UNPACK":
            keeps = op.axis % x.rank > 0
        case "SPLIT" | "SPLIT_V":
            source, axis = (1, 0) if op.name == "SPLIT" else (0, 2)
            keeps = only == source and inputs[axis].data.item() % out.rank > 0
        case "TRANSPOSE":
            keeps = only == 0 and inputs[1].data[0] % x.rank == 0
        case "GATHER":
            keeps = op.batch_dims == 0 and only == int(op.axis % x.rank == 0)
        case "BATCH_MATMUL":
            keeps = _broadcasts(inputs, flags, out) if out.rank > 2 else only == 0 and not op.adj_x
        case name if name in _BY_ROWS:
            keeps = only == 0 and x.rank > 1
        case name:
            keeps = name in _BY_SLICES and only == 0
    return operation if keeps else None
