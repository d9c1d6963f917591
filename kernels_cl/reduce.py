"""Reduce kernels: several threads share a row, first for its reductions and then for its elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernels_cl.printer import VALUE_NAMES, Printer, literal, operation
from kernels_cl.source import Code, Setting, Signature, indented
from kernels_cl.tile import Tile, ceil_div, elements, power_of_two_above
from onert_py.lowering.expr import Expr, identity, substitute, walk
from onert_py.lowering.forms import Reduce
from onert_py.lowering.index import Axis, unravel
from onert_py.lowering.quantized import expander

WARP = 32
SERIAL_JOIN = 8  # partial results that every lane joins by itself, which saves the last barriers


@dataclass(frozen=True)
class ReduceTile(Tile):
    lanes: int  # threads to a row
    rows: int  # to a work-group
    along: bool  # whether neighbouring threads take the same row, which suits rows that are contiguous

    def generate(self, kernel: Reduce, setting: Setting) -> Code:
        signature, rank = Signature(kernel, setting), kernel.row_rank
        row = Axis(math.prod(kernel.shape[:rank]))
        row_at = unravel(row.index, kernel.shape[:rank])
        # Reductions no longer depend on anything but `row`, so each element's expression holds the very same nodes.
        kernel = replace(kernel, value=substitute(expander()(kernel.value), dict(zip(kernel.axes, row_at))))
        printer = Printer(signature, {row: "row"})
        for number, reduction in enumerate(kernel.reductions):
            self._reduce(printer, reduction, f"total{number}", setting)

        step, points = self._steps(kernel.shape[rank:], 4)
        places, values = elements(kernel, [(*row_at, *point) for point in points])
        inner = printer.nested({step: "step"})
        inner.expect(values)
        inner.store(places, values)
        printer.lines += [f"if (own_row < {row.extent})", *self._loop(step, inner.lines, signature)]

        threads, index_type = self.lanes * self.rows, signature.index_type
        local_bytes = 8 * threads + 16 if any("BARRIER" in line for line in printer.lines) else 0
        lane, slot = (f"% {self.lanes}", f"/ {self.lanes}") if self.along else (f"/ {self.rows}", f"% {self.rows}")
        body = f"""ENTRY(THREADS) KERNEL(PARAMETERS) {{
    {f"LOCAL_MEMORY(memory, {local_bytes // 16});" if local_bytes else ""}
    const int lane = THREAD {lane}, slot = THREAD {slot};
    // Spare threads repeat the last row, since all must reach the barriers.
    const {index_type} own_row = ({index_type})BLOCK * {self.rows} + slot;
    const {index_type} row = min(own_row, ({index_type}){row.extent - 1});
    AWAIT_INPUTS();
{indented(printer.lines)}
}}"""
        blocks = ceil_div(row.extent, self.rows)
        return signature.code("reduce", body, {}, blocks=blocks, threads=threads, local_bytes=local_bytes)

    def _steps(self, shape: Sequence[int], widest: int) -> tuple[Axis, list[tuple]]:
        """A loop over `shape`, and the points that one of its steps takes."""
        size = math.prod(shape)
        vector = math.gcd(size, widest) if self.along and size >= 2 * self.lanes else 1
        step = Axis(size // vector)
        return step, [unravel(step.index * vector + lane, shape) for lane in range(vector)]

    def _loop(self, step: Axis, lines: list[str], signature: Signature) -> list[str]:
        trips = ceil_div(step.extent, self.lanes)
        unroll = trips if trips * len(lines) <= 400 else 4
        return [
            f'_Pragma("unroll {unroll}") for (int trip = 0; trip < {trips}; trip++) {{',
            f"    const {signature.index_type} step = ({signature.index_type})trip * {self.lanes} + lane;",
            f"    if ({'true' if step.extent % self.lanes == 0 else f'step < {step.extent}'}) {{",
            *(" " * 8 + line for line in lines),
            "    }",
            "}",
        ]

    def _reduce(self, printer: Printer, reduction: Expr, total: str, setting: Setting) -> None:
        (kind, axes), dtype = reduction.attr, reduction.dtype
        c_type = VALUE_NAMES[dtype.name]

        def join(a: str, b: str) -> str:
            return f"{{ const {c_type} other = {b}; {a} = {operation(kind, dtype, [a, 'other'])}; }}"

        step, points = self._steps([axis.extent for axis in axes], 4)
        terms = [substitute(reduction.args[0], dict(zip(axes, point))) for point in points]
        inner = printer.nested({step: "step"})
        inner.expect(terms)
        joins = [join(total, inner.value(term)) for term in terms]
        lines = printer.lines
        lines.append(f"{c_type} {total} = {literal(identity(kind, dtype).attr, dtype)};")
        lines += self._loop(step, inner.lines + joins, printer.signature)
        printer.bind(reduction, total)

        shuffled = min(self.lanes, WARP) if self.along and setting.target.has_shuffles else 1
        for bit in range(shuffled.bit_length() - 1):
            lines.append(join(total, f"__shfl_xor_sync(0xffffffffu, {total}, {1 << bit})"))
        partials = self.lanes // shuffled
        if partials == 1:
            return

        def partial(number: object) -> str:
            at = f"slot * {partials} + {number}" if self.along else f"({number}) * {self.rows} + slot"
            return f"((LOCAL {'int' if c_type == 'bool' else c_type}*)memory)[{at}]"

        lines += [f"if (lane % {shuffled} == 0) {partial(f'lane / {shuffled}')} = {total};", "BARRIER();"]
        left = partials
        while left > (SERIAL_JOIN if shuffled == 1 else WARP):
            left //= 2
            lines += [f"if (lane < {left}) {join(partial('lane'), partial(f'lane + {left}'))}", "BARRIER();"]
        lines.append(f"{total} = {partial(0)};")
        lines += [f"UNROLL for (int k = 1; k < {left}; k++) {join(total, partial('k'))}", "BARRIER();"]


def _is_contiguous(reduction: Expr) -> bool:
    """Whether the reduction's terms lie closer together in memory than its rows do."""
    axes = set(reduction.attr.axes)
    for expr in walk(reduction.args[0]):
        if expr.op == "load" and expr.axes & axes and expr.attr.tensor.data is None:
            nearest, _ = expr.attr.offset.ordered_terms()[-1]
            return bool(nearest.axes & axes)
    return True


def reduce_tiles(kernel: Reduce, setting: Setting) -> list[ReduceTile]:
    """All that fit, the likely best first."""
    target, rows = setting.target, math.prod(kernel.shape[: kernel.row_rank])
    length = max(kernel.size // rows, *(reduction.attr.size for reduction in kernel.reductions))
    along = _is_contiguous(max(kernel.reductions, key=lambda reduction: reduction.attr.size))
    # As many lanes as it takes to occupy the device, while each still has something to do.
    useful = power_of_two_above(ceil_div(length, 4))
    best = min(useful, max(power_of_two_above(target.units * 512 // rows), WARP if along else 1))
    tiles = [
        ReduceTile(lanes, threads // lanes, along)
        for threads in (32, 64, 128, 256, 512, 1024)
        for lanes in (1 << bit for bit in range(11))
        if lanes <= min(threads, 4 * useful) and threads <= max(target.max_threads, WARP)
    ]

    def distance(tile: ReduceTile) -> tuple[float, ...]:
        scattered = not along and tile.rows < min(rows, 8)  # less than a memory transaction
        return scattered, abs(math.log2(tile.lanes / best)), abs(math.log2(tile.lanes * tile.rows / 256))

    return sorted(tiles, key=distance)
