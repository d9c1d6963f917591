"""A tensor stored with margins."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onert_py.lowering.expr import Access
from onert_py.lowering.forms import Tensor
from onert_py.lowering.index import Index


class Margins(NamedTuple):
    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


class Strips(NamedTuple):
    """Byte ranges at equal distances."""

    start: int
    nbytes: int
    repeats: int = 1
    stride: int = 0


@dataclass(eq=False, repr=False, kw_only=True)
class Image(Tensor):
    """(n, y, x, channel), always in the arena. A line is one (n, y); `shape` counts margins and spare channels.

    With several planes, a line holds the first few channels of all its pixels, then the next few, and so on.
    """

    interior: tuple[int, ...]
    margins: Margins
    zero: int  # what the margins hold: 0, or any value of a one-byte type
    planes: int = 1

    @staticmethod
    def around(interior: tuple[int, ...], dtype: np.dtype, margins: Margins, pitch: int, zero: int = 0) -> Image:
        (batch, height, width, _), planes = interior, -(-interior[3] // pitch)
        shape = batch, margins.top + height + margins.bottom, (margins.left + width + margins.right) * planes, pitch
        return Image(shape, dtype, interior=interior, margins=margins, zero=zero, planes=planes)

    @property
    def width(self) -> int:
        """Of one plane, with its margins."""
        return self.shape[2] // self.planes

    def place(self, n: Index, y: Index, x: Index, channel: Index) -> Access:
        if self.planes > 1:
            x, channel = channel // self.shape[3] * self.width + x, channel % self.shape[3]
        return Access(self, (n, y + self.margins.top, x + self.margins.left, channel))

    def margin_strips(self, first: int, stop: int, sides: bool = True) -> Iterator[Strips]:
        """The margins among these lines. Without `sides`, only those above and below."""
        (top, bottom, *beside), (_, height, _, pitch) = self.margins, self.shape
        first, stop, top, bottom, height = (lines * self.planes for lines in (first, stop, top, bottom, height))
        left, right = beside if sides else (0, 0)
        pixel = pitch * self.dtype.itemsize
        line = self.width * pixel
        for base in range(first - first % height, stop, height):
            start, end = max(first, base), min(stop, base + height)
            inner_start, inner_end = min(max(start, base + top), end), max(min(end, base + height - bottom), start)
            if inner_start >= inner_end:
                yield Strips(start * line, (end - start) * line)
                continue
            # The right margin of a line runs on into the left one of the next.
            strips = [
                Strips(start * line, (inner_start - start) * line + left * pixel),
                Strips(
                    (inner_start + 1) * line - right * pixel, (right + left) * pixel, inner_end - inner_start - 1, line
                ),
                Strips(inner_end * line - right * pixel, (end - inner_end) * line + right * pixel),
            ]
            yield from (strip for strip in strips if strip.nbytes and strip.repeats)
