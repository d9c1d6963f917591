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
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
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
from onert_py.lowering.index import Index, IndexLike

LEAST_GAIN = 1.06
# Mean over root mean square of the balanced weights; 0.8 for normal ones. A channel with few weights that count would
# take its rounding errors from terms that it has nothing to do with.
LEAST_DENSITY = 0.45
LEVEL1_WINDOWS = 16 << 10  # bytes
FEWEST_PREFETCHED = 128 << 10  # bytes of weights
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
        block_bytes = 4 * self.weights.shape[2] * self.width
        # A block that would overflow the cache is taken in slices, between which the sums wait after the copies.
        self.is_sliced = block_bytes > target.level2_bytes // 4
        self.slice_turns = -(-self.turns // -(-block_bytes // self.runs // (target.level2_bytes // 16)))
        self.slice_bytes = 12 * self.slice_turns * self.width if self.is_sliced else block_bytes
        is_streamed = self.blocks * block_bytes > target.level2_bytes // 2
        room = target.level2_bytes // (1 if self.is_sliced else 3) if is_streamed else LEVEL1_WINDOWS
        tiles = -(-tile.segment // tile.pixels)
        self.held = -(-tiles // -(-tiles // max(room // (4 * self.pitch * tile.pixels), 2)))  # tiles at a time
        self.copies = Tensor((self.held * tile.pixels, self.pitch + self.width * self.is_sliced), FLOAT32)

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

                @contextmanager
                def each_tile(block: Index, channels: int) -> Iterator[_Tile]:
                    with writer.loop(0, count, most, step=size) as step:
                        slot = smaller(writer.index(step), writer.binary("sub", count, size), most - size + 1)
                        pixels = walk.pixels(
                            segment, Register(writer.index(first + slot), walk.segment - size + 1).index, size
                        )
                        yield _Tile(self, writer, pixels, slot, step, block, channels, is_sized[0])

                for block, channels in writer.blocks(self.kernel.shape[3], self.width, True):
                    self._block(writer, functools.partial(each_tile, block, channels))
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

    def _block(self, writer: Writer, each_tile: Callable[[], AbstractContextManager[_Tile]]) -> None:
        if not self.is_sliced:
            with each_tile() as tile:
                tile.start()
                with writer.loop(0, self.runs, self.runs, tile.sums) as run:
                    tile.add_turns(run, 0, self.turns, (tile.number * self.runs + run) * self.turns)
                tile.finish()
            return
        with each_tile() as tile:
            tile.start()
            tile.save()
        with (
            writer.loop(0, self.runs, self.runs) as run,
            writer.loop(0, self.turns, self.turns, step=self.slice_turns) as first,
            each_tile() as tile,
        ):
            stop = writer.intrinsic("smin", writer.index(first + self.slice_turns), writer.index(self.turns))
            tile.restore()
            earlier = (run * self.turns + first) * self.held + tile.number * self.slice_turns - first
            tile.add_turns(run, writer.index(first), stop, earlier)
            tile.save()
        with each_tile() as tile:
            tile.restore()
            tile.finish()


class _Tile:
    """The sums of a few pixels, whose copies start at `slot`, for `count` channels of a block."""

    def __init__(
        self,
        plan: AdderPlan,
        writer: Writer,
        pixels: list[Pixel],
        slot: Index,
        step: Index,
        block: Index,
        count: int,
        is_sized: Value,
    ) -> None:
        self.plan, self.writer, self.pixels, self.block, self.count, self.is_sized = (
            plan,
            writer,
            pixels,
            block,
            count,
            is_sized,
        )
        self.number, self.vectors = step // len(pixels), -(-count // plan.lanes)
        self.copies = writer.address(plan.copies, slot * plan.pitch)
        self.saved = writer.address(plan.copies, step * plan.width + plan.copies.shape[0] * plan.pitch)
        first = (pixels[0][0] % plan.groups * plan.blocks + block) * plan.weights.shape[2] * plan.width
        self.weights = writer.address(plan.weights, first)
        self.sums = [literal(0, "float", plan.lanes)] * (len(pixels) * self.vectors)

    def _load(self, pointer: Value, element: IndexLike, lanes: int) -> Value:
        return self.writer.load(self.writer.pinned(self.writer.offset(pointer, Index.of(4 * element))), "float", lanes)

    def _row(self, k: IndexLike) -> list[Value]:
        plan = self.plan
        return [self._load(self.weights, k * plan.width + v * plan.lanes, plan.lanes) for v in range(self.vectors)]

    def _term(self, p: int, k: IndexLike) -> Value:
        return self.writer.splat(self._load(self.copies, k + p * self.plan.pitch, 1), self.plan.lanes)

    def save(self) -> None:
        for k, total in enumerate(self.sums):
            self.writer.store(self.writer.offset(self.saved, 4 * k * self.plan.lanes), total)

    def restore(self) -> None:
        self.sums[:] = [self._load(self.saved, k * self.plan.lanes, self.plan.lanes) for k in range(len(self.sums))]

    def start(self) -> None:
        with self.writer.when(self.is_sized, self.sums):
            own = [self._term(p, self.plan.tail) for p in range(len(self.pixels))]
            self.sums[:] = itertools.starmap(self.writer.add, itertools.product(own, self._row(0)))

    def _add_single(self, k: Index, row: Index) -> None:
        columns = self._row(row)
        for p in range(len(self.pixels)):
            term = self._term(p, k)
            for v, column in enumerate(columns, p * self.vectors):
                self.sums[v] = self.writer.multiply_add(term, column, self.sums[v])

    def _add_pair(self, k: Index, row: Index) -> None:
        writer, columns = self.writer, list(zip(self._row(row), self._row(row + 1)))
        for p in range(len(self.pixels)):
            a, b = self._term(p, k), self._term(p, k + 1)
            for v, (first, second) in enumerate(columns, p * self.vectors):
                self.sums[v] = writer.multiply_add_in_place(writer.add(a, second), writer.add(b, first), self.sums[v])

    def add_turns(self, run: Index, start: int | Value, stop: int | Value, earlier: Index) -> None:
        """`earlier` plus the turn counts the turns of all tiles in this block. Each prefetches its share."""
        plan, writer, k, row = self.plan, self.writer, run * self.plan.run_pitch, run * self.plan.run + 1
        share = -(-12 * plan.width // plan.held)  # bytes
        with writer.when(self.is_sized, self.sums), writer.loop(start, stop, plan.turns, self.sums) as turn:
            for line in range(0, share, 64) if plan.weights.size * 4 > FEWEST_PREFETCHED else ():
                writer.prefetch(writer.offset(self.weights, (earlier + turn) * share + plan.slice_bytes + line))
            self._add_pair(k + 2 * turn, row + 3 * turn)
            self._add_single(k + 2 * plan.turns + turn, row + 3 * turn + 2)
        with (
            writer.when(writer.binary("xor", self.is_sized, 1), self.sums),
            writer.loop(start, stop, plan.turns, self.sums) as turn,
            writer.loop(0, 3, 3, self.sums) as part,
        ):
            is_single = writer.binary("icmp eq", writer.index(part), 2)
            term = writer.select(is_single, writer.index(2 * plan.turns + turn), writer.index(2 * turn + part))
            self._add_single(k + Register(term, plan.run).index, row + 3 * turn + part)

    def finish(self) -> None:
        plan, writer, rows = self.plan, self.writer, self.plan.weights.shape[2]
        if plan.run % 3:
            with writer.loop(0, plan.runs, plan.runs, self.sums) as run:
                for last in range(3 * plan.turns, plan.run):
                    self._add_single(run * plan.run_pitch + last, run * plan.run + last + 1)
        channels, totals = list(zip(self._row(rows - 2), self._row(rows - 1))), []
        for p in range(len(self.pixels)):
            size, own = self._term(p, plan.tail + 1), zip(self.sums[p * self.vectors :], channels)
            totals.append([writer.multiply_add(writer.binary("fmul", total, size), *rest) for total, rest in own])
        finish(plan.kernel, writer, self.pixels, self.block * plan.width, self.count, totals)


def _first(writer: Writer, value: Value, count: int, lanes: int) -> Value:
    """The first `count` lanes, and zeros up to `lanes`."""
    order = [lane if lane < count else value.lanes for lane in range(lanes)]
    return writer.shuffle(value, order, literal(0, "float", value.lanes))
