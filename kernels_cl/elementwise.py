"""Map and Depthwise kernels: each thread computes a few neighbouring elements by itself."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from kernels_cl.printer import Printer, unguarded_loads
from kernels_cl.source import HALF, Code, Setting, Signature, fits_half, indented
from kernels_cl.target import Target
from kernels_cl.tile import Tile, ceil_div, elements, with_sum
from onert_py.lowering.build import elementwise_kernel, load_or, reduce
from onert_py.lowering.expr import Expr, apply, node, walk
from onert_py.lowering.forms import Depthwise, Kernel, constant
from onert_py.lowering.fusion import cost
from onert_py.lowering.index import Axis, Index, indices, unravel

LONGEST_UNROLLED_WINDOW = 49
# A multiprocessor hides its latencies with about this many threads; until all have them, small tiles win.
BUSY_THREADS = 512


@dataclass(frozen=True)
class MapTile(Tile):
    vector: int  # neighbouring elements; divides the size, and the last axis if `pixels` is above 1
    pixels: int  # steps along the last axis but one, which it divides; their windows share loads
    threads: int

    def generate(self, kernel: Kernel, setting: Setting) -> Code:
        kind = "depthwise" if isinstance(kernel, Depthwise) else "map"
        if isinstance(kernel, Depthwise):
            kernel = written_out(kernel, setting.target)
        signature, thread = Signature(kernel, setting), Axis(kernel.size // (self.vector * self.pixels))
        places, values = elements(kernel, self._points(thread.index, kernel.shape))
        printer = Printer(signature, {thread: "id"})
        printer.expect(values)
        for load in unguarded_loads(values, lambda load: load.attr.tensor.data is not None and not load.operands):
            printer.value(load)
        printer.lines.append("AWAIT_INPUTS();")
        printer.store(places, values)
        body = f"""ENTRY(THREADS) KERNEL(PARAMETERS) {{
    const {signature.index_type} id = ({signature.index_type})BLOCK * THREADS + THREAD;
    if (id >= {thread.extent}) return;
{indented(printer.lines)}
}}"""
        return signature.code(kind, body, {}, blocks=ceil_div(thread.extent, self.threads), threads=self.threads)

    def _points(self, thread: Index, shape: tuple[int, ...]) -> list[tuple[Index, ...]]:
        if self.pixels == 1:
            return [unravel(thread * self.vector + lane, shape) for lane in range(self.vector)]
        *outer, x, channel = unravel(thread, (*shape[:-2], shape[-2] // self.pixels, shape[-1] // self.vector))
        steps = itertools.product(range(self.pixels), range(self.vector))
        return [(*outer, x * self.pixels + pixel, channel * self.vector + lane) for pixel, lane in steps]


def written_out(kernel: Depthwise, target: Target) -> Kernel:
    """The same kernel with its sum spelled as an expression: a Map, or a Reduce for a long window."""
    weights, bias, window = kernel.weights.data, kernel.bias, kernel.window
    assert weights is not None
    if weights.dtype.kind != "f":
        # Padding reads as the zero point, so the zero point's share is the same everywhere and joins the bias.
        weights = weights.astype(np.int16) - kernel.weights_zero
        bias = (bias - kernel.source_zero * weights.sum((0, 1), np.int64)).astype(np.int32)
        weights = weights.astype(np.int8) if -128 <= weights.min() <= weights.max() < 128 else weights
    elif target.fp16 and fits_half(weights):
        weights = weights.astype(HALF)
    taps, (n, y, x, channel) = constant(weights), indices(kernel.axes)

    def factors(tap: tuple[Index, ...]) -> tuple[Expr, Expr]:
        rows, columns = (
            at * stride + step * dilation - before
            for at, step, stride, dilation, before in zip((y, x), tap, window.stride, window.dilation, window.before)
        )
        return load_or(kernel.source, (n, rows, columns, channel), kernel.source_zero), taps[(*tap, channel)]

    total = constant(bias)[channel]
    if math.prod(window.size) > LONGEST_UNROLLED_WINDOW:
        total += reduce("add", window.size, lambda tap: apply("mul", *factors(tap)))
    else:
        for tap in itertools.product(*map(range, window.size)):
            a, b = factors(tuple(map(Index.of, tap)))
            total = node("mad", total.dtype, (a, b, total)) if total.dtype.kind == "f" else total + a * b
    return elementwise_kernel(kernel.axes, with_sum(kernel.value, total), kernel.out, kernel.operations)


def map_tiles(kernel: Kernel, setting: Setting) -> list[MapTile]:
    """All that fit, the likely best first."""
    target, shape = setting.target, kernel.shape or (1,)
    taps = math.prod(kernel.window.size) if isinstance(kernel, Depthwise) else 0
    itemsize = min(setting.storage(tensor).itemsize for tensor in (kernel.out.tensor, *kernel.reads[:1]))
    # A vector may run across the end of the last axis only if no index needs that axis by itself.
    offsets = [kernel.out.offset, *(expr.attr.offset for expr in walk(kernel.value) if expr.op == "load")]
    flat = not taps and all(len(offset.axes) in (0, len(kernel.out.offset.axes)) for offset in offsets)
    length = kernel.size if flat or (not taps and shape[-1] % 4) else shape[-1]
    work = cost(kernel.value) + 4 * taps  # per element; it bounds the size of the code
    busy = target.units * BUSY_THREADS
    best_elements = min(max(kernel.size / busy, 4 if itemsize == 1 or kernel.size > busy else 2), 16)
    tiles = [
        MapTile(vector, pixels, threads)
        for vector in (1, 2, 4, 8, 16)
        for pixels in ((1, 2, 3, 4, 7) if taps else (1,))
        for threads in {min(threads, target.max_threads) for threads in (64, 128, 256, 512)}
        if length % vector == 0 and vector * itemsize <= 16 and (pixels == 1 or shape[-2] % pixels == 0)
        if threads <= 256 or not taps
        if vector * pixels == 1 or (vector * pixels * work <= 2000 and vector * taps <= 100)
    ]

    def distance(tile: MapTile) -> tuple[float, ...]:
        count, loading = tile.vector * tile.pixels, 1.0
        if isinstance(kernel, Depthwise):  # per element, and a load's time grows with its width
            width = kernel.window.size[1]
            shared = kernel.window.stride[1] * (tile.pixels - 1) + width
            loading = (min(shared, width * tile.pixels) + width) * (1 + tile.vector * itemsize / 4) / count
        # Starting a work-group takes a multiprocessor about as long as a thread's work here does.
        best_threads = max(kernel.size / count / (4 * target.units), 64)
        return abs(math.log2(count / best_elements)) + math.log2(loading), abs(math.log2(tile.threads / best_threads))

    return sorted(tiles, key=distance)
