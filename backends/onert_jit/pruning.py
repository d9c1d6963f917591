"""Drops the channels that no later layer gives any weight to, as pruning and weight decay leave them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from onert_py.backend.planner import round_up
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand

_CHANNELWISE = {"AVERAGE_POOL_2D", "MAX_POOL_2D", "RELU", "RELU6", "HARD_SWISH", "RESIZE_BILINEAR", "PAD", "RESHAPE"}


def _has_plain_weights(operation: Operation) -> bool:
    x, weights, bias = operation.operands
    return weights.data is not None and weights.dtype == x.dtype and (bias is None or bias.data is not None)


def _is_dense(operation: Operation) -> bool:
    """Whether each channel of its result is a weighted sum of all the channels of its input."""
    if operation.op.name not in ("CONV_2D", "FULLY_CONNECTED") or not _has_plain_weights(operation):
        return False
    return operation.operands[0].shape[-1:] == operation.operands[1].shape[-1:]


def _is_channelwise(operation: Operation) -> bool:
    """Whether each channel of its result comes from that channel of its first input alone."""
    name, (x, *others) = operation.op.name, operation.inputs or [None]
    if x is None or not x.rank or x.shape[-1:] != operation.output.shape[-1:]:
        return False
    if any(other and other.data is None for other in others):
        return False
    if name == "MEAN":
        return x.rank - 1 not in operation.operands[1].data % x.rank
    if name == "DEPTHWISE_CONV_2D":
        return _has_plain_weights(operation)
    return name in _CHANNELWISE


def _taken(operand: Operand, kept: np.ndarray | None, axis: int = -1) -> Operand:
    if kept is None:
        return operand
    axis, shape, quantization = axis % operand.rank, list(operand.shape), operand.quantization
    shape[axis] = len(kept)
    if quantization and quantization.per_channel and quantization.axis == axis:
        quantization = replace(
            quantization, scales=quantization.scales[kept], zero_points=quantization.zero_points[kept]
        )
    data = None if operand.data is None else operand.data.take(kept, axis)
    return replace(operand, shape=tuple(shape), quantization=quantization, data=data)


def _used_channels(weights: Operand, rows: np.ndarray | None) -> np.ndarray:
    assert weights.data is not None
    data = weights.data if rows is None else weights.data[rows]
    for part in (data[:8], data):  # the first few rows usually settle it
        used = (part != weights.zero_point).reshape(-1, weights.shape[-1]).any(0)
        if used.all():
            break
    return used


def _kept_channels(graph: Graph, unit: int) -> dict[Operand, np.ndarray]:
    """For the tensors that lose channels: those that stay, made up to a multiple of `unit`."""
    roots: dict[Operand | None, Operand] = {}  # the dense layer's result from which a tensor has its channels
    for operation in graph.operations:
        if _is_dense(operation):
            roots[operation.output] = operation.output
        elif operation.inputs and operation.inputs[0] in roots and _is_channelwise(operation):
            roots[operation.output] = roots[operation.inputs[0]]

    whole = {roots.get(output) for output in graph.outputs}
    used: dict[Operand | None, np.ndarray] = defaultdict(lambda: np.zeros(1, bool))
    kept: dict[Operand, np.ndarray] = {}
    for operation in reversed(graph.operations):
        result = operation.output
        if roots.get(result) is result:
            count = round_up(max(used[result].sum(), 1), unit)
            if result not in whole and count < len(used[result]):
                kept[result] = np.sort(np.argsort(~used[result], kind="stable")[:count])
            if root := roots.get(operation.inputs[0]):
                used[root] = used[root] | _used_channels(operation.operands[1], kept.get(result))
        elif result not in roots:
            whole.update(map(roots.get, operation.inputs))
    return {tensor: kept[root] for tensor, root in roots.items() if tensor and root in kept}


def pruned(graph: Graph, unit: int) -> Graph:
    """The graph for lowering only: constants that hold shapes stay as they were."""
    kept = _kept_channels(graph, unit)
    narrowed = {tensor: _taken(tensor, channels) for tensor, channels in kept.items()}

    def on_kept(operation: Operation) -> Operation:
        if kept.keys().isdisjoint([*operation.inputs, *operation.outputs]):
            return operation
        (x, *others), result = operation.operands, operation.output
        if _is_dense(operation):
            others = [_taken(_taken(others[0], kept.get(result), 0), kept.get(x)), others[1]]
        elif operation.op.name == "DEPTHWISE_CONV_2D":
            others = [_taken(others[0], kept[x]), others[1]]
        if operation.op.name in ("CONV_2D", "FULLY_CONNECTED", "DEPTHWISE_CONV_2D") and (bias := others[1]):
            others[1] = _taken(replace(bias, shape=(bias.size,), data=bias.data.reshape(-1)), kept.get(result))
        return replace(operation, inputs=[narrowed.get(x, x), *others], outputs=[narrowed.get(result, result)])

    return replace(graph, operations=list(map(on_kept, graph.operations)))
