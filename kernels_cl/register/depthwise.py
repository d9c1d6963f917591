"""Depthwise kernels: a vector of channels for a few neighbouring pixels, which share their loads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kernels_cl.register.printer import VectorPrinter, loop
from kernels_cl.register.sweep import Cut, SweepTile, lanes_of, store_at, sweeps, with_plain_arithmetic
from kernels_cl.source import Code, Setting, Signature
from kernels_cl.tile import Tile, ceil_div, with_sum
from onert_py.lowering.expr import FLOAT32, Expr, cast, guard, within
from onert_py.lowering.forms import Depthwise, constant
from onert_py.lowering.index import Axis, Index, unravel


@dataclass(frozen=True)
class DepthwiseTile(SweepTile):
    """8-bit operands are multiplied as floats, which is exact: no window here is long enough to reach 2**24."""

    width: int
    pixels: int

    def generate(self, kernel: Depthwise, setting: Setting) -> Code:
        signature, window, (batch, height, width, channels) = Signature(kernel, setting), kernel.window, kernel.shape
        assert kernel.weights.data is not None
        weights = constant(kernel.weights.data.astype(np.float32) - kernel.weights_zero)
        across, cut = Cut(width, self.pixels), Cut(channels, self.width)
        outer, tap_y = Axis(batch * height * across.step.extent), Axis(window.size[0])
        n, y, x_step = unravel(outer.index, (batch, height, across.step.extent))
        printer = VectorPrinter(signature, {outer: "outer", cut.step: "inner", across.step: "across"}, cut.lane)
        printer.lines.append(f"const {signature.index_type} across = {printer.index(x_step)};")
        printer.lines.append(f"float{printer.width} {', '.join(f'sum{k} = 0.0f' for k in range(self.pixels))};")

        row = y * window.stride[0] + tap_y.index * window.dilation[0] - window.before[0]
        taps = printer.nested({tap_y: "tap"})
        taps.lines.append(f"if (!{taps.value(within(row, 0, kernel.source.shape[1]))}) continue;")
        for pixel in range(self.pixels):
            for tap_x in range(window.size[1]):
                column = (across.start + pixel) * window.stride[1] + tap_x * window.dilation[1] - window.before[1]
                factors = _centred(kernel, (n, row, column, cut.position)), weights[tap_y.index, tap_x, cut.position]
                taps.expect(factors)
                taps.lines.append(f"ACCUMULATE(sum{pixel}, {', '.join(map(taps.vector, factors))})")
        printer.lines += loop("tap", tap_y.extent, taps.lines)

        plain, bias = with_plain_arithmetic(kernel), constant(kernel.bias)[cut.position]
        for pixel in range(self.pixels):
            total = cast(printer.bind_sum(FLOAT32, f"sum{pixel}"), bias.dtype) + bias
            point = (n, y, across.start + pixel, cut.position)
            store_at(printer, replace(plain, value=with_sum(plain.value, total)), point)
        return self.code("vector_depthwise", signature, outer, cut.step, printer.lines)


def _centred(kernel: Depthwise, at: tuple[Index, ...]) -> Expr:
    value = cast(kernel.source[at] - kernel.source_zero, FLOAT32)
    return guard(within(at[2], 0, kernel.source.shape[2]), value, 0.0)


def depthwise_tiles(kernel: Depthwise, setting: Setting) -> list[Tile]:
    """The likely best first."""
    target, width, window = setting.target, kernel.shape[2], kernel.window
    lanes = lanes_of(target)

    def work(pixels: int) -> float:
        """Per row of taps: the loads of source and weights, and the products."""
        columns = {
            x * window.stride[1] + tap * window.dilation[1] for x in range(pixels) for tap in range(window.size[1])
        }
        return ceil_div(width, pixels) * (4 + len(columns) + window.size[1] * (pixels + 1))

    choices = sorted(range(1, min(width, 8 if target.is_cpu else 4) + 1), key=work)
    return [
        DepthwiseTile(threads, ceil_div(steps, 2), lanes, pixels)
        for pixels in choices
        for threads, steps in sweeps(target, ceil_div(math.prod(kernel.shape), lanes * pixels))
    ]
