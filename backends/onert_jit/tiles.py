"""Chooses a Contract's register tile from its shape and the target."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from onert_jit import pairs
from onert_jit.target import INT8, UINT8, Dot, Target
from onert_py.lowering.expr import FLOAT32
from onert_py.lowering.forms import Template

FLOAT_DOT = Dot(FLOAT32, FLOAT32, 1)
LONGEST_UNROLLED_SPAN = 4  # steps whose weights stay in registers while all pixels pass by
MOST_ADDRESSES = 8  # pixels of a tile that can each have a pointer of their own, beside the loop's other registers


class Tile(NamedTuple):
    """`pixels` by `vectors` accumulators.

    With a `fold` above 1, that many neighbouring lanes share a channel and are summed at the end. That keeps the
    lanes busy when channels are few.
    """

    pixels: int
    vectors: int
    fold: int
    segment: int  # see Walk
    cycles: float  # for the whole kernel


class Problem(NamedTuple):
    """What the choice depends on."""

    pixels: tuple[int, int, int]
    channels: int
    runs: int  # of neighbouring source elements in one window
    run: int
    is_grouped: bool
    is_even: bool  # whether windows and results lie at one distance, even from line to line
    spare_vectors: int  # accumulators per pixel that hold no channels


def dot_for(kernel: Template, target: Target) -> Dot:
    if kernel.source.dtype == FLOAT32:
        return FLOAT_DOT
    # Zero points of bytes go into the bias, which needs the weights now.
    is_bytes = kernel.source.dtype.itemsize == 1 and kernel.weights.data is not None and kernel.weights.shape[0] == 1
    if is_bytes and target.byte_dot:
        return target.byte_dot
    if is_bytes and target.has_byte_pairs and (tensor := kernel.weights.tensor) and tensor.data is not None:
        weights = tensor.data.reshape(kernel.shape[3], -1, run_length(kernel))
        if found := pairs.best_span(tensor, weights, kernel.weights_zero, target.lanes):
            return Dot(UINT8, INT8, 4, span=found[0], time=round(found[1], 2))
    return target.word_dot


def run_length(kernel: Template) -> int:
    """How many of a window's elements lie side by side in the source."""
    *_, columns, depth = kernel.weights.shape
    return depth * (columns if kernel.source.shape[3] == depth and kernel.window.dilation[1] == 1 else 1)


def _shapes(problem: Problem, dot: Dot, target: Target) -> Iterator[tuple[int, int, int, int]]:
    batch, height, width = problem.pixels
    needs_product = not dot.accumulates or not target.has_fma
    held = dot.span if dot.span <= LONGEST_UNROLLED_SPAN else 1
    for segment in {width, height * width * (1 if problem.is_grouped else batch)}:
        most = min(segment, 14 if problem.is_even or segment == width else MOST_ADDRESSES)
        for fold in (1 << k for k in range(target.lanes.bit_length() if dot.span == 1 else 1)):
            for vectors in range(1, min(-(-problem.channels * fold // target.lanes), 8) + 1):
                if vectors % fold and vectors * target.lanes < problem.channels * fold:
                    continue  # later blocks would start in the middle of a vector
                across = vectors + problem.spare_vectors
                for pixels in range(1, most + 1):
                    operands = held * ((across if pixels > 1 else 1) + (across > 1 or held == 1)) + 2 * (held > 1)
                    if pixels * across + operands + needs_product <= target.registers:
                        yield pixels, vectors, fold, segment


@functools.lru_cache(maxsize=1024)
def choose_tile(problem: Problem, dot: Dot, target: Target) -> Tile:
    def estimated(pixels: int, vectors: int, fold: int, segment: int) -> Tile:
        steps = problem.runs * -(-problem.run // (dot.depth * fold))
        whole, rest = divmod(-(-problem.channels * fold // target.lanes), vectors)
        addressing = 0 if problem.is_even or segment == problem.pixels[2] else 1.5 * pixels

        def block(vectors: int) -> float:
            # Two multiply-adds and two loads start each cycle; a sum is ready for the next term after four.
            across = vectors + problem.spare_vectors
            loads = pixels * (1.5 if fold == target.lanes else 1) + across * 1.2
            step = max(pixels * across * dot.time, loads / 2, 4.5 if dot.accumulates else 1) + loads / 16
            return steps * step + pixels * vectors * (1 if fold == 1 else 2 + math.log2(fold) / 2) + 8

        tiles = math.prod(problem.pixels) // segment * -(-segment // pixels)
        return Tile(
            pixels, vectors, fold, segment, tiles * (whole * block(vectors) + (rest and block(rest)) + addressing)
        )

    return min((estimated(*shape) for shape in _shapes(problem, dot, target)), key=lambda tile: (tile.cycles, tile))
