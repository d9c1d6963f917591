"""Where a sliding window stands: output sizes, padding, and the window's taps as views of an array."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onert_py.ir.operand import Shape
from onert_py.lowering import At, Window
from onert_py.ops.checks import require


class Sliding:
    """A window over the axes between an array's first and last."""

    def __init__(
        self, padding: str, image: Shape, size: Shape, stride: Shape, dilation: Sequence[int] = (1, 1, 1)
    ) -> None:
        require(padding in ("SAME", "VALID"), f"padding must be SAME or VALID, not {padding!r}")
        self.image, self.size, self.stride, self.dilation = image, size, stride, tuple(dilation[: len(size)])
        for name, values in (("window size", size), ("stride", stride), ("dilation", self.dilation)):
            require(
                all(0 < value < 2**15 or value in image for value in values) and min(values) > 0,
                f"bad {name} {list(values)}",
            )
        spans = [(taps - 1) * step + 1 for taps, step in zip(size, self.dilation)]
        require(max(spans) < 2**30, f"its window spans {spans}")
        reaches = [extent if padding == "SAME" else extent - span + 1 for extent, span in zip(image, spans)]
        self.shape = tuple(-(-reach // step) for reach, step in zip(reaches, stride))
        require(min(self.shape) >= 0, f"a window of {spans} does not fit an image of {list(image)}")
        totals = [
            max((n - 1) * step + span - extent, 0) for n, step, span, extent in zip(self.shape, stride, spans, image)
        ]
        self.before = tuple(total // 2 for total in totals)
        self.widths = [(total // 2, total - total // 2) for total in totals]

    @property
    def window(self) -> Window:
        """Along the last two of its axes."""
        size, stride, dilation, before = ((a, b) for *_, a, b in (self.size, self.stride, self.dilation, self.before))
        return Window(size, stride, dilation, before)

    def padded(self, x: np.ndarray, fill: float = 0) -> np.ndarray:
        if not any(map(sum, self.widths)):
            return x
        extents = [extent + sum(width) for extent, width in zip(self.image, self.widths)]
        result = np.full((len(x), *extents, x.shape[-1]), fill, x.dtype)
        self.unpadded(result)[...] = x
        return result

    def unpadded(self, x: np.ndarray) -> np.ndarray:
        return x[:, *(slice(before, before + extent) for before, extent in zip(self.before, self.image))]

    def patches(self, padded: np.ndarray) -> np.ndarray:
        """A view with the axes (batch, *output position, *tap, channel)."""
        batch, *steps, channel = padded.strides
        moves = [step * factor for factors in (self.stride, self.dilation) for step, factor in zip(steps, factors)]
        shape = (len(padded), *self.shape, *self.size, padded.shape[-1])
        return np.lib.stride_tricks.as_strided(padded, shape, (batch, *moves, channel))

    def taps(self, padded: np.ndarray) -> Iterator[np.ndarray]:
        """For each tap, a view of what it meets at every output position."""
        patches: Any = self.patches(padded)
        return (patches[..., *tap, :] for tap in itertools.product(*map(range, self.size)))

    def source(self, at: At, tap: At) -> At:
        """The input position that a tap meets at an output position; it may be in the padding."""
        steps = zip(at[1:], tap, self.stride, self.dilation, self.before)
        return (at[0], *(i * stride + k * dilation - before for i, k, stride, dilation, before in steps), at[-1])

    def counts(self) -> np.ndarray:
        """How many taps of an undilated window are inside the image, to broadcast against the output."""
        result = np.ones(1, np.int64)
        for extent, outputs, size, stride, before in reversed(
            list(zip(self.image, self.shape, self.size, self.stride, self.before))
        ):
            starts = np.arange(outputs) * stride - before
            inside = np.minimum(starts + size, extent) - np.maximum(starts, 0)
            result = np.multiply.outer(inside[:1] if (inside == inside[:1]).all() else inside, result)
        return result
