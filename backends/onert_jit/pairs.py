"""Exact 8-bit products on x86 without VNNI, from the instruction that adds pairs of byte products in 16 bits.

It does twice the work of the 16-bit one, but its sums overflow unless the weights are small. So each 16-bit lane's
weights are cut down until no source can overflow it, and what was cut off is added in extra steps.
"""

from __future__ import annotations

import functools
import weakref
from typing import NamedTuple

import numpy as np

from onert_py.lowering.forms import Tensor

WINDOW = 16  # source bytes from which an extra step's shuffle picks
MOST_WEIGHT = 128  # times 255 fits in 16 bits
SPANS = (2, 4, 8, 16, 32)
# Time for a vector of one pixel, where two multiplications start each cycle.
WORD_STEP, BYTE_STEP, WIDENING, EXTRA_STEP = 1.27, 0.63, 0.42, 1.2
_SAMPLED_VECTORS = 3


class Split(NamedTuple):
    """Extra steps are in the order of their vectors of channels."""

    main: np.ndarray  # (channel, run, k)
    firsts: np.ndarray  # for each vector, its first extra step; then the number of all
    runs: np.ndarray  # for each extra step: where its window lies
    starts: np.ndarray
    operands: np.ndarray  # (step, 2, 4 * lanes): the shuffle, and the weights


def _cut_down(weights: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
    """(what stays, rows of channel, run, k and amount for what is cut off)."""
    channels, runs, run = weights.shape
    padded = np.zeros((channels, runs, -(-run // (4 * span)) * 4 * span), np.int16)
    padded[..., :run] = weights
    # Two neighbouring weights at each of `span` steps share a lane.
    flat, places = padded.reshape(-1), (4 * np.arange(span)[:, None] + np.arange(2)).ravel()
    pieces = []
    for sign in (1, -1):
        signed = np.maximum(flat * sign, 0)
        totals = (signed[::2] + signed[1::2]).reshape(-1, span, 2)
        totals = functools.reduce(np.add, totals.swapaxes(0, 1))
        lanes = np.flatnonzero(totals > MOST_WEIGHT - (sign > 0))
        first, excess = lanes // 2 * 4 * span + lanes % 2 * 2, totals.ravel()[lanes] - MOST_WEIGHT + (sign > 0)
        while len(first):
            largest = first + places[signed[first[:, None] + places].argmax(1)]
            amount = np.minimum(np.minimum(excess, signed[largest]), MOST_WEIGHT // 2)  # any two may share a lane
            signed[largest] -= amount
            flat[largest] -= sign * amount
            pieces.append(np.stack([*np.unravel_index(largest, padded.shape), sign * amount], 1))
            first, excess = first[excess > amount], (excess - amount)[excess > amount]
    return padded[..., :run], np.concatenate([np.zeros((0, 4), int), *pieces])


def split(weights: np.ndarray, span: int, lanes: int) -> Split:
    """`weights` are (channel, run, k), less their zero point. Sums of `span` steps of the main part fit in 16 bits."""
    main, pieces = _cut_down(weights, span)
    (channels, runs, run), (channel, piece_run, k, amount) = weights.shape, pieces.T
    windows, vectors = -(-run // WINDOW), -(-channels // lanes)
    # A step takes up to four pieces for each channel from one window.
    cell = ((channel // lanes * runs + piece_run) * windows + k // WINDOW) * lanes + channel % lanes
    order = np.argsort(cell, kind="stable")
    cell, k, amount = cell[order], k[order], amount[order]
    rank = np.arange(len(cell)) - np.searchsorted(cell, cell)
    depth = int(rank.max(initial=0)) // 4 + 1
    keys, step = np.unique(cell // lanes * depth + rank // 4, return_inverse=True)
    vector, step_run, window = np.unravel_index(keys // depth, (vectors, runs, windows))
    starts = np.minimum(window * WINDOW, run - WINDOW)
    operands = np.zeros((len(keys) + 1, 2, 4 * lanes), np.int8)
    operands[step, :, cell % lanes * 4 + rank % 4] = np.stack([k - starts[step], amount], 1)
    return Split(main, np.searchsorted(vector, np.arange(vectors + 1)), step_run, starts, operands)


def step_time(span: int, extra_share: float) -> float:
    return BYTE_STEP + WIDENING / span + EXTRA_STEP * extra_share


_chosen: weakref.WeakKeyDictionary[Tensor, dict[tuple, tuple[int, float] | None]] = weakref.WeakKeyDictionary()


def best_span(tensor: Tensor, weights: np.ndarray, zero: int, lanes: int) -> tuple[int, float] | None:
    """(the span, the time of a step with it), judged on a few channels. None if 16-bit operands are about as fast."""
    (channels, runs, run), known = weights.shape, _chosen.setdefault(tensor, {})
    if run < WINDOW or channels < lanes:
        return None
    if (key := (weights.shape, zero, lanes)) not in known:
        sample = weights[:: max(channels // (_SAMPLED_VECTORS * lanes), 1)][: _SAMPLED_VECTORS * lanes]
        sample, steps = sample.astype(np.int16) - zero, -(-len(sample) // lanes) * runs * -(-run // 4)
        best, known[key] = 0.9 * WORD_STEP, None
        for span in SPANS:
            time = step_time(span, len(split(sample, span, lanes).starts) / steps)
            if time >= best:
                break
            best, known[key] = time, (span, time)
            if 4 * span >= run or time > step_time(span, 0.2):
                break
    return known[key]
