"""How much an operation computes and moves, and how long that takes at a backend's speed."""

from __future__ import annotations

import math
from typing import NamedTuple

from onert_py.backend.contract import Speed
from onert_py.ir.graph import Operation
from onert_py.ops.binary import AddN, Binary
from onert_py.ops.conversion import Conversion
from onert_py.ops.convolution import Conv2D, DepthwiseConv2D
from onert_py.ops.gather import Indexing
from onert_py.ops.joining import Concat, Pack, Splitting
from onert_py.ops.logic import SelectV2
from onert_py.ops.matmul import BatchMatMul, FullyConnected
from onert_py.ops.movement import Shuffle, Tile
from onert_py.ops.padding import Pad
from onert_py.ops.pooling import Pool
from onert_py.ops.products import Weighted
from onert_py.ops.recurrent_base import Recurrent
from onert_py.ops.shapes import BroadcastTo, Reshaping
from onert_py.ops.slicing import Slice, StridedSlice
from onert_py.ops.unary import Unary

_VIEWS = (Reshaping, Slice, StridedSlice, Shuffle, Tile, BroadcastTo, Pad)
_ELEMENTWISE = (Unary, Binary, AddN, Conversion, SelectV2, Indexing)
_PARTS = (Concat, Pack, Splitting)
# Arithmetic outside a product's tiles, as the float multiply-adds that take as long for each element.
_PER_ELEMENT, _PER_REDUCED_ELEMENT, _PER_TAP = 4, 12, 3
_KERNELS_PER_STEP = 3  # of a recurrent layer
# Threads take this long to meet, so they shorten only the rest of a kernel.
_MEETING = 3e-6


class Work(NamedTuple):
    products: int  # multiply-adds
    is_integer: bool
    others: int  # the remaining arithmetic, as float multiply-adds
    nbytes: int  # read and written when it has kernels of its own
    fused_nbytes: int | None  # what it adds to the kernel of its producer, if it can join that
    kernels: int = 1
    has_parts: bool = False  # it joins or splits, which takes no kernel only where there are sub-tensors

    def seconds(self, speed: Speed, is_fused: bool) -> float:
        nbytes = self.fused_nbytes if is_fused else self.nbytes
        busy = self.products / (speed.integer_rate if self.is_integer else speed.float_rate)
        busy += self.others / speed.float_rate + (nbytes or 0) / speed.memory_rate
        if is_fused:
            return busy / speed.parallel
        alone = min(busy, _MEETING * self.kernels)
        return self.kernels * speed.kernel + alone + (busy - alone) / speed.parallel


def work_of(operation: Operation) -> Work:
    op, inputs = operation.op, list(filter(None, operation.inputs))
    size, written = sum(x.size for x in operation.outputs), sum(x.nbytes for x in operation.outputs)
    nbytes, is_integer = written + sum(x.nbytes for x in inputs), all(x.dtype.kind != "f" for x in operation.outputs)
    if isinstance(op, _VIEWS + _PARTS):
        return Work(0, False, 0, 2 * written, 0, has_parts=isinstance(op, _PARTS))
    if isinstance(op, _ELEMENTWISE):
        reads = sorted(min(x.nbytes, written) if isinstance(op, Indexing) else x.nbytes for x in inputs)
        return Work(0, False, _PER_ELEMENT * size, written + sum(reads), sum(reads[:-1]))
    if isinstance(op, DepthwiseConv2D):
        return Work(size * math.prod(inputs[1].shape[1:3]), is_integer, _PER_ELEMENT * size, nbytes, None)
    if isinstance(op, Weighted):
        return Work(_products(operation), is_integer, _PER_ELEMENT * size, nbytes, None)
    if isinstance(op, Pool):
        taps = min(op.filter_height * op.filter_width, math.prod(inputs[0].shape[1:3]))
        return Work(0, False, _PER_TAP * size * taps, nbytes, None)
    if isinstance(op, Recurrent):
        x, weights = inputs[0], [w for w in inputs[1:] if w.data is not None]
        steps = x.shape[0 if getattr(op, "time_major", False) else 1] if x.rank == 3 else 1
        products = math.prod(x.shape[:-1]) * sum(w.size for w in weights)
        nbytes += (steps - 1) * sum(w.nbytes for w in weights)
        return Work(products, is_integer, _PER_REDUCED_ELEMENT * size, nbytes, None, _KERNELS_PER_STEP * steps)
    touched = max([size, *(x.size for x in inputs)])
    return Work(0, False, _PER_REDUCED_ELEMENT * touched, nbytes, None)


def _products(operation: Operation) -> int:
    op, (x, weights, *others), out = operation.op, operation.operands, operation.output
    if isinstance(op, Conv2D | FullyConnected):
        return out.size * math.prod(weights.shape[1:])
    if isinstance(op, BatchMatMul):
        return out.size * x.shape[-2 if op.adj_x else -1]
    # Each point of a transposed convolution's input meets every weight, as each of a plain one's output does.
    points = min(math.prod(y.shape[:-1]) for y in (x, *others, out) if y and y.rank == out.rank)
    return points * weights.size
