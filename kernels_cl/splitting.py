"""Kernels that a GPU runs faster as two."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from kernels_cl.contract_hooks import CHUNK_BYTES
from kernels_cl.target import Target
from onert_py.backend.planner import round_up
from onert_py.lowering.build import At, Defined, define, elementwise_kernel, load_or, reduce, view_of
from onert_py.lowering.expr import Expr, Rewriter, guard, nonnegative, substitute
from onert_py.lowering.forms import Contract, Kernel, Reduce, Window, constant
from onert_py.lowering.index import Axis, indices, unravel

# Below this many terms to a sum, gathering them costs less than a launch.
SHORTEST_UNFOLDED_SUM = 64
# A work-group takes about as long for this many terms as two launches do.
LONGEST_GROUP_SUM = 16384


def with_unfolded_source(kernel: Contract, target: Target) -> list[Kernel]:
    """Tensor cores starve on a source with few channels, as an image has, whose loads are single elements.

    A first kernel lays each row of each window out as the channels of one pixel, in whole chunks.
    """
    source, window, weights = kernel.source, kernel.window, kernel.weights.data
    itemsize = 2 if source.dtype.kind == "f" else 1
    if not target.arch or (itemsize == 2 and not target.fp16) or weights is None or window.size[1] == 1:
        return [kernel]
    channels, length = source.shape[3], window.size[1] * source.shape[3]
    if channels * itemsize % 4 == 0 or length < 8 or weights[0, 0].size < SHORTEST_UNFOLDED_SUM or kernel.shape[3] < 16:
        return [kernel]
    padded = round_up(length, CHUNK_BYTES // itemsize)

    def element(at: At) -> Expr:
        n, y, x, k = at
        column = x * window.stride[1] + k // channels * window.dilation[1] - window.before[1]
        value = load_or(source, (n, y, column, k % channels), kernel.source_zero)
        return guard(nonnegative(length - 1 - k), value, kernel.source_zero)

    unfolded = define((*source.shape[:2], kernel.shape[2], padded), source.dtype, element)
    rows = weights.reshape(*weights.shape[:3], 1, length)
    rows = np.pad(rows, [(0, 0)] * 4 + [(0, padded - length)], constant_values=kernel.weights_zero)
    tall = Window(*((pair[0], default[1]) for pair, default in zip(window, Window())))
    return [
        replace(unfolded.kernel, operations=kernel.operations),
        replace(kernel, source=view_of(unfolded), weights=view_of(constant(rows)), window=tall),
    ]


def with_partial_reductions(kernel: Reduce, target: Target) -> list[Kernel]:
    """A row has one work-group at most, so a few long rows are first reduced in parts, all over the device."""
    row_axes = kernel.axes[: kernel.row_rank]
    rows = math.prod(axis.extent for axis in row_axes)
    partials: list[Defined] = []

    def in_parts(expr: Expr) -> Expr:
        if expr.op != "reduce" or rows > 2 * target.units or expr.attr.size * min(rows, 8) <= LONGEST_GROUP_SUM:
            return expr
        size = expr.attr.size
        parts = next(count for count in range(math.isqrt(size), 0, -1) if size % count == 0)
        if parts < 4:
            return expr
        element = functools.partial(_part, expr, row_axes, size // parts)
        partials.append(partial := define((parts, *kernel.shape[: kernel.row_rank]), expr.dtype, element))
        return reduce(expr.attr.kind, (parts,), lambda part: partial[(*part, *indices(row_axes))])

    value = Rewriter({}, in_parts)(kernel.value)
    first = [replace(partial.kernel, operations=kernel.operations) for partial in partials]
    return [*first, elementwise_kernel(kernel.axes, value, kernel.out, kernel.operations)] if first else [kernel]


def _part(reduction: Expr, row_axes: tuple[Axis, ...], length: int, at: At) -> Expr:
    (kind, axes), (part, *row) = reduction.attr, at

    def term(step: At) -> Expr:
        point = unravel(part * length + step[0], [axis.extent for axis in axes])
        return substitute(reduction.args[0], dict(zip((*row_axes, *axes), (*row, *point))))

    return reduce(kind, (length,), term)
