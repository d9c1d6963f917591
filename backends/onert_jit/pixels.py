"""How a template walks over its output pixels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from onert_jit.builder import Register, Value
from onert_jit.epilogue import Pixel
from onert_jit.executable import FIRST_ROW, STOP_ROW
from onert_jit.image import Image
from onert_jit.lanes import accesses
from onert_jit.step import Writer
from onert_py.lowering.forms import Template
from onert_py.lowering.index import Index, unravel


@dataclass(frozen=True)
class Walk:
    """Pixels in row-major order, cut into segments that no tile crosses.

    The last tile of a segment moves back to end with it and computes some pixels again, so one body serves all tiles.
    The step's rows are the segments, or the pixels if there is only one.
    """

    kernel: Template
    segment: int
    tile: int

    @property
    def segments(self) -> int:
        return math.prod(self.kernel.shape[:3]) // self.segment

    @contextmanager
    def each_segment(self, writer: Writer) -> Iterator[Index]:
        with writer.rows(self.segments) as segment:
            yield segment

    @contextmanager
    def each_tile(self, writer: Writer, segment: Index) -> Iterator[list[Pixel]]:
        last = self.segment - self.tile
        if (self.segments > 1 and self.segment % self.tile == 0) or not last:
            with writer.loop(0, self.segment // self.tile, self.segment // self.tile) as tile:
                yield self.pixels(segment, tile * self.tile, self.tile)
            return
        start, stop = self.bounds(writer)
        with writer.loop(start, stop, self.segment, step=self.tile) as first:
            moved = writer.intrinsic("smin", writer.index(first), writer.binary("sub", stop, self.tile))
            yield self.pixels(segment, Register(moved, last + 1).index, self.tile)

    def bounds(self, writer: Writer) -> tuple[Value, Value]:
        """The call's pixels of a segment."""
        if self.segments > 1:
            return writer.index(0), writer.index(self.segment)
        return writer.word(FIRST_ROW), writer.word(STOP_ROW)

    def pixels(self, segment: Index, first: Index, count: int) -> list[Pixel]:
        return [unravel(segment * self.segment + first + k, self.kernel.shape[:3]) for k in range(count)]

    def window_start(self, pixel: Pixel) -> Index:
        """The source element under the window's first tap."""
        (n, y, x), window, (_, height, width, pitch) = pixel, self.kernel.window, self.kernel.source.shape
        line, column = y * window.stride[0] - window.before[0], x * window.stride[1] - window.before[1]
        return ((n * height + line) * width + column) * pitch

    def facts(self) -> dict[str, Any]:
        """For the step."""
        kernel, window = self.kernel, self.kernel.window
        (batch, height, width, _), source_height = kernel.shape, kernel.source.shape[1]
        per_row = self.segment if self.segments > 1 else 1

        def first_line(pixel: int) -> int:
            n, y = divmod(pixel // width, height)
            return n * source_height + y * window.stride[0] - window.before[0]

        def reach(start: int, stop: int) -> tuple[int, int]:
            span = (window.size[0] - 1) * window.dilation[0] + 1
            return first_line(start * per_row), first_line(stop * per_row - 1) + span

        return {
            "result": kernel.out.tensor,
            "rows": self.segments if self.segments > 1 else self.segment,
            "grain": 1 if self.segments > 1 else self.tile,
            "lines": batch * height if writes_lines(kernel) and per_row <= width else 0,
            "source": kernel.source.tensor,
            "rereads_source": any(access.tensor is kernel.source.tensor for access in accesses(kernel.value)),
            "source_lines": batch * source_height,
            "reach": reach,
        }


def writes_lines(kernel: Template) -> bool:
    """Whether line (n, y) of the kernel is line (n, y) of its result."""
    tensor, at = kernel.out
    shape = tensor.interior if isinstance(tensor, Image) else tensor.shape
    return shape == kernel.shape and all(index.terms == axis.index.terms for index, axis in zip(at, kernel.axes[:2]))
