"""Depthwise convolutions: a tile of neighbouring pixels shares each load of the source."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from onert_jit.builder import Value, kind_of
from onert_jit.epilogue import Pixel, finish
from onert_jit.pixels import Walk
from onert_jit.step import Step, Writer
from onert_jit.target import Target
from onert_py.lowering.forms import Depthwise, constant
from onert_py.lowering.index import Index

UNROLLED_COLUMNS = 7  # taps of one line, whose weights then stay in registers
UNROLLED_TAPS = 9
LEVEL1_BYTES = 20 << 10
SHORTEST_RUN = 128  # bytes of a pixel; shorter ones defeat prefetching


def _choose_tile(kernel: Depthwise, target: Target) -> tuple[float, Walk, int]:
    """(cycles, the walk, vectors of channels)."""
    (batch, height, width, channels), (rows, columns) = kernel.shape, kernel.window.size
    held = columns if columns <= UNROLLED_COLUMNS else 1
    accumulators = min(target.registers - held - 2, 16)
    segment, needed = width if width > 1 else height, -(-channels // target.lanes)
    choices = []
    for pixels in range(1, min(segment, accumulators) + 1):
        window = kernel.window
        loads = len({p * window.stride[1] + k * window.dilation[1] for p in range(pixels) for k in range(held)}) + held
        for vectors in range(1, accumulators // pixels + 1):
            if needed % vectors == 0:
                taps = max(vectors * max(pixels * held, loads) / 2, 3 * held) + vectors * loads / 6
                tile = rows * columns / held * taps + pixels * vectors + 4
                cycles = batch * height * width // segment * -(-segment // pixels) * needed // vectors * tile
                choices.append((cycles, Walk(kernel, segment, pixels), vectors))
    return min(choices, key=lambda choice: choice[0])


class DepthwisePlan:
    def __init__(self, kernel: Depthwise, target: Target) -> None:
        self.kernel, self.lanes = kernel, target.lanes
        self.cycles, self.walk, vectors = _choose_tile(kernel, target)
        self.width, channels = vectors * target.lanes, kernel.shape[3]
        self.blocks = -(-channels // self.width)
        assert kernel.weights.data is not None
        # For each block: the bias, then the taps.
        packed = np.zeros((1 + math.prod(kernel.window.size), self.blocks * self.width), kernel.bias.dtype)
        packed[0, :channels], packed[1:, :channels] = kernel.bias, kernel.weights.data.reshape(-1, channels)
        self.weights = constant(np.ascontiguousarray(packed.reshape(-1, self.blocks, self.width).transpose(1, 0, 2)))

    def generate(self, writer: Writer) -> Step:
        kernel, walk, (height, width) = self.kernel, self.walk, self.kernel.window.size
        blocks = self._blocks_at_once()
        for group, channels in writer.blocks(kernel.shape[3], blocks * self.width, True):
            with walk.each_segment(writer) as segment, walk.each_tile(writer, segment) as pixels:
                for block, count in writer.blocks(channels, self.width, False):
                    self._tile(writer, pixels, group * blocks + block, count)
        return writer.finished(
            name=f"depthwise {height}x{width} to {'x'.join(map(str, kernel.shape))}",
            blocks=self.blocks // blocks,
            cycles=self.cycles,
            weight_bytes=self.weights.size * 4,
            multiply_adds=kernel.size * height * width,
            **walk.facts(),
        )

    def _blocks_at_once(self) -> int:
        """So many go down the image together that a line of the source is still in the first cache when next needed."""
        window, width = self.kernel.window, self.kernel.source.shape[2]
        if window.size[0] <= window.stride[0] + 1:  # too little is read twice
            return self.blocks
        nbytes = ((window.size[0] - 1) * window.dilation[0] + window.stride[0] + 1) * width * 4 * self.width
        choices = [k for k in range(1, self.blocks + 1) if self.blocks % k == 0 and 4 * k * self.width >= SHORTEST_RUN]
        return max((k for k in choices if k * nbytes <= LEVEL1_BYTES), default=min(choices, default=self.blocks))

    def _tap_lines(self, writer: Writer, sums: list[Value]) -> Iterator[tuple[Index, list[Index]]]:
        """(tap y, the taps x that are handled together)."""
        rows, columns = self.kernel.window.size
        if rows * columns <= UNROLLED_TAPS and columns <= UNROLLED_COLUMNS:
            yield from ((Index.of(y), [*map(Index.of, range(columns))]) for y in range(rows))
            return
        held = columns if columns <= UNROLLED_COLUMNS else 1
        with writer.loop(0, rows, rows, sums) as y, writer.loop(0, columns // held, columns // held, sums) as x:
            yield y, [x + k for k in range(held)]

    def _tile(self, writer: Writer, pixels: list[Pixel], block: Index, count: int) -> None:
        kernel, window, source = self.kernel, self.kernel.window, self.kernel.source.tensor
        assert source is not None
        kind, (_, _, line, pitch), itemsize = kind_of(source.dtype), kernel.source.shape, source.dtype.itemsize
        vectors = [(first, min(self.lanes, count - first)) for first in range(0, count, self.lanes)]
        first_pixel = self.walk.window_start(pixels[0])
        distances = [(self.walk.window_start(pixel) - first_pixel).constant for pixel in pixels]

        def weights(row: Index | int, first: int, lanes: int) -> Value:
            element = (block * self.weights.shape[1] + row) * self.width + first
            return writer.load(writer.pinned(writer.address(self.weights, element)), kind, lanes)

        sums = [weights(0, *vector) for vector in vectors] * len(pixels)
        for y, xs in self._tap_lines(writer, sums):
            tap = (y * window.dilation[0] * line + xs[0] * window.dilation[1]) * pitch
            start = writer.pinned(writer.address(source, first_pixel + tap + block * self.width))
            users = defaultdict(list)  # of each source pixel
            for p, distance in enumerate(distances):
                for k in range(len(xs)):
                    users[distance + k * window.dilation[1] * pitch].append((p, k))
            for v, (first, lanes) in enumerate(vectors):
                taps = [weights(1 + y * window.size[1] + x, first, lanes) for x in xs]
                for distance in sorted(users):
                    value = writer.load(writer.offset(start, (distance + first) * itemsize), kind, lanes)
                    for p, k in users[distance]:
                        sums[p * len(vectors) + v] = writer.multiply_add(value, taps[k], sums[p * len(vectors) + v])
        rows = [sums[p * len(vectors) : (p + 1) * len(vectors)] for p in range(len(pixels))]
        finish(kernel, writer, pixels, block * self.width, count, rows)
