"""The inner loops of a Contract's register tile."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onert_jit.builder import Register, Value, kind_of, literal
from onert_jit.image import Image
from onert_jit.pairs import WINDOW
from onert_jit.step import Writer
from onert_jit.tiles import LONGEST_UNROLLED_SPAN
from onert_py.lowering.expr import FLOAT32
from onert_py.lowering.index import Index

if TYPE_CHECKING:
    from onert_jit.contract import ContractPlan

UNROLLED_PRODUCTS = 48  # instructions per turn of the inner loop


class Accumulation:
    """Adds a whole window's products to `sums`, which hold a row of vectors for each pixel."""

    def __init__(self, plan: ContractPlan, writer: Writer, starts: Sequence[Value], sums: list[Value]) -> None:
        self.plan, self.writer, self.starts, self.sums = plan, writer, starts, sums
        self.dot, self.lanes, self.across = plan.dot, plan.target.lanes, len(sums) // len(starts)
        self._source = self._weights = Index.of(0)  # where the current run starts, in elements

    def add_window(self, first_weight: Index, tile: Index) -> None:
        plan, writer, sums, source = self.plan, self.writer, self.sums, self.plan.kernel.source.tensor
        # Past a run's end the weights are zero. Integers in the arena may be read there, but a float could be NaN.
        may_overrun = isinstance(source, Image) and source.dtype != FLOAT32 and not plan.sums_source
        rest = 0 if may_overrun else plan.run % plan.unit
        steps, span = plan.steps - bool(rest), self.dot.span
        unrolled = max(UNROLLED_PRODUCTS // (len(sums) * (1 if self.dot.accumulates else 2)) // span, 1) * span
        turns = steps // unrolled if steps > unrolled * (1 if span > LONGEST_UNROLLED_SPAN else 2) else 0
        with (
            writer.loop(0, plan.taps[0], plan.taps[0], sums) as tap_y,
            writer.loop(0, plan.taps[1], plan.taps[1], sums) as tap_x,
        ):
            self._source = tap_y * plan.tap_strides[0] + tap_x * plan.tap_strides[1]
            self._weights = first_weight + (tap_y * plan.taps[1] + tap_x) * plan.steps * plan.width * plan.unit
            if turns:
                with writer.loop(0, turns, turns, sums) as turn:
                    if plan.prefetching_tiles:
                        self._prefetch(turn * unrolled, unrolled, tile)
                    self._steps(turn * unrolled, unrolled)
            self._steps(Index.of(turns * unrolled), steps - turns * unrolled)
            if rest:
                self._steps(Index.of(steps), 1, rest)

    def _prefetch(self, first: Index, number: int, tile: Index) -> None:
        """While tiles pass by a block of weights, each fetches its share of these steps of the next block."""
        plan, writer, step = self.plan, self.writer, self.plan.width * self.plan.unit
        lines = -(-number * step * plan.weights.dtype.itemsize // (64 * plan.prefetching_tiles))
        start = writer.address(plan.weights, self._weights + first * step + math.prod(plan.weights.shape[2:]))
        for line in range(lines):
            writer.prefetch(writer.offset(start, (tile % plan.prefetching_tiles * lines + line) * 64))

    def _steps(self, first: Index, number: int, taken: int | None = None) -> None:
        writer, sums, span = self.writer, self.sums, self.dot.span
        for start in range(0, number, span):
            count = min(span, number - start)
            if count > LONGEST_UNROLLED_SPAN:
                self._long_span(first + start, count)
                continue
            columns = [self._columns(first + start + k) for k in range(count)]
            for p, pixel in enumerate(self.starts):
                xs = [self._broadcast(pixel, first + start + k, taken) for k in range(count)]
                for v, weights in enumerate(zip(*columns), p * self.across):
                    if span == 1:
                        sums[v] = writer.dot(self.dot, xs[0], weights[0], sums[v])
                    else:
                        sums[v] = writer.widened(
                            functools.reduce(writer.add, map(writer.pair_products, xs, weights)), sums[v]
                        )

    def _long_span(self, first: Index, count: int) -> None:
        """The 16-bit sums take the registers, and the wide ones wait on the stack."""
        writer, parts = self.writer, [literal(0, "i16", 2 * self.lanes)] * len(self.sums)

        def step(at: Index) -> None:
            columns = self._columns(at)
            for p, pixel in enumerate(self.starts):
                x = self._broadcast(pixel, at)
                for v, column in enumerate(columns, p * self.across):
                    parts[v] = writer.add(parts[v], writer.pair_products(x, column))

        with writer.loop(0, count // 2, count // 2, parts) as turn:
            step(first + 2 * turn)
            step(first + 2 * turn + 1)
        if count % 2:
            step(first + count - 1)
        self.sums[:] = map(writer.widened, parts, self.sums)

    def add_extra_steps(self, first_vector: Index) -> None:
        """What was cut off the weights; see pairs.py."""
        writer, lanes = self.writer, self.lanes
        assert self.plan.extra_steps
        firsts, offsets, operands = self.plan.extra_steps
        for v in range(self.across):
            start, stop = (
                writer.resize(writer.load(writer.address(firsts, first_vector + v + k), "i32"), "i64") for k in (0, 1)
            )
            own = self.sums[v :: self.across]
            with writer.when(writer.binary("icmp slt", start, stop), own), writer.loop(start, stop, 1 << 30, own) as k:
                offset = Register(writer.load(writer.address(offsets, k), "i32"), 1 << 30).index
                order, weights = (
                    writer.load(writer.address(operands, (2 * k + part) * 4 * lanes), "i8", 4 * lanes)
                    for part in (0, 1)
                )
                for p, pixel in enumerate(self.starts):
                    window = writer.load(writer.offset(pixel, offset), "i8", WINDOW)
                    window = writer.shuffle(window, [lane % WINDOW for lane in range(4 * lanes)])
                    own[p] = writer.widened(writer.pair_products(writer.picked(window, order), weights), own[p])
            self.sums[v :: self.across] = own

    def _columns(self, step: Index) -> list[Value]:
        """The weights of one step."""
        plan, writer, stored, lanes = self.plan, self.writer, self.plan.weights.dtype, self.lanes * self.dot.depth
        first, columns = self._weights + step * plan.width * plan.unit, []
        for v in range(self.across - plan.sums_source):
            value = writer.load(writer.pinned(writer.address(plan.weights, first + v * lanes)), kind_of(stored), lanes)
            columns.append(writer.convert("fpext" if stored.kind == "f" else "sext", value, kind_of(self.dot.weights)))
        return columns + [literal(1, "i8", lanes)] * plan.sums_source

    def _broadcast(self, pixel: Value, step: Index, taken: int | None = None) -> Value:
        """A unit of source elements, repeated across a vector. If only some are `taken`, zeros fill it up."""
        writer, unit, itemsize = self.writer, self.plan.unit, self.dot.source.itemsize
        address = writer.pinned(writer.offset(pixel, (self._source + step * unit) * itemsize))
        kind, total = kind_of(self.dot.source), self.lanes * self.dot.depth
        if not taken and 1 < unit <= 8 // itemsize:  # as one number, which the processor broadcasts as it loads
            repeated = writer.splat(writer.load(address, f"i{8 * unit * itemsize}"), total // unit)
            return writer.convert("bitcast", repeated, kind, total)
        taken = taken or unit
        order = [min(lane % unit, taken) for lane in range(total)]
        return writer.shuffle(writer.load(address, kind, taken), order, literal(0, kind, taken))
