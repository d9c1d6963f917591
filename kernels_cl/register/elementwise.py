"""Map and Reduce kernels. The lanes run along the last axes, or else along each reduction."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from kernels_cl.printer import VALUE_NAMES, operation
from kernels_cl.reduce import _is_contiguous
from kernels_cl.register.printer import VectorPrinter, loop
from kernels_cl.register.sweep import Cut, SweepTile, lanes_of, store_at, sweeps, with_plain_arithmetic
from kernels_cl.source import Code, Setting, Signature
from kernels_cl.tile import Tile, ceil_div
from onert_py.lowering.expr import Expr, Rewriter, substitute, walk
from onert_py.lowering.forms import Kernel, Reduce
from onert_py.lowering.fusion import cost
from onert_py.lowering.index import Axis, Index, unravel


@dataclass(frozen=True)
class VectorTile(SweepTile):
    """Each lane is an element, and does its own reductions."""

    width: int
    rank: int  # how many of the last axes the lanes run along, as one

    def point(self, kernel: Kernel) -> tuple[Axis, Cut, tuple[Index, ...]]:
        split = len(kernel.shape) - self.rank
        leading, trailing = kernel.shape[:split], kernel.shape[split:]
        outer, cut = Axis(math.prod(leading)), Cut(math.prod(trailing), self.width)
        return outer, cut, (*unravel(outer.index, leading), *unravel(cut.position, trailing))

    def generate(self, kernel: Kernel, setting: Setting) -> Code:
        signature, (outer, cut, point) = Signature(kernel, setting), self.point(kernel)
        printer = VectorPrinter(signature, {outer: "outer", cut.step: "inner"}, cut.lane)
        store_at(printer, with_plain_arithmetic(kernel), point)
        return self.code("vector_map", signature, outer, cut.step, printer.lines)

    def work(self, kernel: Kernel) -> float:
        """Roughly the instructions in all. An access that is not to neighbours is one per lane."""
        outer, cut, point = self.point(kernel)
        moved, lane = Rewriter(dict(zip(kernel.axes, point))), cut.lane
        value = moved(kernel.value)
        offsets = [moved.index(kernel.out.offset), *(expr.attr.offset for expr in walk(value) if expr.op == "load")]
        steps = [offset.step(lane) for offset in offsets]
        scattered = sum(4 if step is None else 2 * (step not in (0, 1)) for step in steps)
        per_step = 2 + sum(lane in expr.axes for expr in walk(value)) + scattered * lane.extent
        return outer.extent * (cost(value) / 2 + cut.step.extent * per_step)


@dataclass(frozen=True)
class RowTile(SweepTile):
    """A work-item takes whole rows: first each reduction in vectors, then the elements."""

    width: int

    def generate(self, kernel: Reduce, setting: Setting) -> Code:
        signature, rank = Signature(kernel, setting), kernel.row_rank
        row, cut = Axis(math.prod(kernel.shape[:rank])), Cut(math.prod(kernel.shape[rank:]), self.width)
        row_at = unravel(row.index, kernel.shape[:rank])
        value = substitute(with_plain_arithmetic(kernel).value, dict(zip(kernel.axes, row_at)))
        kernel = replace(kernel, value=value)
        printer = VectorPrinter(signature, {row: "outer"}, cut.lane)
        for reduction in kernel.reductions:
            printer.bind(reduction, self._reduce(printer, reduction))
        inner = printer.nested({cut.step: "step"})
        store_at(inner, kernel, (*row_at, *unravel(cut.position, kernel.shape[rank:])))
        lines = printer.lines + loop("step", cut.step.extent, inner.lines, signature.index_type)
        return self.code("vector_rows", signature, row, Axis(1), lines)

    def _reduce(self, printer: VectorPrinter, reduction: Expr) -> str:
        """Whole vectors first and then single terms, since an overlap would count some twice."""
        (kind, axes), dtype = reduction.attr, reduction.dtype
        vectors, rest = divmod(reduction.attr.size, self.width)
        partials = []
        for start, count, width in ((0, vectors, self.width), (vectors * self.width, rest, 1)):
            if not count:
                continue
            step, lane = Axis(count), Axis(width)
            point = unravel(step.index * width + lane.index + start, [axis.extent for axis in axes])
            term = substitute(reduction.args[0], dict(zip(axes, point)))
            outside = printer.nested({})
            outside.use_lane(lane)
            total, inner = outside.new_total(kind, term), outside.nested({step: "step"})
            inner.expect([term])
            lines = loop("step", count, inner.joined(kind, term, total), printer.signature.index_type)
            printer.lines += outside.lines + lines
            if lane in term.axes and (kind, dtype.kind) == ("add", "i"):
                # LLVM 14 gets the range of a sum across widened bytes wrong, and drops the clamps that follow it.
                printer.lines.append(f"volatile {outside.c_type(term)} {total}_opaque = {total};")
                total = printer.declare(outside.c_type(term), f"{total}_opaque")
            partials += [f"{total}.s{k:x}" for k in range(width)] if lane in term.axes else [total] * width
        while len(partials) > 1:
            partials = [*partials[2:], printer.declare(VALUE_NAMES[dtype.name], operation(kind, dtype, partials[:2]))]
        return partials[0]


def vector_tiles(kernel: Kernel, setting: Setting) -> list[Tile]:
    """The likely best first."""
    target, rank = setting.target, len(kernel.shape)
    width, by_rows = lanes_of(target), list[Tile]()
    if isinstance(kernel, Reduce):
        rows, longest = math.prod(kernel.shape[: kernel.row_rank]), max(kernel.reductions, key=lambda r: r.attr.size)
        by_rows = [RowTile(*sweep, width) for sweep in sweeps(target, rows)]
        if rows < kernel.size:
            return by_rows
    by_lanes = [
        VectorTile(*sweep, width, merged)
        for merged in range(min(rank, 1), rank + 1)
        for sweep in sweeps(target, ceil_div(kernel.size, width))
    ]
    by_lanes.sort(key=lambda tile: tile.work(kernel))
    return [*by_rows, *by_lanes] if by_rows and _is_contiguous(longest) else [*by_lanes, *by_rows]
