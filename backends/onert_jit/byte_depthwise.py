"""8-bit depthwise convolutions on the byte dot product.

The source lies in planes of one vector's channels. So one load holds a quad of neighbouring pixels, and one shuffle
puts the quad of each channel in a lane. A line of three taps is then one dot product, and two pixels share its quad.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onert_jit.builder import Value
from onert_jit.epilogue import Pixel, finish
from onert_jit.image import Image
from onert_jit.pixels import Walk
from onert_jit.step import Step, Writer
from onert_jit.target import INT8, Target
from onert_py.lowering.forms import Depthwise, Template, constant
from onert_py.lowering.index import Index, ravel

MOST_COLUMNS = 32
UNROLLED_ROWS = 3
MOST_SUMS = 16

Pattern = tuple[int, ...]  # for each pixel of a quad, its tap; -1 for none


class Cover(NamedTuple):
    """The dot products of one line of taps, for a tile."""

    cycles: float  # for the whole kernel
    pixels: int
    vectors: int
    products: list[tuple[int, int, Pattern]]  # where the quad starts, the output pixel, the taps


def _products(pixels: int, columns: int, stride: int, dilation: int, step: int) -> Iterator[tuple[int, int, Pattern]]:
    """With quads that start at multiples of `step`."""
    for p in range(pixels):
        taps = {p * stride + k * dilation: k for k in range(columns)}
        while taps:
            start = min(taps) // step * step
            yield start, p, tuple(taps.pop(start + k, -1) for k in range(4))


@functools.lru_cache(maxsize=256)
def _best(shape: tuple[int, ...], size: tuple[int, int], stride: int, dilation: int, parts: int, lanes: int) -> Cover:
    (batch, height, width, channels), covers = shape, []
    planes = -(-channels // lanes)
    for pixels in range(1, min(width, MOST_SUMS) + 1):
        for step in (1, 2, 4):
            products = sorted(_products(pixels, size[1], stride, dilation, step))
            quads, patterns = (len({product[k] for product in products}) for k in (0, 2))
            for vectors in (k for k in (1, 2, 4) if planes % k == 0 and k * pixels <= MOST_SUMS):
                line = (len(products) * parts + quads + patterns * parts / 2) / 3
                tile = vectors * (size[0] * line + pixels) + -(-vectors * pixels // 4) * (1 + 1 / vectors) + 4
                tiles = batch * height * -(-width // pixels) * planes // vectors
                covers.append(Cover(tiles * tile, pixels, vectors, products))
    return min(covers)


def _parts(kernel: Template) -> list[np.ndarray]:
    """Signed bytes that add up to the weights less their zero point."""
    assert kernel.weights.data is not None
    rest, parts = kernel.weights.data.astype(np.int16) - kernel.weights_zero, list[np.ndarray]()
    while not parts or rest.any():
        parts.append(rest.clip(-128, 127).astype(INT8))
        rest = rest - parts[-1]
    return parts


def cover(kernel: Template, target: Target) -> Cover | None:
    """None where too few taps share a quad."""
    (_, columns), (_, stride), (_, dilation), _ = window = kernel.window
    if not isinstance(kernel, Depthwise) or kernel.source.dtype.itemsize > 1 or not target.byte_dot:
        return None
    if not 1 < columns <= MOST_COLUMNS or dilation > 2 or kernel.shape[2] == 1:
        return None
    return _best(kernel.shape, window.size, stride, dilation, len(_parts(kernel)), target.lanes)


class ByteDepthwisePlan:
    def __init__(self, kernel: Depthwise, chosen: Cover, target: Target) -> None:
        self.kernel, self.cover, self.lanes = kernel, chosen, target.lanes
        self.walk, self.width = Walk(kernel, kernel.shape[2], chosen.pixels), chosen.vectors * target.lanes
        self.patterns = sorted({pattern for *_, pattern in chosen.products})
        channels = kernel.shape[3]
        # (part, tap y, tap x, channel). The last tap, which -1 selects, is zero.
        parts = np.pad(_parts(kernel), [(0, 0), (0, 0), (0, 1), (0, -channels % self.width)])
        quads = parts[:, :, self.patterns].reshape(*parts.shape[:2], len(self.patterns), 4, -1, self.lanes)
        self.weights = constant(np.ascontiguousarray(quads.transpose(4, 1, 2, 0, 5, 3)))
        bias = np.pad(kernel.bias, (0, -channels % self.width))
        self.bias = constant(bias - kernel.source_zero * parts.sum((0, 1, 2), np.int32))

    def generate(self, writer: Writer) -> Step:
        kernel, walk, (height, width) = self.kernel, self.walk, self.kernel.window.size
        with walk.each_segment(writer) as segment:
            for block, count in writer.blocks(kernel.shape[3], self.width, True):
                with walk.each_tile(writer, segment) as pixels:
                    self._tile(writer, pixels, block, count)
        return writer.finished(
            name=f"depthwise {height}x{width} to {'x'.join(map(str, kernel.shape))}",
            blocks=self.bias.size // self.width,
            cycles=self.cover.cycles,
            weight_bytes=self.weights.size,
            multiply_adds=kernel.size * height * width,
            is_integer=True,
            **walk.facts(),
        )

    def _tile(self, writer: Writer, pixels: list[Pixel], block: Index, count: int) -> None:
        kernel, lanes, source, dot = self.kernel, self.lanes, self.kernel.source.tensor, writer.target.byte_dot
        assert isinstance(source, Image) and dot
        rows, line = kernel.window.size[0], kernel.window.dilation[0] * source.shape[2] * lanes

        def add_line(plane: Index, y: Index, sums: list[Value]) -> None:
            first = self.walk.window_start(pixels[0]) + y * line + plane * source.width * lanes
            for start, p, pattern in self.cover.products:
                quad = writer.transposed_bytes(
                    writer.load(writer.address(source, first + start * lanes), "i8", 4 * lanes)
                )
                for part in range(self.weights.shape[3]):
                    at = plane, y, self.patterns.index(pattern), part, 0, 0
                    weights = writer.address(self.weights, ravel(at, self.weights.shape))
                    weights = weights if self.cover.vectors == 1 else writer.pinned(weights)
                    sums[p] = writer.dot(dot, quad, writer.load(weights, "i8", 4 * lanes), sums[p])

        columns = []
        for plane in (block * self.cover.vectors + v for v in range(-(-count // lanes))):
            columns.append(sums := [writer.load(writer.address(self.bias, plane * lanes), "i32", lanes)] * len(pixels))
            if rows <= UNROLLED_ROWS:
                for y in range(rows):
                    add_line(plane, Index.of(y), sums)
            else:
                with writer.loop(0, rows, rows, sums) as tap_y:
                    add_line(plane, tap_y, sums)
        finish(kernel, writer, pixels, block * self.width, count, list(zip(*columns)))
