"""Convolutions and matrix products: register tiles over weights that are packed in the order of their use."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator

import numpy as np

from onert_jit import pairs
from onert_jit.accumulation import Accumulation
from onert_jit.builder import Value, kind_of, literal
from onert_jit.epilogue import Pixel, finish, finish_together
from onert_jit.image import Image
from onert_jit.pixels import Walk
from onert_jit.step import Step, Writer
from onert_jit.target import INT8, UINT8, Target
from onert_jit.tiles import Problem, choose_tile, dot_for, run_length
from onert_py.lowering.build import At, define, load_or
from onert_py.lowering.expr import FLOAT32, Expr, guard, within
from onert_py.lowering.forms import Contract, Kernel, Tensor, constant
from onert_py.lowering.index import Index, unravel

LEVEL1_WEIGHTS = 24 << 10  # more bytes than this would not stay in the first cache beside the source


def _own_pages(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A new array. A large one lies outside the heap, so that its memory goes back to the system with it."""
    nbytes = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE) if nbytes > 1 << 18 else None)


class ContractPlan:
    """A window is a few runs of neighbouring source elements, and each step of the tile takes `unit` from one."""

    def __init__(self, kernel: Contract, target: Target) -> None:
        self.kernel, self.target, self.dot = kernel, target, dot_for(kernel, target)
        self.groups, self.channels, tap_rows, tap_columns, depth = kernel.weights.shape
        (_, height, width, pitch), window = kernel.source.shape, kernel.window
        self.run = run_length(kernel)
        self.taps = tap_rows, tap_columns * depth // self.run
        self.tap_strides = window.dilation[0] * width * pitch, window.dilation[1] * pitch

        # Signed bytes cannot hold weights less any zero point. What is left over multiplies the source's sum.
        self.weights_shift = kernel.weights_zero
        if self.dot.weights == INT8 and self.dot.span == 1:
            self.weights_shift = 128 if kernel.weights.dtype == UINT8 else 0
        self.leftover = kernel.weights_zero - self.weights_shift

        batch, rows, columns, _ = kernel.shape
        is_even = (rows == 1 or width * window.stride[0] == columns * window.stride[1]) and (
            batch == 1 or height * width == rows * columns * window.stride[1]
        )
        is_even &= not (isinstance(image := kernel.out.tensor, Image) and any(image.margins) and batch * rows > 1)
        sizes = (batch, rows, columns), self.channels, math.prod(self.taps), self.run
        self.tile = choose_tile(Problem(*sizes, self.groups > 1, is_even, int(self.leftover != 0)), self.dot, target)
        self.walk = Walk(kernel, self.tile.segment, self.tile.pixels)
        self.unit = self.dot.depth * self.tile.fold
        self.steps = -(-self.run // self.unit)
        self.width = self.tile.vectors * target.lanes // self.tile.fold  # channels of a block
        self.blocks = -(-self.channels // self.width)
        self.packing: Kernel | None = None  # for weights that are not constant
        self.extra_steps: list[Tensor] = []
        self.weights, self.bias = self._packed()

    def _packed(self) -> tuple[Tensor, Tensor]:
        kernel, runs, data = self.kernel, math.prod(self.taps), self.kernel.weights.data
        shape = self.groups, self.blocks, runs, self.steps, self.width, self.unit
        bias = np.zeros(self.blocks * self.width, kernel.bias.dtype)
        bias[: self.channels] = kernel.bias
        if data is None:
            packed = define(shape, self.dot.weights, self._packed_element)
            self.packing = packed.kernel
            return packed, constant(bias)
        data = data.reshape(self.groups, self.channels, runs, self.run)
        if data.dtype != FLOAT32:
            data = data.astype(np.int16) - self.weights_shift
        if kernel.source_zero:
            totals = data.sum((0, 2, 3), np.int64) - self.leftover * runs * self.run
            bias[: self.channels] -= (kernel.source_zero * totals).astype(np.int32)
        if self.dot.span > 1:
            split = pairs.split(data[0], self.dot.span, self.target.lanes)
            tap_y, tap_x = np.divmod(split.runs, self.taps[1])
            offsets = tap_y * self.tap_strides[0] + tap_x * self.tap_strides[1] + split.starts
            tables = split.firsts.astype(np.int32), offsets.astype(np.int32), split.operands
            data, self.extra_steps = split.main[None], list(map(constant, tables)) if len(offsets) else []
        stored = _own_pages(shape, self._stored_type(data))
        missing = self.blocks * self.width - self.channels, self.steps * self.unit - self.run
        if any(missing):
            data = np.pad(data, [(0, 0), (0, missing[0]), (0, 0), (0, missing[1])])
        stored[...] = data.reshape(*shape[:2], self.width, runs, self.steps, self.unit).transpose(0, 1, 3, 4, 2, 5)
        return constant(stored), constant(bias)

    def _stored_type(self, data: np.ndarray) -> np.dtype:
        """Weights that are used only once or twice are limited by memory, so they stay narrow if that loses nothing."""
        if math.prod(self.kernel.shape[:3]) > 2 * self.groups or data.nbytes < LEVEL1_WEIGHTS:
            return self.dot.weights
        narrow = np.dtype("float16") if data.dtype == FLOAT32 and self.target.widens_halves else INT8
        with np.errstate(all="ignore"):
            fits = all(np.array_equal(part.astype(narrow), part) for part in (data[0, 0], data))
        return narrow if fits and (narrow.kind == "f") == (data.dtype == FLOAT32) else self.dot.weights

    def _packed_element(self, at: At) -> Expr:
        group, block, run, step, channel, part = at
        weights, k = self.kernel.weights, step * self.unit + part
        tap = unravel(run * self.run + k, weights.shape[2:])
        value = load_or(weights, (group, block * self.width + channel, *tap), self.weights_shift)
        return guard(within(k, 0, self.run), value - self.weights_shift, 0)

    def generate(self, writer: Writer) -> Step:
        kernel, nbytes = self.kernel, self.weights.size // self.groups * self.weights.dtype.itemsize
        source_bytes = math.prod(kernel.source.shape) * kernel.source.dtype.itemsize
        blocks_outside = nbytes > LEVEL1_WEIGHTS and self.blocks > 1 and self.groups == 1
        for pixels, block, count in self._tiles(writer, blocks_outside):
            self._tile(writer, pixels, block, count)
        facts = self.walk.facts()
        rows_in_cache = max(facts["rows"] * (self.target.level2_bytes // 3) // source_bytes, 1)
        (height, width), depth = kernel.window.size, kernel.weights.shape[4]
        return writer.finished(
            name=f"contract {height}x{width}x{depth} to {'x'.join(map(str, kernel.shape))}",
            blocks=self.blocks,
            cycles=self.tile.cycles + nbytes / 24,
            weight_bytes=nbytes * self.groups,
            rows_per_call=rows_in_cache if blocks_outside else None,
            prefers_blocks=nbytes > source_bytes + kernel.size * kernel.out.tensor.dtype.itemsize,
            multiply_adds=kernel.size * height * width * depth,
            is_integer=kernel.source.dtype != FLOAT32,
            **facts,
        )

    def _tiles(self, writer: Writer, blocks_outside: bool) -> Iterator[tuple[list[Pixel], Index, int]]:
        """Small weights all pass by each tile of pixels. Of large ones, a block stays while the pixels pass by."""
        walk = self.walk
        if blocks_outside:
            for block, count in writer.blocks(self.channels, self.width, True):
                with walk.each_segment(writer) as segment, walk.each_tile(writer, segment) as pixels:
                    yield pixels, block, count
        else:
            with walk.each_segment(writer) as segment, walk.each_tile(writer, segment) as pixels:
                for block, count in writer.blocks(self.channels, self.width, True):
                    yield pixels, block, count

    def _tile(self, writer: Writer, pixels: list[Pixel], block: Index, count: int) -> None:
        kernel, lanes, fold = self.kernel, self.target.lanes, self.tile.fold
        kind, vectors = kind_of(kernel.bias.dtype), -(-count * fold // lanes)
        source = kernel.source.tensor
        assert source is not None

        def bias(vector: int) -> Value:
            first = block * self.width + vector * lanes // fold
            return writer.load(writer.pinned(writer.address(self.bias, first)), kind, lanes // fold)

        zero = literal(0, kind, lanes)
        row = [bias(vector) if fold == 1 else zero for vector in range(vectors)] + [zero] * (self.leftover != 0)
        sums = row * len(pixels)
        starts = [writer.address(source, self.walk.window_start(pixel)) for pixel in pixels]
        accumulation = Accumulation(self, writer, starts, sums)
        accumulation.add_window(
            ((pixels[0][0] % self.groups) * self.blocks + block) * math.prod(self.weights.shape[2:])
        )
        if self.extra_steps:
            accumulation.add_extra_steps(block * self.tile.vectors)

        rows = [sums[p * len(row) : (p + 1) * len(row)] for p in range(len(pixels))]
        for own in rows if self.leftover else ():
            correction = writer.binary("mul", own.pop(), -self.leftover)
            own[:] = [writer.add(total, correction) for total in own]
        if self.blocks == 1 and 2 * count <= lanes and len(pixels) > 1:  # several pixels share the epilogue's vectors
            together, width = 1 << (lanes // count).bit_length() - 1, vectors * lanes // fold
            for p in range(0, len(pixels), together):
                part = rows[p : p + together]
                total = self._folded(writer, [total for own in part for total in own])
                if fold > 1:
                    start = writer.joined(list(map(bias, range(vectors))))
                    total = writer.add(total, writer.shuffle(start, [lane % width for lane in range(total.lanes)]))
                total = writer.shuffle(
                    total, [k * width + channel for k in range(len(part)) for channel in range(count)]
                )
                finish_together(kernel, writer, pixels[p : p + together], total)
            return
        if fold > 1:
            rows = [[writer.add(self._folded(writer, [total]), bias(v)) for v, total in enumerate(own)] for own in rows]
        finish(kernel, writer, pixels, block * self.width, count, rows)

    def _folded(self, writer: Writer, totals: list[Value]) -> Value:
        """The vectors end to end, with the lanes of each channel added up."""
        wanted = len(totals) * totals[0].lanes // self.tile.fold
        for _ in range(self.tile.fold.bit_length() - 1):
            if len(totals) > 1:
                totals += totals[-1:] * (len(totals) % 2)
                totals = [writer.joined(totals[k : k + 2]) for k in range(0, len(totals), 2)]
            totals = [writer.add(*(writer.shuffle(x, range(k, x.lanes, 2)) for k in (0, 1))) for x in totals]
        return writer.shuffle(writer.joined(totals), range(wanted))
