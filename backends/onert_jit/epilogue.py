"""How a template ends a tile: from sums to stored values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from onert_jit.builder import Value
from onert_jit.image import Image
from onert_jit.quantized import addend_of, plus
from onert_jit.renderer import Renderer
from onert_jit.step import Writer
from onert_jit.target import UINT8
from onert_py.lowering.expr import Expr
from onert_py.lowering.forms import Template, Tensor, constant
from onert_py.lowering.index import Axis, Index, ravel, unravel
from onert_py.lowering.quantized import Table

Pixel = tuple[Index, ...]  # n, y, x


def _renderer(kernel: Template, writer: Writer, at: Sequence[Index], lane: Axis, total: Value) -> Renderer:
    renderer = Renderer(writer, dict(zip(kernel.axes, at)), lane)
    renderer.known[kernel.sum] = total
    return renderer


def _before_clamp(value: Expr, dtype: np.dtype) -> tuple[Expr, int, tuple[int, int]]:
    """(x, addend, bounds), where the value is x + addend kept within the bounds."""
    (x, addend), limits = addend_of(value), np.iinfo(dtype)
    if x.op == "min" and x.args[0].op == "max" and x.args[1].op == x.args[0].args[1].op == "const":
        low, high = x.args[0].args[1].attr, x.args[1].attr
        if limits.min <= low + addend <= high + addend <= limits.max and (
            not addend or max(-low, high, abs(addend)) < 1024
        ):
            return x.args[0].args[0], addend, (low + addend, high + addend)
    return value, 0, (limits.min, limits.max)


@functools.lru_cache(maxsize=4)
def _byte_table(table: Table, addend: int) -> Tensor:
    return constant((table.values.astype(np.int64) + addend).astype(UINT8))


class _Packer:
    """Collects vectors of narrow integers until they fill a register, which takes a third of the instructions."""

    def __init__(self, kernel: Template, writer: Writer) -> None:
        self.writer, self.tensor = writer, kernel.out.tensor
        value, self.dtype, self.table = kernel.value, self.tensor.dtype, None
        lookup, amount = addend_of(value)
        if (
            lookup.op == "lookup"
            and self.dtype.itemsize == 1
            and writer.target.moves_bytes
            and not writer.target.is_emulated
        ):
            self.table = _byte_table(lookup.attr, amount)
            value, self.dtype = plus(lookup.args[0], -lookup.attr.first), UINT8
        self.value, self.addend, self.bounds = _before_clamp(value, self.dtype)
        self._waiting: list[tuple[Index, Value]] = []

    def add(self, offset: Index, renderer: Renderer) -> None:
        self._waiting.append((offset, self.writer.splat(renderer.value(self.value), renderer.lane.extent)))
        if len(self._waiting) * self.tensor.dtype.itemsize == 4:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        writer, lanes = self.writer, self.writer.target.lanes
        (offsets, values), self._waiting = zip(*self._waiting), []
        packed, first = writer.narrowed(values, self.addend, self.bounds, self.dtype), 0
        if self.table:
            packed = writer.translated(writer.address(self.table, Index.of(0)), packed)
        while first < len(offsets):
            count = next(
                n
                for n in (4, 2, 1)
                if offsets[first : first + n] == tuple(offsets[first] + k * lanes for k in range(n))
            )
            part = writer.shuffle(packed, range(first * lanes, (first + count) * lanes))
            writer.store(writer.address(self.tensor, offsets[first]), part)
            first += count


def finish(
    kernel: Template,
    writer: Writer,
    pixels: Sequence[Pixel],
    channel: Index,
    count: int,
    sums: Sequence[Sequence[Value]],
) -> None:
    """For `count` channels from `channel` on. Each pixel's sums lie end to end in its vectors."""
    target, dtype = writer.target, kernel.out.tensor.dtype
    is_narrow = dtype.kind in "iu" and dtype.itemsize < 4
    packer = _Packer(kernel, writer) if is_narrow and target.is_x86 else None
    together = 2 if is_narrow and not packer else 1
    order = list(itertools.product(range(len(pixels)), range(0, len(sums[0]), together)))
    if isinstance(image := kernel.out.tensor, Image) and image.planes > 1:  # neighbours in memory come in a row
        order.sort(key=lambda place: place[1])
    for p, k in order:
        total, first = writer.joined(sums[p][k : k + together]), k * target.lanes
        lane = Axis(min(total.lanes, count - first))
        at = *pixels[p], channel + first + lane.index
        renderer = _renderer(kernel, writer, at, lane, writer.shuffle(total, range(lane.extent)))
        if packer and lane.extent == target.lanes and (offset := renderer.start_of_run(kernel.out)):
            packer.add(offset, renderer)
        else:
            renderer.store(kernel.out, renderer.value(kernel.value))
    if packer:
        packer.flush()


def finish_together(kernel: Template, writer: Writer, pixels: Sequence[Pixel], total: Value) -> None:
    """For all channels of neighbouring pixels, whose sums are in one vector."""
    lane, (*shape, channels), (n, y, x) = Axis(total.lanes), kernel.shape, pixels[0]
    step = lane.index // channels
    pixel = (n, y, x + step) if pixels[-1][:2] == (n, y) else unravel(ravel(pixels[0], shape) + step, shape)
    renderer = _renderer(kernel, writer, (*pixel, lane.index % channels), lane, total)
    renderer.store(kernel.out, renderer.value(kernel.value))
