"""Float products on processors whose adders would idle beside their multipliers: Winograd's inner product.

    a * v + b * w = (a + w) * (b + v) - a * b - v * w

The last two terms concern only the pixel and only the channel, so a pair of products costs one multiply-add and two
additions. Two terms of every three go that way, which keeps all four units busy.

It is accurate only if source and weights are of one size. So the weights are balanced by powers of two, per channel and
per term, and each window is copied with the terms' scales and one of its own. Windows that have no size to go by, being
zero, enormous or not finite, are multiplied the plain way.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onert_jit.builder import Register, Value, literal
from onert_jit.contract import ContractPlan, finished_product, own_pages, problem_of
from onert_jit.epilogue import Pixel, finish
from onert_jit.pixels import Walk
from onert_jit.step import Step, Writer
from onert_jit.target import Target
from onert_jit.tiles import FLOAT_DOT, Problem, Tile, choose_tile
from onert_py.backend.planner import round_up
from onert_py.lowering.expr import FLOAT32
from onert_py.lowering.forms import Contract, Tensor, constant
from onert_py.lowering.index import Index

LEAST_GAIN = 1.06
# Mean over root mean square of the balanced weights; 0.8 for normal ones. A channel with few weights that count would
# take its rounding errors from terms that it has nothing to do with.
LEAST_DENSITY = 0.45
LEVEL1_WINDOWS = 16 << 10  # bytes
UNROLLED_VECTORS = 16
_SQUARES = 1e-30, 1e30  # where a window's sum of squares can be trusted


@functools.lru_cache(maxsize=1024)
def better_tile(problem: Problem, target: Target) -> Tile | None:
    """None where the plain way is about as fast."""
    if not target.has_spare_adders or problem.run < target.lanes or problem.channels <= target.lanes:
        return None
    segment = math.prod(problem.pixels[problem.is_grouped :])
    turns, rest = (problem.runs * part for part in divmod(problem.run, 3))
    copying = math.prod(problem.pixels) * (14 + 1.7 * problem.runs * -(-problem.run // target.lanes))

    def estimated(pixels: int, vectors: int) -> Tile:
        def block(vectors: int) -> float:
            # Four operations and two loads start each cycle, and a sum takes eight for its two terms.
            loads = 3 * (pixels + vectors)
            turn = max(1.08 * pixels * vectors, loads / 2, 11) + loads / 40 + vectors / 4
            return turns * turn + pixels * vectors * (rest / 2 + 2) + 10 + (not problem.is_even) * pixels

        whole, last = divmod(-(-problem.channels // target.lanes), vectors)
        tiles = math.prod(problem.pixels) // segment * -(-segment // pixels)
        return Tile(pixels, vectors, 1, segment, tiles * (whole * block(vectors) + (last and block(last))) + copying)

    tiles = [
        estimated(pixels, vectors)
        for vectors in range(2, min(-(-problem.channels // target.lanes), 4) + 1)
        for pixels in range(1, min(segment, (target.registers - 4) // vectors - 2) + 1)
    ]
    best = min(tiles, key=lambda tile: tile.cycles)
    return best if best.cycles * LEAST_GAIN < choose_tile(problem, FLOAT_DOT, target).cycles else None


class Balanced(NamedTuple):
    """The weights are `values * channels * terms`, over (group, channel, term)."""

    values: np.ndarray
    channels: np.ndarray
    terms: np.ndarray


def _size(mean_squares: np.ndarray) -> np.ndarray:
    return np.exp2(np.rint(np.log2(np.maximum(mean_squares, 2.0**-80)) / 2))


@np.errstate(all="ignore")
def balanced(weights: np.ndarray) -> Balanced | None:
    """None for weights that are sparse or not finite."""
    (_, count, depth), values = weights.shape, own_pages(weights.shape, FLOAT32)
    squares = np.square(weights, out=values)
    channels = _size(squares.mean(2, keepdims=True))
    terms = _size(channels.transpose(0, 2, 1) ** -2 @ squares / count)
    mean_squares = squares @ terms.transpose(0, 2, 1) ** -2 / depth
    channels = _size(mean_squares)
    np.multiply(np.multiply(weights, 1 / channels, out=values), 1 / terms, out=values)
    sample = values[:, :: max(count // 32, 1)]
    sample = sample[sample.any(2)]
    density = np.abs(sample).mean(1) / np.sqrt(np.square(sample).mean(1))
    if not (np.isfinite(mean_squares).all() and len(sample) and density.mean() >= LEAST_DENSITY):
        return None
    return Balanced(values, channels * values.any(2, keepdims=True), terms)


def product_plan(kernel: Contract, target: Target) -> ContractPlan | AdderPlan:
    data = kernel.weights.data if kernel.source.dtype == FLOAT32 else None
    tile = None if data is None else better_tile(problem_of(kernel), target)
    if data is not None and tile and (weights := balanced(data.reshape(*data.shape[:2], -1))):
        return AdderPlan(kernel, target, tile, weights)
    return ContractPlan(kernel, target)


class AdderPlan:
    """Of each run of a window, turn j takes the pair (2j, 2j + 1) and the single term 2 * turns + j."""

    packing = None

    def __init__(self, kernel: Contract, target: Target, tile: Tile, weights: Balanced) -> None:
        self.kernel, self.lanes, self.tile, self.walk = (
            kernel,
            target.lanes,
            tile,
            Walk(kernel, tile.segment, tile.pixels),
        )
        problem, self.groups = problem_of(kernel), len(weights.values)
        self.runs, self.run, self.turns = problem.runs, problem.run, problem.run // 3
        self.width, self.run_pitch = tile.vectors * target.lanes, round_up(self.run, target.lanes)
        self.blocks = -(-problem.channels // self.width)
        terms = weights.terms.reshape(-1, self.run)
        self.terms = constant(np.pad(terms, [(0, 0), (0, self.run_pitch - self.run)]))
        self.weights = constant(self._packed(weights))

        # A copy of a window ends in two numbers: minus the sum over its pairs, and what undoes its scale.
        self.tail = self.runs * self.run_pitch
        self.pitch = (self.tail // 16 + 1 | 1) * 16
        self.is_streamed = self.weights.size // self.groups * 4 > target.level2_bytes // 2
        room = target.level2_bytes // 3 if self.is_streamed else LEVEL1_WINDOWS
        tiles = -(-tile.segment // tile.pixels)
        self.held = -(-tiles // -(-tiles // max(room // (4 * self.pitch * tile.pixels), 2)))  # tiles at a time
        self.copies = Tensor((self.held * tile.pixels, self.pitch), FLOAT32)

    def _packed(self, weights: Balanced) -> np.ndarray:
        """(group, block, row, channel). The rows: minus the sum over the pairs, the terms, the scale and the bias."""
        turn, paired = np.arange(self.turns), 2 * self.turns
        order = np.append(np.stack([2 * turn, 2 * turn + 1, paired + turn], 1), np.arange(3 * self.turns, self.run))
        order = (np.arange(self.runs)[:, None] * self.run + order).ravel()
        packed = own_pages((self.groups, self.blocks, len(order) + 3, self.width), FLOAT32)
        for block in range(self.blocks):
            part = slice(block * self.width, (block + 1) * self.width)
            values = weights.values[:, part]
            rows, runs = packed[:, block, :, : values.shape[1]], values.reshape(self.groups, -1, self.runs, self.run)
            rows[:, 0] = -(runs[..., :paired:2] * runs[..., 1:paired:2]).sum((2, 3))
            rows[:, 1:-2] = values.transpose(0, 2, 1)[:, order]
            rows[:, -2], rows[:, -1] = weights.channels[:, part, 0], self.kernel.bias[part]
        return packed

    def generate(self, writer: Writer) -> Step:
        walk, size, most = self.walk, self.tile.pixels, self.copies.shape[0]

        def smaller(a: Value, b: Value, extent: int) -> Index:
            return Register(writer.intrinsic("smin", a, b), extent).index

        with walk.each_segment(writer) as segment:
            start, stop = walk.bounds(writer)
            with writer.loop(start, stop, walk.segment, step=most) as begin:
                first = smaller(writer.index(begin), writer.binary("sub", stop, size), walk.segment)
                count = writer.index(smaller(writer.binary("sub", stop, writer.index(first)), writer.index(most), most))
                is_sized = [literal(1, "i1")]
                with writer.loop(0, count, most, is_sized) as slot:
                    [pixel] = walk.pixels(segment, Register(writer.index(first + slot), walk.segment).index, 1)
                    is_sized[0] = writer.binary("and", is_sized[0], self._copy(writer, pixel, slot))
                for block, channels in writer.blocks(self.kernel.shape[3], self.width, True):
                    with writer.loop(0, count, most, step=size) as step:
                        slot = smaller(writer.index(step), writer.binary("sub", count, size), most - size + 1)
                        place = Register(writer.index(first + slot), walk.segment - size + 1).index
                        pixels = walk.pixels(segment, place, size)
                        self._tile(writer, pixels, slot, block, channels, is_sized[0], step // size)
        return finished_product(writer, walk, self.tile, self.weights, scratch=self.copies)

    def _vectors(self, writer: Writer, pixel: Pixel, sums: list[Value]) -> Iterator[tuple[int, Index, Value, int]]:
        """The window times the terms' scales: (k, place in the copy, vector, how many of its lanes are paired)."""
        kernel, lanes, source = self.kernel, self.lanes, self.kernel.source.tensor
        assert source is not None
        (_, _, line, pitch), (rows, _), dilation = kernel.source.shape, *kernel.window[:3:2]
        paired, group = 2 * self.turns, 4 * lanes
        # Long stretches that are all paired or all single are loops.
        edges = [0, paired // group * group, round_up(paired, group), self.run // group * group, self.run]
        edges = edges if self.run > UNROLLED_VECTORS * lanes else [0, 0, self.run]
        with writer.loop(0, self.runs, self.runs, sums) as run:
            y, x = run // (self.runs // rows), run % (self.runs // rows)
            start = self.walk.window_start(pixel) + (y * dilation[0] * line + x * dilation[1]) * pitch
            scales = (pixel[0] % self.groups * self.runs + run) * self.run_pitch
            for part, (first, stop) in enumerate(itertools.pairwise(edges)):
                turns, extent = (1, stop - first) if part % 2 else ((stop - first) // group, group)
                if stop == first:
                    continue
                with writer.loop(0, turns, turns, sums) as turn:
                    for k, at in enumerate(range(first, first + extent, lanes)):
                        place, count = turn * group + at, min(lanes, self.run - at)
                        value = writer.load(writer.address(source, start + place), "float", count)
                        scale = writer.load(writer.pinned(writer.address(self.terms, scales + place)), "float", lanes)
                        value = writer.binary("fmul", _first(writer, value, count, lanes), scale)
                        yield k, run * self.run_pitch + place, value, min(max(paired - at, 0), lanes)

    def _copy(self, writer: Writer, pixel: Pixel, slot: Index) -> Value:
        """Returns whether the window has a size."""
        lanes, chains = self.lanes, 2 if self.tail > 8 * self.lanes else 1
        sums = [literal(0, "float", lanes)] * 2 * chains
        for k, _, value, paired in self._vectors(writer, pixel, sums):
            k = k % chains * 2
            sums[k] = writer.multiply_add(value, value, sums[k])
            if paired:
                partners = _first(writer, writer.shuffle(value, [lane ^ 1 for lane in range(lanes)]), paired, lanes)
                sums[k + 1] = writer.multiply_add(value, partners, sums[k + 1])
        squares, pairs = (writer.total(functools.reduce(writer.add, sums[k::2])) for k in (0, 1))
        low, high = (writer.binary(f"fcmp {op}", squares, limit) for op, limit in zip(("ogt", "olt"), _SQUARES))
        is_sized = writer.binary("and", low, high)

        # Halving the exponent gives a power of two near the root mean square.
        mean = writer.select(is_sized, writer.binary("fmul", squares, 1 / (self.runs * self.run)), literal(1, "float"))
        halved = writer.binary("lshr", writer.convert("bitcast", mean, "i32"), 1)
        bits = writer.binary("and", writer.binary("add", halved, 64 << 23), 255 << 23)
        inverse = writer.binary("sub", literal(254 << 23, "i32"), bits)
        size, scale = (writer.convert("bitcast", each, "float") for each in (bits, inverse))
        for _, place, value, _ in self._vectors(writer, pixel, []):
            writer.store(writer.address(self.copies, slot * self.pitch + place), writer.binary("fmul", value, scale))
        pairs = writer.binary("fmul", writer.binary("fmul", pairs, -0.5), writer.binary("fmul", scale, scale))
        for k, number in enumerate((pairs, size)):
            writer.store(writer.address(self.copies, slot * self.pitch + self.tail + k), number)
        return is_sized

    def _tile(
        self, writer: Writer, pixels: list[Pixel], slot: Index, block: Index, count: int, is_sized: Value, number: Index
    ) -> None:
        lanes, vectors, rows = self.lanes, -(-count // self.lanes), self.weights.shape[2]
        copies = writer.address(self.copies, slot * self.pitch)
        weights = writer.address(self.weights, (pixels[0][0] % self.groups * self.blocks + block) * rows * self.width)

        def row(k: Index | int) -> list[Value]:
            places = (writer.offset(weights, Index.of(4 * (k * self.width + v * lanes))) for v in range(vectors))
            return [writer.load(writer.pinned(place), "float", lanes) for place in places]

        def term(p: int, k: Index | int) -> Value:
            place = writer.offset(copies, Index.of(4 * (k + p * self.pitch)))
            return writer.splat(writer.load(writer.pinned(place), "float"), lanes)

        def add_single(k: Index, columns: list[Value]) -> None:
            for p in range(len(pixels)):
                for v, column in enumerate(columns, p * vectors):
                    sums[v] = writer.multiply_add(term(p, k), column, sums[v])

        def add_pair(k: Index, firsts: list[Value], seconds: list[Value]) -> None:
            for p in range(len(pixels)):
                a, b = term(p, k), term(p, k + 1)
                for v, (first, second) in enumerate(zip(firsts, seconds), p * vectors):
                    sums[v] = writer.multiply_add_in_place(writer.add(a, second), writer.add(b, first), sums[v])

        sums = [literal(0, "float", lanes)] * (len(pixels) * vectors)
        with writer.when(is_sized, sums):
            sums[:] = [writer.add(term(p, self.tail), column) for p in range(len(pixels)) for column in row(0)]
            with (
                writer.loop(0, self.runs, self.runs, sums) as run,
                writer.loop(0, self.turns, self.turns, sums) as turn,
            ):
                k, first = run * self.run_pitch, run * self.run + 3 * turn + 1
                self._prefetch(writer, weights, (number * self.runs + run) * self.turns + turn)
                add_pair(k + 2 * turn, row(first), row(first + 1))
                add_single(k + 2 * self.turns + turn, row(first + 2))
        with (
            writer.when(writer.binary("xor", is_sized, 1), sums),
            writer.loop(0, self.runs, self.runs, sums) as run,
            writer.loop(0, 3 * self.turns, 3 * self.turns, sums) as k,
        ):
            is_single = k % 3 // 2
            single = writer.binary("mul", writer.index(is_single), writer.index(2 * self.turns - 2 - k // 3))
            add_single(
                run * self.run_pitch + k - k // 3 + Register(single, self.run).index, row(run * self.run + k + 1)
            )
        if self.run % 3:
            with writer.loop(0, self.runs, self.runs, sums) as run:
                for last in range(3 * self.turns, self.run):
                    add_single(run * self.run_pitch + last, row(run * self.run + last + 1))
        totals = [
            [
                writer.multiply_add(writer.binary("fmul", total, term(p, self.tail + 1)), scale, bias)
                for total, scale, bias in zip(sums[p * vectors :], row(rows - 2), row(rows - 1))
            ]
            for p in range(len(pixels))
        ]
        finish(self.kernel, writer, pixels, block * self.width, count, totals)

    def _prefetch(self, writer: Writer, weights: Value, turn: Index) -> None:
        """While the tiles pass by one block of weights, each turn fetches its share of the next."""
        nbytes = 4 * self.weights.shape[2] * self.width
        share = -(-nbytes // (self.held * self.runs * self.turns))
        if self.weights.size * 4 > LEVEL1_WINDOWS * 8:
            for line in range(0, share, 64):
                writer.prefetch(writer.offset(weights, turn * share + nbytes + line))


def _first(writer: Writer, value: Value, count: int, lanes: int) -> Value:
    """The first `count` lanes, and zeros up to `lanes`."""
    order = [lane if lane < count else value.lanes for lane in range(lanes)]
    return writer.shuffle(value, order, literal(0, "float", value.lanes))
