"""Computes elementwise results in the order in which their operands lie, so that transposes around them cancel.

Converters from PyTorch leave each batch norm and residual sum between a transpose to NCHW and one back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onert_py.lowering.build import Defined
from onert_py.lowering.expr import Access, Expr, Rewriter, substitute, walk
from onert_py.lowering.forms import Kernel, Map, Tensor, reads_in_order
from onert_py.lowering.index import Axis, indices


def in_storage_order(tensors: Sequence[Defined]) -> list[Defined]:
    """The tensors, in running order. Some are changed into a transposed view of one that is added ahead of them."""
    views: dict[Tensor, Kernel] = {}  # each reads a tensor that is no view
    result: list[Defined] = []

    def seen_through(expr: Expr) -> Expr:
        view = views.get(expr.attr.tensor) if expr.op == "load" else None
        return substitute(view.value, dict(zip(view.axes, expr.attr.at))) if view else expr

    for tensor in tensors:
        kernel = tensor.kernel
        is_view = kernel.value.op == "load" and not kernel.value.operands
        if isinstance(kernel, Map) and (is_view or not views.keys().isdisjoint(kernel.reads)):
            value = Rewriter({}, seen_through)(kernel.value)
            passed = (k for read in kernel.reads if read in views for k in views[read].operations)
            kernel = replace(kernel, value=value, operations=tuple(sorted({*kernel.operations, *passed})))
            if is_view:
                views[tensor] = tensor.kernel = kernel
            elif not (tensor.joined or tensor.padded) and (axes := _better_order(value, kernel.axes)):
                ordered = Defined(tuple(axis.extent for axis in axes), tensor.dtype)
                ordered.kernel = replace(kernel, axes=axes, out=Access(ordered, indices(axes)))
                views[tensor] = tensor.kernel = replace(kernel, value=ordered[indices(axes)], operations=())
                result.append(ordered)
        result.append(tensor)
    return result


def _better_order(value: Expr, axes: tuple[Axis, ...]) -> tuple[Axis, ...] | None:
    """Another order of the axes, if it reads a whole computed tensor from start to end and the present one does not."""
    loads = [expr for expr in walk(value) if expr.op == "load" and expr.attr.tensor.data is None]
    if any(reads_in_order(load, axes) for load in loads):
        return None
    for load in loads:
        strides = {axis: load.attr.offset.step(axis) or float("inf") for axis in axes}
        order = tuple(sorted(axes, key=strides.__getitem__, reverse=True))
        if reads_in_order(load, order):
            return order
    return None
