"""Float convolutions with fewer multiplications: Winograd's minimal filtering, F(m, r) along each axis.

Patches of the source are transformed, multiplied by transformed weights in one matrix product per point of the patch,
and transformed back. The three steps run band by band, so that what lies between them stays in the cache.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onert_jit.adders import better_tile, product_plan
from onert_jit.builder import Register, Value, literal
from onert_jit.epilogue import finish
from onert_jit.image import Image
from onert_jit.step import Step, Writer
from onert_jit.target import Target
from onert_jit.tiles import FLOAT_DOT, Problem, choose_tile
from onert_py.backend.planner import round_up
from onert_py.lowering.build import Defined, contract
from onert_py.lowering.expr import FLOAT32
from onert_py.lowering.forms import Contract, Template, Tensor, Window, constant
from onert_py.lowering.index import Index, unravel

# With infinity these make six points. More would cost too many bits of the result.
POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)
LEAST_GAIN = 1.2  # over the direct way, since the estimates are rough
MOST_ADDED_BYTES = 4 << 20  # to a layer's weights, by transforming them


class Filter(NamedTuple):
    """Along one axis: `outputs` results from `taps` weights. A longer window is that many `pieces` of it.

    With a `stride`, so many neighbouring pixels count as one with more channels, which makes the stride 1.
    """

    outputs: int
    taps: int
    pieces: int = 1
    stride: int = 1

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The transforms of the source, of the weights, and back to the result."""
        points = np.array(POINTS[: self.points - 1])

        def evaluation(terms: int) -> np.ndarray:
            return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

        source = np.linalg.inv(evaluation(self.points)).T
        scales = np.array([row[np.abs(row) > 1e-9][-1] for row in source])[:, None]
        return np.rint(source / scales), evaluation(self.taps) * scales, evaluation(self.outputs).T


@dataclass(frozen=True)
class Plan:
    filters: tuple[Filter, Filter]
    grid: tuple[int, int, int]  # tiles: per batch, down and across
    band: int  # tiles
    cycles: float

    @property
    def points(self) -> int:
        return self.filters[0].points * self.filters[1].points

    @property
    def bands(self) -> int:
        return -(-math.prod(self.grid) // self.band)


def _filters(size: int, stride: int, may_split: bool) -> Iterator[Filter]:
    taps = -(-size // stride)
    yield from (Filter(points + 1 - taps, taps, 1, stride) for points in (4, 5, 6) if points > taps > 1)
    if taps == 1 or (may_split and stride == 1):
        yield Filter(1, 1, taps, stride)
    if may_split and stride == 1 and size > 5 and size % 3 == 0:
        yield Filter(3, 3, size // 3)


def _phases(plan: Plan, depth: int, target: Target) -> tuple[int, int]:
    """The pixels that count as one are read as (runs, of so many elements)."""
    down, across = (part.stride for part in plan.filters)
    return (down, across * depth) if depth < target.lanes else (down * across, depth)


def _transform_cycles(plan: Plan, runs: int, run: int, target: Target) -> float:
    return plan.band * plan.bands * runs * -(-run // target.lanes) * (2.2 * plan.points + 6)


@functools.lru_cache(maxsize=256)
def _best(shape: tuple[int, ...], window: Window, own_depth: int, target: Target) -> Plan | None:
    (batch, height, width, channels), size, depth = shape, window.size, own_depth * math.prod(window.stride)
    own_weights = 4 * math.prod(size) * own_depth * channels

    def fetching(weights: int) -> float:
        return weights / (24 if weights <= target.level2_bytes // 2 else 8)

    def products(pixels: tuple[int, int, int], runs: int, run: int, grouped: bool) -> float:
        problem = Problem(pixels, channels, runs, run, grouped, grouped, 0)
        return (better_tile(problem, target) or choose_tile(problem, FLOAT_DOT, target)).cycles

    direct = products((batch, height, width), size[0], size[1] * own_depth, False) + fetching(own_weights)
    plans = []
    for down, across in itertools.product(*map(_filters, size, window.stride, (False, True))):
        grid = batch, -(-height // down.outputs), -(-width // across.outputs)
        tiles, points = math.prod(grid), down.points * across.points
        weights, per_tile = 4 * points * across.pieces * depth * channels, 4 * points * (depth + channels)
        if points == 1 or weights - own_weights > MOST_ADDED_BYTES:
            continue
        if across.pieces > 1:  # pieces read the tiles to the right, so a band is one row of them
            bands = [grid[2]]
        elif weights > target.level2_bytes // 2:  # each band fetches the weights anew
            bands = [tiles] if tiles <= 64 else list(range(18, 49))
        else:
            bands = list(range(min(tiles, 6), min(tiles, max(target.level2_bytes // 8 // per_tile, 8), 16) + 1))
        for band in bands:
            plan = Plan((down, across), grid, band, 0)
            cycles = plan.bands * products((points, 1, band), 1, across.pieces * depth, True)
            cycles += _transform_cycles(plan, *_phases(plan, own_depth, target), target)
            cycles += _transform_cycles(plan, 1, channels, target)
            plans.append(replace(plan, cycles=cycles + fetching(weights)))
    best = min(plans, key=lambda plan: plan.cycles, default=None)
    return best if best and best.cycles * LEAST_GAIN < direct else None


def plan(kernel: Template, target: Target) -> Plan | None:
    """None where the direct way is about as fast."""
    window, (groups, *_, depth) = kernel.window, kernel.weights.shape
    if not isinstance(kernel, Contract) or kernel.weights.dtype != FLOAT32 or groups > 1 or window.size == (1, 1):
        return None
    if window.dilation != (1, 1) or depth * math.prod(window.stride) < 8 or kernel.weights.data is None:
        return None
    return _best(kernel.shape, window._replace(before=(0, 0)), depth, target)


def reach(kernel: Template, target: Target) -> Iterator[int]:
    """The height and width of all that the kernel's windows cover, which whole tiles can make larger."""
    chosen, window = plan(kernel, target), kernel.window
    for k, extent in enumerate(kernel.shape[1:3]):
        size, stride = window.size[k], window.stride[k]
        if chosen:
            extent, size = round_up(extent, chosen.filters[k].outputs), round_up(size, stride)
        yield (extent - 1) * stride + (size - 1) * window.dilation[k] + 1


def _weighted_sum(writer: Writer, terms: Sequence[tuple[float, Value]]) -> tuple[float, Value]:
    """(factor, value), whose product is the sum. Sums that differ by a factor come out as the same instructions."""
    (scale, total), *others = sorted(
        terms, key=lambda term: (abs(term[0]) != 1, term[0] != 1) if len(terms) > 2 else abs(term[0])
    )
    for factor, value in others:
        if abs(factor) == abs(scale):
            total = writer.binary("fadd" if factor == scale else "fsub", total, value)
        else:
            total = writer.multiply_add(value, literal(factor / scale, "float"), total)
    return scale, total


def _transformed(
    writer: Writer, matrix: np.ndarray, values: Sequence[Value], group: Callable[[int], int]
) -> Iterator[Value]:
    """matrix @ values. Opposite points share the partial sums within each group of columns."""
    for row in matrix.tolist():
        groups: dict[int, list[tuple[float, Value]]] = {}
        for k, (factor, value) in enumerate(zip(row, values)):
            if factor:
                groups.setdefault(group(k), []).append((factor, value))
        parts = [_weighted_sum(writer, terms) for terms in groups.values()]
        scale, total = _weighted_sum(writer, sorted(parts, key=lambda part: part[0] != 1))
        yield total if scale == 1 else writer.binary("fmul", total, scale)


class Winograd:
    def __init__(self, kernel: Contract, chosen: Plan, target: Target) -> None:
        self.kernel, self.plan, self.target = kernel, chosen, target
        self.matrices = [part.matrices() for part in chosen.filters]
        self.slots = chosen.band + chosen.filters[1].pieces - 1
        self.runs, self.run = _phases(chosen, kernel.weights.shape[4], target)
        # A short run is moved as a whole vector. The arena allows reading that, and the next run overwrites the excess.
        is_short = self.run < target.lanes and isinstance(kernel.source.tensor, Image) and chosen.filters[1].pieces == 1
        self.moved = 1 << (self.run - 1).bit_length() if is_short else self.run
        self.patches = self._between(self.slots, (self.runs - 1) * self.run + self.moved)
        self.products = self._between(chosen.band, kernel.shape[3])

    def _between(self, slots: int, channels: int) -> Tensor:
        """(band and point, 1, tile, channel), with odd strides that put a patch's points in different cache sets."""
        pitch = channels + 16 if channels % 32 == 0 and self.plan.filters[1].pieces == 1 else channels
        return Tensor((self.plan.bands * self.plan.points, 1, slots | 1, pitch), FLOAT32)

    def _place(self, writer: Writer, tensor: Tensor, band: Index, slot: Index, channel: Index) -> list[Value]:
        """The address for each point."""
        plane = tensor.shape[2] * tensor.shape[3]
        first = writer.address(tensor, band * self.plan.points * plane + slot * tensor.shape[3] + channel)
        return [writer.offset(writer.pinned(first), 4 * point * plane) for point in range(self.plan.points)]

    def _corner(self, writer: Writer, band: Index, slot: Index) -> tuple[Index, Index, Index]:
        """The first output pixel of a tile. Slots beyond the last tile repeat it."""
        (down, across), grid, tiles = self.plan.filters, self.plan.grid, math.prod(self.plan.grid)
        if across.pieces > 1:
            n, row, column = *unravel(band, grid[:2]), slot
        else:
            tile = band * self.plan.band + slot
            if tile.high >= tiles:
                tile = Register(writer.intrinsic("smin", writer.index(tile), writer.index(tiles - 1)), tiles).index
            n, row, column = unravel(tile, grid)
        return n, row * down.outputs, column * across.outputs

    def _forward(self, writer: Writer) -> Step:
        kernel, chosen, (down, across) = self.kernel, self.plan, self.plan.filters
        (_, height, width, pitch), source, lanes = kernel.source.shape, kernel.source.tensor, self.target.lanes
        assert source is not None
        with writer.rows(chosen.bands * self.slots) as row, writer.loop(0, self.runs, self.runs) as run:
            band, slot = unravel(row, (chosen.bands, self.slots))
            n, y, x = self._corner(writer, band, slot)
            phase = unravel(run, (down.stride, self.runs // down.stride))
            y, x = (at * kernel.window.stride[k] + phase[k] - kernel.window.before[k] for k, at in enumerate((y, x)))
            steps = 4 * down.stride * width * pitch, 4 * across.stride * pitch
            for block, count in writer.blocks(self.moved, lanes, False):
                first = writer.pinned(writer.address(source, ((n * height + y) * width + x) * pitch + block * lanes))
                columns = []
                for j in range(across.points):
                    places = [writer.offset(first, i * steps[0] + j * steps[1]) for i in range(down.points)]
                    column = [writer.load(place, "float", count) for place in places]
                    columns.append(list(_transformed(writer, self.matrices[0][0], column, lambda k: k % 2)))
                targets = iter(self._place(writer, self.patches, band, slot, run * self.run + block * lanes))
                for line in zip(*columns):
                    for value in _transformed(writer, self.matrices[1][0], line, lambda k: k % 2):
                        writer.store(next(targets), value)

        def first_line(row: int) -> int:
            band, slot = divmod(row, self.slots)
            tile = min(band * chosen.band + min(slot, chosen.band - 1), math.prod(chosen.grid) - 1)
            n, y = divmod(tile // chosen.grid[2], chosen.grid[1])
            return n * height + y * down.outputs * down.stride - kernel.window.before[0]

        return writer.finished(
            name=f"winograd {down.outputs}x{across.outputs}",
            result=self.patches,
            rows=chosen.bands * self.slots,
            cycles=_transform_cycles(chosen, self.runs, self.run, self.target),
            lines=chosen.bands,
            source=source,
            source_lines=kernel.shape[0] * height,
            reach=lambda start, stop: (first_line(start), first_line(stop - 1) + down.points * down.stride),
        )

    def _multiply(self, writer: Writer) -> Step:
        chosen, (down, across), data = self.plan, self.plan.filters, self.kernel.weights.data
        assert data is not None
        channels, depth = data.shape[1], self.runs * self.run
        padded = np.pad(
            data[0], [(0, 0), (0, -data.shape[2] % down.stride), (0, -data.shape[3] % across.stride), (0, 0)]
        )
        taps = padded.reshape(channels, down.taps, down.stride, across.pieces, across.taps, -1).transpose(
            1, 4, 0, 3, 2, 5
        )
        both = np.kron(self.matrices[0][1], self.matrices[1][1]).astype(FLOAT32)
        weights = (both @ taps.reshape(both.shape[1], -1)).reshape(chosen.points, channels, 1, across.pieces, depth)
        shape = chosen.bands * chosen.points, 1, chosen.band, channels
        transformed, window = constant(weights), Window((1, across.pieces))
        result = contract(self.patches, transformed, window, shape, FLOAT32, lambda total, _: total)
        assert isinstance(result, Defined) and isinstance(result.kernel, Contract)
        product = replace(result.kernel, out=result.kernel.out._replace(tensor=self.products))
        packed = product_plan(product, self.target)
        step, transformed.data = packed.generate(writer), None  # the packed copy is enough
        return replace(
            step,
            name=f"{'x'.join(map(str, data.shape[2:]))} to {'x'.join(map(str, self.kernel.shape))}",
            lines=chosen.bands,
            source_lines=chosen.bands,
            reach=lambda start, stop: (start // chosen.points, -(-stop // chosen.points)),
        )

    def _back(self, writer: Writer) -> Step:
        kernel, chosen, across = self.kernel, self.plan, self.plan.filters[1]
        bias, (_, height, width, channels) = constant(kernel.bias), kernel.shape
        with writer.rows(chosen.bands * chosen.band) as row:
            band, slot = unravel(row, (chosen.bands, chosen.band))
            n, y, x = self._corner(writer, band, slot)
            for block, lanes in writer.blocks(channels, self.target.lanes, False):
                channel = block * self.target.lanes
                places, start = (
                    self._place(writer, self.products, band, slot, channel),
                    writer.load(writer.address(bias, channel), "float", lanes),
                )
                columns = []
                for j in range(across.points):
                    column = [writer.load(place, "float", lanes) for place in places[j :: across.points]]
                    columns.append(list(_transformed(writer, self.matrices[0][2], column, lambda k: (k + 1) // 2)))
                for i, line in enumerate(zip(*columns)):
                    with writer.below(y + i, height):
                        for j, total in enumerate(
                            _transformed(writer, self.matrices[1][2], line, lambda k: (k + 1) // 2)
                        ):
                            with writer.below(x + j, width):
                                finish(
                                    kernel, writer, [(n, y + i, x + j)], channel, lanes, [[writer.add(total, start)]]
                                )
        return writer.finished(
            name="back",
            result=kernel.out.tensor,
            rows=chosen.bands * chosen.band,
            cycles=_transform_cycles(chosen, 1, channels, self.target),
            grain=chosen.band if chosen.bands > 1 else 1,
            source=self.products,
            source_lines=chosen.bands,
            reach=lambda start, stop: (start // chosen.band, -(-stop // chosen.band)),
        )

    def generate(self, new_writer: Callable[[], Writer]) -> list[Step]:
        return [self._forward(new_writer()), self._multiply(new_writer()), self._back(new_writer())]
