"""What lowerings are written with: each function defines a tensor from others."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.operand import Shape
from onert_py.lowering.expr import (
    BOOL,
    Access,
    Expr,
    Reduction,
    apply,
    const,
    guard,
    identity,
    node,
    nonnegative,
    value_type,
    walk,
    within,
)
from onert_py.lowering.forms import (
    Contract,
    Depthwise,
    Kernel,
    Map,
    Reduce,
    Template,
    Tensor,
    View,
    Window,
    accumulator,
)
from onert_py.lowering.index import Axis, Index, indices, new_axes, ravel, unravel

At = tuple[Index, ...]
# Reductions this short are written out, which lets them fuse like elementwise operations.
UNROLLED_REDUCTION = 9
MOST_JOINED = 128  # parts in one expression, which fusion goes through once for each of them
# Positions are int32 in expressions and on GPUs. This leaves room for the tiles that reach past a tensor's end.
MOST_ELEMENTS = 2**31 - 2**24


def require_countable(shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise UnsupportedError(f"generated code has no tensors of more than {MOST_ELEMENTS} elements")


@dataclass(eq=False, repr=False)
class Defined(Tensor):
    """A tensor with the kernel that computes it. Fusion decides whether it is ever stored."""

    kernel: Kernel = field(init=False)
    # What the kernel's expression no longer shows, kept for those who can do better than evaluate it.
    joined: tuple[int, Sequence[Tensor]] | None = None  # axis, parts
    padded: tuple[Tensor, Sequence[tuple[int, int]], float] | None = None  # inner, widths, fill


def elementwise_kernel(axes: tuple[Axis, ...], value: Expr, out: Access, operations: tuple[int, ...]) -> Kernel:
    form = Reduce if any(expr.op == "reduce" for expr in walk(value)) else Map
    return form(axes, value, out, operations)


def define(shape: Sequence[int], dtype: np.dtype, element: Callable[[At], Expr]) -> Defined:
    """The tensor whose value at each index is `element(index)`, which must be in the range of `dtype`."""
    require_countable(shape)
    tensor, axes = Defined(tuple(shape), dtype), new_axes(shape)
    value = element(indices(axes))
    if value.dtype != value_type(dtype):
        raise TypeError(f"a {value.dtype} value for a {dtype} tensor")
    tensor.kernel = elementwise_kernel(axes, value, Access(tensor, indices(axes)), ())
    return tensor


def reduce(kind: str, shape: Sequence[int], element: Callable[[At], Expr]) -> Expr:
    """`element` over all indices of `shape`, joined by `kind` in any order.

    A reduction may use another's result, but not one that depends on its own index, and must not stand under a guard.
    """
    if 0 < math.prod(shape) <= UNROLLED_REDUCTION:
        points = itertools.product(*map(range, shape))
        terms = [element(tuple(map(Index.of, at))) for at in points]
        if kind in ("min", "max") and terms[0].dtype.kind == "f":  # so that NaN is passed over, as in a loop
            terms.insert(0, identity(kind, terms[0].dtype))
        return functools.reduce(functools.partial(apply, kind), terms)
    require_countable(shape)
    axes = new_axes(shape)
    body = element(indices(axes))
    return node("reduce", body.dtype, (body,), Reduction(kind, axes)) if all(shape) else identity(kind, body.dtype)


def broadcast_load(tensor: Tensor, at: At) -> Expr:
    """The element that NumPy's broadcasting puts at `at`."""
    own = at[len(at) - tensor.rank :]
    return tensor[tuple(0 if extent == 1 else index for index, extent in zip(own, tensor.shape))]


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    if tuple(shape) == tensor.shape:
        return tensor
    if tensor.data is not None:
        return Tensor(tuple(shape), tensor.dtype, tensor.data.reshape(shape))
    return define(shape, tensor.dtype, lambda at: tensor[unravel(ravel(at, shape), tensor.shape)])


def transpose(tensor: Tensor, order: Sequence[int]) -> Tensor:
    shape = tuple(tensor.shape[axis] for axis in order)
    if tensor.data is not None:
        return Tensor(shape, tensor.dtype, tensor.data.transpose(order))
    return define(shape, tensor.dtype, lambda at: tensor[tuple(at[k] for k in np.argsort(order))])


def load_or(tensor: Tensor | View, at: At, fill: float | Expr) -> Expr:
    """The element at `at`, or `fill` outside the tensor."""
    inside = const(True, BOOL)
    for index, extent in zip(at, tensor.shape):
        inside &= within(index, 0, extent)
    return guard(inside, tensor[at], fill)


def pad(tensor: Tensor, widths: Sequence[tuple[int, int]], fill: float) -> Tensor:
    def element(at: At) -> Expr:
        return load_or(tensor, tuple(index - before for index, (before, _) in zip(at, widths)), fill)

    result = define([extent + sum(width) for extent, width in zip(tensor.shape, widths)], tensor.dtype, element)
    result.padded = tensor, widths, fill
    return result


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) > MOST_JOINED:
        step = MOST_JOINED // 4
        return concatenate([concatenate(parts[k : k + step], axis) for k in range(0, len(parts), step)], axis)
    starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

    def among(first: int, stop: int, at: At) -> Expr:
        if stop - first == 1:
            return parts[first][(*at[:axis], at[axis] - starts[first], *at[axis + 1 :])]
        middle = (first + stop) // 2
        return guard(nonnegative(at[axis] - starts[middle]), among(middle, stop, at), among(first, middle, at))

    shape = (*parts[0].shape[:axis], starts[-1], *parts[0].shape[axis + 1 :])
    result = define(shape, parts[0].dtype, functools.partial(among, 0, len(parts)))
    result.joined = axis, parts
    return result


def view_of(tensor: Tensor) -> View:
    axes = new_axes(tensor.shape)
    return View(axes, tensor[indices(axes)], tensor.dtype)


def _template(
    form: type[Template],
    source: Tensor,
    weights: Tensor,
    window: Window,
    shape: Shape,
    dtype: np.dtype,
    finish: Callable[[Expr, At], Expr],
    *,
    bias: np.ndarray | None = None,
    source_zero: int = 0,
    weights_zero: int = 0,
) -> Tensor:
    if isinstance(source, Defined) and source.padded:
        inner, (batch, rows, columns, channels), fill = source.padded
        if fill == source_zero and not any((*batch, *channels)):  # the window pads like that by itself
            source = inner
            window = window._replace(before=(window.before[0] + rows[0], window.before[1] + columns[0]))
    require_countable(shape)
    tensor, axes, total = Defined(tuple(shape), dtype), new_axes(shape), accumulator(source.dtype)
    bias = np.zeros(shape[3], total.dtype) if bias is None else bias.astype(total.dtype).reshape(shape[3])
    value, out = finish(total, indices(axes)), Access(tensor, indices(axes))
    views = view_of(source), view_of(weights)
    tensor.kernel = form(axes, value, out, (), *views, window, bias, source_zero, weights_zero)
    return tensor


# Both take (source, weights, window, output shape, output type, finish), where finish(sum, index) is the element.
contract = functools.partial(_template, Contract)
depthwise = functools.partial(_template, Depthwise)
