"""Stores each template's source the way that the template wants to read it.

That is with a margin in place of padding, so that no tile has edge cases, and for 8-bit tensors in the type that the
target multiplies. Whoever makes the tensor writes it so; only a partition's inputs and outputs need a copy.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onert_jit import byte_depthwise, winograd
from onert_jit.image import Image, Margins
from onert_jit.quantized import as_float, plus, sum_range, whole
from onert_jit.target import Target
from onert_jit.tiles import dot_for
from onert_py.backend.planner import round_up
from onert_py.lowering.build import define
from onert_py.lowering.expr import FLOAT32, INT32, Access, Expr, Rewriter, load
from onert_py.lowering.forms import Depthwise, Kernel, Map, Template, Tensor, View, accumulator, constant, position
from onert_py.lowering.index import indices, new_axes, unravel
from onert_py.lowering.program import Program


class _Storage(NamedTuple):
    """Templates that agree on this can share one image."""

    shape: tuple[int, ...]
    dtype: np.dtype
    shift: int  # value = stored + shift
    zero: int  # as stored
    is_planar: bool = False


@dataclass(frozen=True)
class _Home:
    image: Image
    shift: int

    def place(self, access: Access) -> Access:
        interior = self.image.interior
        return self.image.place(*(access.at if access.tensor.shape == interior else unravel(access.offset, interior)))

    def read(self, access: Access) -> Expr:
        stored = load(*self.place(access))
        return (
            stored
            if access.tensor.dtype == FLOAT32
            else (whole(stored) if stored.dtype == FLOAT32 else stored) + self.shift
        )

    def written(self, kernel: Kernel) -> Kernel:
        value = kernel.value
        if value.dtype != FLOAT32:
            value = plus(value, -self.shift)
            value = as_float(value) if self.image.dtype == FLOAT32 else value
        return replace(kernel, value=value, out=self.place(kernel.out))


def _storage(kernel: Template, target: Target) -> _Storage:
    shape, dtype, zero = kernel.source.shape, kernel.source.dtype, kernel.source_zero
    if dtype == FLOAT32:
        return _Storage(shape, dtype, 0, 0)
    is_planar = byte_depthwise.cover(kernel, target) is not None
    if isinstance(kernel, Depthwise) and not is_planar:  # float32 holds these sums exactly, and multiplies them fastest
        return _Storage(shape, FLOAT32 if kernel.weights.shape[0] * kernel.weights.shape[1] <= 256 else INT32, zero, 0)
    wanted = (target.byte_dot if is_planar and target.byte_dot else dot_for(kernel, target)).source
    shift = zero if wanted.itemsize > 1 else int(np.iinfo(dtype).min) - int(np.iinfo(wanted).min)
    return _Storage(shape, wanted, shift, zero - shift, is_planar)


def _margins(kernel: Template, target: Target) -> Margins:
    sides = []
    for reach, before, extent in zip(winograd.reach(kernel, target), kernel.window.before, kernel.source.shape[1:]):
        sides += [max(before, 0), max(reach - before - extent, 0)]
    return Margins(*sides)


def _pitch(storage: _Storage, readers: list[Template], target: Target) -> int:
    """Elements from one pixel to the next."""
    if storage.is_planar:
        return target.lanes
    channels = storage.shape[3]
    if channels < target.lanes or not all(isinstance(k, Depthwise) or winograd.plan(k, target) for k in readers):
        return channels
    # Vectors stay aligned, and neighbouring pixels stay out of each other's cache sets.
    pitch = round_up(channels, target.lanes)
    return pitch + 16 if pitch % 128 == 0 else pitch


def _reading(kernel: Template, source: Tensor, storage: _Storage) -> Template:
    """The template on a source with margins, whose window therefore never leaves it."""
    shape = source.shape if isinstance(source, Image) else storage.shape
    axes = new_axes(shape)
    view = View(axes, source[unravel(position(axes), source.shape)], source.dtype)
    top, _, left, _ = source.margins if isinstance(source, Image) else Margins()
    window = kernel.window._replace(before=(kernel.window.before[0] - top, kernel.window.before[1] - left))
    if isinstance(kernel, Depthwise) and kernel.source.dtype != FLOAT32 and not storage.is_planar:
        kernel = _centred(kernel, storage.dtype)
    return replace(kernel, source=view, window=window, source_zero=storage.zero)


def _centred(kernel: Depthwise, dtype: np.dtype) -> Depthwise:
    """An 8-bit Depthwise with weights, bias and sum in the type of its stored source."""
    reach, data = sum_range(kernel), kernel.weights.data
    assert reach is not None and data is not None
    weights = constant(data.astype(dtype) - kernel.weights_zero)
    bias, total = kernel.bias, accumulator(dtype)
    if dtype == FLOAT32:
        total = whole(total)
        if max(-reach[0].min(), reach[1].max()) > 2**24:
            bias, total = np.zeros_like(bias), total + constant(bias)[kernel.axes[3].index]

    def swapped(expr: Expr) -> Expr:
        if expr.op == "cast" and expr.dtype == FLOAT32 and expr.args[0].op == "whole":
            return as_float(expr.args[0])
        return total if expr.op == "sum" else expr

    view = View(kernel.weights.axes, weights[indices(kernel.weights.axes)], dtype)
    return replace(
        kernel, value=Rewriter({}, swapped)(kernel.value), weights=view, bias=bias.astype(dtype), weights_zero=0
    )


def with_layouts(program: Program, kernels: list[Kernel], target: Target) -> list[tuple[Kernel, int | None]]:
    """Kernels on stored tensors, each with its position in `kernels`; None for the copies that are new."""
    readers: dict[object, dict[_Storage, list[Template]]] = defaultdict(lambda: defaultdict(list))
    for kernel in kernels:
        if isinstance(kernel, Template):
            readers[kernel.source.tensor or kernel.source][_storage(kernel, target)].append(kernel)

    fixed = {*program.inputs, *program.outputs}
    homes: dict[Tensor, _Home] = {}
    copies: dict[Template, Kernel] = {}  # to run before that template
    sources: dict[Template, tuple[Tensor, _Storage]] = {}
    for tensor, groups in readers.items():
        wishes = {}
        for storage, group in groups.items():
            margins = Margins(*map(max, zip(*(_margins(kernel, target) for kernel in group))))
            image = Image.around(storage.shape, storage.dtype, margins, _pitch(storage, group, target), storage.zero)
            is_plain = not storage.shift and not storage.is_planar
            if isinstance(tensor, Tensor) and is_plain and (image.size, image.dtype) == (tensor.size, tensor.dtype):
                fixed.add(tensor)
                sources |= dict.fromkeys(group, (tensor, storage))
            else:
                wishes[storage] = _Home(image, storage.shift)
        for storage, home in wishes.items():
            first = groups[storage][0]
            sources |= dict.fromkeys(groups[storage], (home.image, storage))
            if isinstance(tensor, Tensor) and tensor.data is None and tensor not in fixed and tensor not in homes:
                homes[tensor] = home
            else:
                copy = define(storage.shape, first.source.dtype, first.source.__getitem__).kernel
                copies[first] = home.written(Map(copy.axes, copy.value, copy.out, first.operations))

    def moved(expr: Expr) -> Expr:
        if expr.op == "load" and expr.attr.tensor in homes:
            return homes[expr.attr.tensor].read(expr.attr)
        if expr.op in ("add", "sub") and expr.dtype == INT32 and expr.args[1].op == "const":
            return plus(expr.args[0], expr.args[1].attr * (1 if expr.op == "add" else -1))
        return expr

    def stored(kernel: Kernel) -> Kernel:
        if not homes.keys().isdisjoint(kernel.reads):
            kernel = kernel.rewritten(Rewriter({}, moved))
        return homes[kernel.out.tensor].written(kernel) if kernel.out.tensor in homes else kernel

    result: list[tuple[Kernel, int | None]] = []
    for k, kernel in enumerate(kernels):
        if isinstance(kernel, Template):
            if kernel in copies:
                result.append((stored(copies[kernel]), None))
            kernel = _reading(kernel, *sources[kernel])
        result.append((stored(kernel), k))
    return result
