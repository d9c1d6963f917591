"""Ranks the Contract tiles for a shape and a device, by a model of how long each takes."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import astuple, fields, replace
from typing import Any, NamedTuple

import numpy as np

from kernels_cl.contract import ContractTile, Core, Feed, operand_type
from kernels_cl.contract_hooks import CHUNK_BYTES, gemm_shape, signed_weights_zero
from kernels_cl.source import Setting, fits_half
from kernels_cl.target import Target
from kernels_cl.tile import Tile, ceil_div, power_of_two_above
from kernels_cl.tile_costs import NANOSECONDS
from onert_py.lowering.forms import Contract
from onert_py.lowering.fusion import cost
from onert_py.lowering.quantized import expander

_UNITS = (1, 2, 4, 8, 16, 32, 64, 128)
# Per core: a unit's (rows, columns), and the choices of row units, column units and slices.
_SHAPES: dict[Core, tuple[list[tuple[int, int]], tuple[int, ...], tuple[int, ...], tuple[int, ...]]] = {
    "scalar": ([(1, 1), (2, 1), (4, 1), (1, 4), (2, 4), (4, 4), (8, 4), (8, 8)], _UNITS, _UNITS[:6], _UNITS),
    "mma": ([(r, c) for r in (16, 32, 64) for c in (8, 16, 32, 64)], _UNITS[:4], _UNITS[:3], _UNITS[:5]),
    "wgmma": ([(16, 32), (16, 64), (16, 128), (16, 256), (32, 64), (32, 128)], (4, 8), (1,), (1,)),
}
# Multiply-adds per cycle of one multiprocessor, per byte of an operand element.
_RATES = {"scalar": {4: 128, 1: 256}, "mma": {2: 1024, 1: 2048}, "wgmma": {2: 2048, 1: 4096}}


class Problem(NamedTuple):
    """All that the choice depends on."""

    items: int
    rows: int
    columns: int
    depth: int
    itemsize: int  # of an operand element in the core
    taps: int
    gathered: bool  # whether the source's chunks must be put together from single elements
    weights_gathered: bool
    epilogue: int  # instructions per element

    @staticmethod
    def of(kernel: Contract, core: Core) -> Problem:
        element, (height, width) = operand_type(kernel, core), kernel.window.size
        source, weights = (
            view.data is None and not view.is_contiguous(max(4 // element.itemsize, 2)) for view in kernel.views
        )
        epilogue = cost(expander()(kernel.value))
        return Problem(*gemm_shape(kernel), element.itemsize, height * width, source, weights, epilogue)


def _registers(tile: Any) -> Any:
    rows, columns = tile.sums
    fragments = 4 * (rows + (columns if tile.core == "scalar" else columns // 2))
    shares = (
        ceil_div(tile.rows * tile.round_chunks, tile.threads),
        ceil_div(tile.columns * tile.round_chunks, tile.threads),
    )
    if tile.feed == "direct":
        return 24 + rows * columns + fragments * tile.depth + 3 * rows
    held = 4 * sum(shares) * (tile.feed == "local") + 3 * shares[0]
    return 24 + rows * columns + fragments * (tile.core != "wgmma") + held


def _take(tiles: ContractTile, chosen: Any) -> ContractTile:
    core, feed, *numbers = (getattr(tiles, field.name) for field in fields(tiles))
    return ContractTile(core, feed, *(column[chosen] for column in numbers))


@functools.cache
def _space(core: Core, feed: Feed, max_threads: int) -> ContractTile:
    """Every tile of this kind, as one tile of arrays."""
    shapes, *units = _SHAPES[core]
    depths = (2,) if core == "wgmma" else (1, 2, 3, 5, 9) if feed == "direct" else (1, 2, 4, 8)
    stages = (1,) if feed != "pipelined" else (3, 4, 6) if core == "wgmma" else (2, 3, 4, 6)
    grid = np.meshgrid(np.arange(len(shapes)), *units, depths, stages)
    flat: list[Any] = [axis.ravel() for axis in grid]
    shape, row_units, column_units, *rest = flat
    rows, columns = np.array(shapes)[shape].T
    tiles: Any = ContractTile(core, feed, rows * row_units, columns * column_units, row_units, column_units, *rest)
    return _take(tiles, (tiles.threads >= min(32, max_threads)) & (tiles.threads <= min(512, max_threads)))


def fitting(core: Core, feed: Feed, problem: Problem, target: Target) -> ContractTile:
    """The tiles of this kind that the device can run and that are not mostly idle, as one tile of arrays."""
    tiles: Any = _space(core, feed, target.max_threads)
    chunks = ceil_div(problem.depth * problem.itemsize, CHUNK_BYTES)
    filling = ceil_div(32, power_of_two_above(problem.columns))  # even the tiniest product takes a whole warp
    least_rows, least_columns = {"scalar": (filling, 1), "mma": (16, 8), "wgmma": (64, 32)}[core]
    tiles = _take(
        tiles,
        (tiles.rows <= max(power_of_two_above(problem.rows), least_rows))
        & (tiles.columns <= max(power_of_two_above(problem.columns), least_columns))
        & ((tiles.slices == 1) | (tiles.slices * tiles.step_chunks < 2 * chunks))
        & ((tiles.depth == 1) | (tiles.round_chunks < 2 * chunks) | (core == "wgmma")),
    )
    rounds = ceil_div(chunks, tiles.round_chunks)
    if feed == "direct":  # rounds of equal length, with little padding
        tiles = replace(tiles, depth=ceil_div(chunks, rounds * tiles.slices * tiles.step_chunks))
    tiles = replace(tiles, stages=np.minimum(tiles.stages, rounds))
    # The estimate is rough, so a quarter of what a thread may have is left spare.
    room = np.minimum(65536 // tiles.threads, 256) * (3 if core != "wgmma" else 4) // 4
    return _take(tiles, (tiles.local_bytes <= target.local_bytes) & (_registers(tiles) <= room))


def features(tile: Any, problem: Problem, target: Target) -> np.ndarray:
    """A tile's time is a weighted sum of these: what one thread waits for, then what a multiprocessor works off."""
    (sum_rows, sum_columns), threads, scalar = tile.sums, tile.threads, tile.core == "scalar"
    rounds = ceil_div(problem.depth * problem.itemsize, tile.round_chunks * CHUNK_BYTES)
    blocks = problem.items * ceil_div(problem.rows, tile.rows) * ceil_div(problem.columns, tile.columns)
    by_memory = target.local_bytes // (tile.local_bytes + 1)
    resident = np.clip(np.minimum(by_memory, 65536 // (threads * np.maximum(_registers(tile), 32))), 1, 32)
    per_unit = ceil_div(blocks, target.units)
    waves, chunks, steps = np.maximum(per_unit / resident, 1), rounds * tile.round_chunks, rounds * tile.depth

    slots = sum_columns if scalar else sum_columns // 2
    if tile.feed == "direct":
        source_loads, weight_loads = steps * sum_rows, steps * slots
    else:
        source_loads = rounds * ceil_div(tile.rows * tile.round_chunks, threads)
        weight_loads = rounds * ceil_div(tile.columns * tile.round_chunks, threads)
    lanes = CHUNK_BYTES // problem.itemsize
    per_source = (12 if problem.taps > 1 else 3) * (lanes if problem.gathered else 1)
    loading = source_loads * per_source + weight_loads * (4 * lanes if problem.weights_gathered else 2)
    finished = np.maximum(tile.rows * tile.columns / threads, np.minimum(sum_columns, 4))
    finishing = finished * (problem.epilogue + 4) + (tile.slices > 1) * (
        finished * tile.slices + sum_rows * sum_columns
    )
    multiplying = tile.rows * tile.columns * chunks * lanes / _RATES[tile.core][problem.itemsize]
    in_round = (loading + multiplying * 128 / threads) / rounds  # instructions in the loop's body

    # Passes through the 128-byte-wide cache and local memory. Threads that read one address share a pass.
    across = np.minimum(tile.column_units, 32)
    down = np.minimum(tile.row_units, 32 // across)
    per_source_read, per_weight_read = (np.maximum(4 / across, 1), np.maximum(4 / down, 1)) if scalar else (4, 4)
    if tile.feed == "direct" and scalar:
        per_source_read = np.maximum(per_source_read, down)
    passes = steps * (sum_rows * per_source_read + slots * per_weight_read) * threads / 32
    traffic = (tile.rows + tile.columns) * chunks * CHUNK_BYTES / 32
    scattered = lanes * (source_loads * problem.gathered + weight_loads * problem.weights_gathered)
    moved = problem.items * problem.rows * (problem.columns + problem.depth / problem.taps) * problem.itemsize
    columns = [
        np.ones_like(waves),
        waves,
        waves * rounds / np.maximum(tile.stages - 1, 1),
        waves * (loading + finishing),
        waves * multiplying * 128 / threads,
        in_round * np.minimum(rounds, 2) + finishing,  # code to fetch
        waves * rounds + waves * 4 * (tile.slices > 1),
        waves * scattered,
        waves * finished,
        (np.ceil(waves) - waves) * multiplying,  # the last wave is as long as a full one
        np.minimum(per_unit / resident, 1),  # a full multiprocessor cannot start the next kernel early
        per_unit * multiplying,
        per_unit * passes,
        per_unit * traffic,
        blocks / target.units * traffic,
        per_unit * traffic / np.minimum(tile.round_chunks, 8),  # loads that fill only part of a cache line
        per_unit * (loading + finishing) * threads / 128,
        per_unit * scattered * threads / 128,
        per_unit * tile.local_bytes / 1024,
        per_unit * threads / 128,
        per_unit,
        per_unit * tile.rows * np.maximum(32 - tile.columns, 0) / 8,  # stores that fill only part of a transaction
        moved / target.units / 32,
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def kinds(kernel: Contract, setting: Setting) -> list[tuple[Core, Feed]]:
    target, weights = setting.target, kernel.weights.data
    staged: Feed = "pipelined" if target.dialect == "cuda" and target.arch >= 80 else "local"
    found: list[tuple[Core, Feed]] = [("scalar", "direct"), ("scalar", "local")]
    floats = kernel.source.dtype.kind == "f"
    if target.arch and (not floats or (target.fp16 and (weights is None or fits_half(weights)))):
        found += [("mma", "direct"), ("mma", staged)]
        if (target.dialect, target.arch) == ("cuda", 90) and not signed_weights_zero(kernel):
            found.append(("wgmma", "pipelined"))
    return found


@functools.lru_cache(maxsize=256)
def _ranked(core: Core, feed: Feed, problem: Problem, target: Target) -> tuple[ContractTile, np.ndarray]:
    tiles = fitting(core, feed, problem, target)
    # Only sm_75 and OpenCL feed tensor cores through registers, which was not timed.
    weights = NANOSECONDS.get(f"{core} {feed}") or NANOSECONDS[f"{core} pipelined"]
    return tiles, features(tiles, problem, target) @ np.array(weights)


def contract_tiles(kernel: Contract, setting: Setting) -> Iterator[Tile]:
    """All that fit, the likely best first."""
    choices = kinds(kernel, setting)
    problems = {core: Problem.of(kernel, core) for core in dict(choices)}
    groups = [_ranked(core, feed, problems[core], setting.target) for core, feed in choices]
    times = np.concatenate([times for _, times in groups])
    owners = [(tiles, k) for tiles, own in groups for k in range(len(own))]
    seen = set()
    for number in np.argsort(times, kind="stable"):
        core, feed, *numbers = astuple(_take(*owners[number]))
        tile = ContractTile(core, feed, *map(int, numbers))
        if tile not in seen:
            seen.add(tile)
            yield tile
