"""Convolutions and matrix products: register tiles over weights that are packed in the order of their use."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from onert_jit import pairs
from onert_jit.accumulation import Accumulation
from onert_jit.builder import Register, Value, kind_of, literal, literals
from onert_jit.epilogue import Pixel, finish, finish_together
from onert_jit.image import Image
from onert_jit.pixels import Walk
from onert_jit.step import Step, Writer
from onert_jit.target import INT8, UINT8, Target
from onert_jit.tiles import Problem, Tile, choose_tile, dot_for, run_length
from onert_py.lowering.build import At, define, load_or
from onert_py.lowering.expr import FLOAT32, Expr, guard, within
from onert_py.lowering.forms import Contract, Kernel, Tensor, constant
from onert_py.lowering.index import Index, ravel, unravel

LEVEL1_WEIGHTS = 24 << 10  # more bytes than this would not stay in the first cache beside the source
SUMMED_RUNS = range(24, 2049)


def own_pages(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros. A large one lies outside the heap, so that its memory goes back to the system with it."""
    nbytes = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE) if nbytes > 1 << 18 else bytearray(nbytes))


def problem_of(kernel: Contract) -> Problem:
    (batch, rows, columns, channels), (_, height, width, _) = kernel.shape, kernel.source.shape
    stride, run = kernel.window.stride, run_length(kernel)
    is_even = (rows == 1 or width * stride[0] == columns * stride[1]) and (
        batch == 1 or height * width == rows * columns * stride[1]
    )
    is_even &= not (isinstance(image := kernel.out.tensor, Image) and any(image.margins) and batch * rows > 1)
    runs = math.prod(kernel.weights.shape[2:]) // run
    return Problem((batch, rows, columns), channels, runs, run, kernel.weights.shape[0] > 1, is_even, 0)


def finished_product(writer: Writer, walk: Walk, tile: Tile, weights: Tensor, **facts: Any) -> Step:
    """`weights` are packed: (group, block, ...)."""
    kernel, nbytes = walk.kernel, weights.size * weights.dtype.itemsize
    window, group_bytes = kernel.weights.shape[2:], nbytes // weights.shape[0]
    source_bytes = math.prod(kernel.source.shape) * kernel.source.dtype.itemsize
    return writer.finished(
        name=f"contract {'x'.join(map(str, window))} to {'x'.join(map(str, kernel.shape))}",
        blocks=weights.shape[1],
        cycles=tile.cycles + group_bytes / 24,
        weight_bytes=nbytes,
        prefers_blocks=group_bytes > source_bytes + kernel.size * kernel.out.tensor.dtype.itemsize,
        multiply_adds=kernel.size * math.prod(window),
        is_integer=kernel.source.dtype != FLOAT32,
        **walk.facts(),
        **facts,
    )


class ContractPlan:
    """A window is a few runs of neighbouring source elements, and each step of the tile takes `unit` from one."""

    def __init__(self, kernel: Contract, target: Target) -> None:
        self.kernel, self.target, self.dot = kernel, target, dot_for(kernel, target)
        self.groups, self.channels, tap_rows, tap_columns, depth = kernel.weights.shape
        (*_, width, pitch), window = kernel.source.shape, kernel.window
        self.run = run_length(kernel)
        self.taps = tap_rows, tap_columns * depth // self.run
        self.tap_strides = window.dilation[0] * width * pitch, window.dilation[1] * pitch

        # Signed bytes cannot hold weights less any zero point. What is left over multiplies the source's sum.
        self.weights_shift = kernel.weights_zero
        if self.dot.weights == INT8 and self.dot.span == 1:
            self.weights_shift = 128 if kernel.weights.dtype == UINT8 else 0
        self.leftover = kernel.weights_zero - self.weights_shift
        # That sum is one more column of the tile, unless the window is a run that is better summed by itself.
        self.sums_source = bool(self.leftover) and not (self.taps == (1, 1) and self.run in SUMMED_RUNS)
        self.tile = choose_tile(problem_of(kernel)._replace(spare_vectors=int(self.sums_source)), self.dot, target)
        self.walk = Walk(kernel, self.tile.segment, self.tile.pixels)
        self.unit = self.dot.depth * self.tile.fold
        self.steps = -(-self.run // self.unit)
        self.width = self.tile.vectors * target.lanes // self.tile.fold  # channels of a block
        self.blocks = -(-self.channels // self.width)
        self.packing: Kernel | None = None  # for weights that are not constant
        self.extra_steps: list[Tensor] = []
        self.weights, self.bias = self._packed()
        tiles = -(-math.prod(kernel.shape[:3]) // self.groups // self.tile.pixels)
        is_large = self.weights.size * self.weights.dtype.itemsize > target.level2_bytes // 2
        self.prefetching_tiles = min(tiles, 8) if is_large and tiles > 2 else 0

    def _packed(self) -> tuple[Tensor, Tensor]:
        kernel, runs, data = self.kernel, math.prod(self.taps), self.kernel.weights.data
        shape = self.groups, self.blocks, runs, self.steps, self.width, self.unit
        bias = np.zeros(self.blocks * self.width + self.target.lanes, kernel.bias.dtype)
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
        stored = own_pages(shape, self._stored_type(data))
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
        rows_in_cache = max(self.walk.facts()["rows"] * (self.target.level2_bytes // 3) // source_bytes, 1)
        rows_per_call = rows_in_cache if blocks_outside else None
        return finished_product(writer, self.walk, self.tile, self.weights, rows_per_call=rows_per_call)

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
            first = block * self.width + vector * lanes
            return writer.load(writer.pinned(writer.address(self.bias, first)), kind, lanes)

        zero = literal(0, kind, lanes)
        row = [bias(vector) if fold == 1 else zero for vector in range(vectors)] + [zero] * self.sums_source
        sums = row * len(pixels)
        starts = [writer.address(source, self.walk.window_start(pixel)) for pixel in pixels]
        if self.leftover and not self.sums_source:
            corrections = self._corrections(writer, starts)
            sums = [writer.add(total, correction) for correction in corrections for total in row]
        accumulation = Accumulation(self, writer, starts, sums)
        first_weight = (pixels[0][0] % self.groups * self.blocks + block) * math.prod(self.weights.shape[2:])
        number = Register(writer.index(ravel(pixels[0], kernel.shape[:3])), kernel.size).index // len(pixels)
        accumulation.add_window(first_weight, number)
        if self.extra_steps:
            accumulation.add_extra_steps(block * self.tile.vectors)

        rows = [sums[p * len(row) : (p + 1) * len(row)] for p in range(len(pixels))]
        for own in rows if self.sums_source else ():
            correction = writer.binary("mul", own.pop(), -self.leftover)
            own[:] = [writer.add(total, correction) for total in own]
        if self.blocks == 1 and 2 * count <= lanes and len(pixels) > 1:  # several pixels share the epilogue's vectors
            together, width = 1 << (lanes // count).bit_length() - 1, vectors * lanes // fold
            for p in range(0, len(pixels), together):
                part = rows[p : p + together]
                total = writer.joined(_folded(writer, [total for own in part for total in own], fold))
                order = [k * width + channel for k in range(len(part)) for channel in range(count)]
                total = writer.shuffle(total, order)
                if fold > 1:
                    total = writer.add(total, writer.shuffle(bias(0), [k % width for k in order]))
                finish_together(kernel, writer, pixels[p : p + together], total)
            return
        if fold > 1:
            rows = [[writer.add(total, bias(v)) for v, total in enumerate(_folded(writer, own, fold))] for own in rows]
        finish(kernel, writer, pixels, block * self.width, count, rows)

    def _corrections(self, writer: Writer, starts: list[Value]) -> list[Value]:
        """For each pixel, what is left over of the weights' zero point, spread over the lanes of a channel."""
        lanes, totals = self.target.lanes, []
        for start in starts:
            totals.append(literal(0, "i32", lanes))
            for first in range(0, self.run, 4 * lanes):
                # The last vector moves back to end with the run, or is filled up if the run is shorter than one.
                count, at = min(4 * lanes, self.run), max(min(first, self.run - 4 * lanes), 0)
                x = writer.shuffle(
                    writer.load(writer.offset(start, at), "i8", count), [k % count for k in range(4 * lanes)]
                )
                ones = literals([int(first <= at + k < self.run) for k in range(4 * lanes)], "i8")
                totals[-1] = writer.dot(self.dot, x, ones, totals[-1])
        totals = [writer.binary("mul", total, -self.leftover) for total in _folded(writer, totals, lanes)]
        zero, fold = literal(0, "i32", lanes), self.tile.fold
        orders = [[lanes if lane % fold else p % lanes for lane in range(lanes)] for p in range(len(starts))]
        return [writer.shuffle(totals[p // lanes], order, zero) for p, order in enumerate(orders)]


def _folded(writer: Writer, totals: list[Value], fold: int) -> list[Value]:
    """The vectors end to end, with each `fold` lanes added up. The last may have lanes to spare."""
    for _ in range(fold.bit_length() - 1):
        totals = list(map(writer.pair_sums, totals[::2], [*totals[1::2], totals[-1]]))
    return totals
