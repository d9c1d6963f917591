"""Quantized arithmetic as one exact linear form, where a search finds one. Any backend may use these."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onert_py.lowering.quantized import QuantizedAdd, Requantize, Rescale

_SLOPE_NUDGES = (0, 1, -1, 2, -2, 3, -3)  # in float32 steps
_CHANNELS_AT_ONCE = 60  # so that the arrays of a search stay in the cache
_KEPT_PLANES = 256
_FINE_LOSS = 2.0**-24  # of rounding a sum below 1
_MARGIN = 1e-12  # covers the rounding of the search's own float64 arithmetic


class Line(NamedTuple):
    """floor(x * slope + offset), in float32 with x's conversion and one fused multiply-add both rounding down.

    Clamped, it is a Requantize's result less its zero point. Each array has one entry per channel.
    """

    slopes: np.ndarray
    offsets: np.ndarray
    offsets_below_zero: np.ndarray | None  # for x < 0; None if `offsets` serve there too
    # Where no float32 is near enough to a slope: the rest of it. The offset is then x * fine slope + offset.
    fine_slopes: np.ndarray | None = None


def _thresholds(rescale: Rescale, levels: np.ndarray) -> np.ndarray:
    """(channel, level): the least x that is rescaled to at least that level, or a number beyond int32."""
    shifts = rescale.shifts.astype(np.int64)[:, None]
    left, right = np.maximum(shifts, 0), np.maximum(-shifts, 0)
    halves = (2 * levels - 1) << right
    if rescale.rounds_twice:
        halves += (right > 0) * np.where(levels > 0, -1, 1)
    multipliers = rescale.multipliers.astype(np.int64)[:, None] << left
    least = -((np.clip(halves, -(2**32), 2**32) * -(2**30)) // np.maximum(multipliers, 1))
    return np.where(multipliers > 0, least, np.sign(halves) << 32)  # a factor below 2**-32 is stored as zero


class _Steps:
    """Where a line must pass to be right for all x in [least, most]."""

    def __init__(self, rescale: Rescale, levels: np.ndarray, least: np.ndarray, most: np.ndarray) -> None:
        at, least, most = _thresholds(rescale, levels).astype(np.float64), least[:, None], most[:, None]
        self.levels = levels.astype(np.float64)
        # The first x at or above each level and the last below it; infinite where there is none.
        self.first = np.where(at <= most, np.maximum(at, least), np.inf)
        self.last = np.where(at > least, np.minimum(at - 1, most), -np.inf)
        if max(-least.min(), most.max()) > 2**24:  # converting to float32 may lose the low bits
            self.first *= np.where(np.abs(self.first) > 2**24, 1 - np.sign(self.first) * 2.0**-23, 1)

    def offsets(self, channels: np.ndarray, slopes: np.ndarray, loss: float = 0) -> np.ndarray:
        """NaN where no offset fits. Rounding may take up to `loss` from one."""
        wide = slopes.astype(np.float64)[:, None]
        lower = (self.levels - wide * self.first[channels]).max(1, initial=-1024) + loss
        upper = (self.levels - wide * self.last[channels]).min(1, initial=1024)
        middle = ((lower + upper) / 2).astype(np.float32)
        return np.where((lower + _MARGIN < middle) & (middle < upper - _MARGIN), middle, np.nan)


def requantize_line(requantize: Requantize, least: np.ndarray, most: np.ndarray) -> Line | None:
    """The line that is exact for every x in [least, most], which are given per channel of the rescale."""
    rescale, lines = requantize.rescale, []
    for first in range(0, len(least), _CHANNELS_AT_ONCE):
        part = slice(first, first + _CHANNELS_AT_ONCE)
        own = replace(rescale, multipliers=rescale.multipliers[part], shifts=rescale.shifts[part])
        if (line := _line(replace(requantize, rescale=own), least[part], most[part])) is None:
            return None
        lines.append(line)
    slopes, offsets, below, fine = (None if parts[0] is None else np.concatenate(parts) for parts in zip(*lines))
    assert slopes is not None and offsets is not None and fine is not None
    return Line(slopes, offsets, below, fine if fine.any() else None)


def _line(requantize: Requantize, least: np.ndarray, most: np.ndarray) -> Line | None:
    rescale, low, high = (
        requantize.rescale,
        requantize.low - requantize.zero_point,
        requantize.high - requantize.zero_point,
    )
    exact = np.ldexp(rescale.multipliers.astype(np.float64), rescale.shifts - 31)
    if high - low > 255 or (np.maximum(-least, most) * exact).max() >= 2**29:
        return None
    levels = np.arange(low + 1, high + 1)
    if low >= 0 or not rescale.rounds_twice:
        sides = [_Steps(rescale, levels, least, most)]
    else:  # halves go away from zero
        sides = [
            _Steps(rescale, levels[levels >= 0], np.maximum(least, 0), np.maximum(most, 0)),
            _Steps(rescale, levels[levels <= 1], np.minimum(least, -1), np.minimum(most, -1)),
        ]
    nearest = np.maximum(exact, 2.0**-64).astype(np.float32)
    slopes, offsets = nearest.copy(), np.empty((len(sides), len(exact)), np.float32)
    unsolved = np.arange(len(exact))
    for nudge in _SLOPE_NUDGES:
        slopes[unsolved] = (nearest[unsolved].view(np.int32) + nudge).view(np.float32)
        offsets[:, unsolved] = [side.offsets(unsolved, slopes[unsolved]) for side in sides]
        unsolved = unsolved[np.isnan(offsets[:, unsolved]).any(0)]
        if not len(unsolved):
            break
    fine = np.zeros_like(slopes)
    if len(unsolved):
        slopes[unsolved], fine[unsolved] = nearest[unsolved], (exact - nearest)[unsolved]
        both = slopes[unsolved].astype(np.float64) + fine[unsolved]
        offsets[:, unsolved] = [side.offsets(unsolved, both, _FINE_LOSS) for side in sides]
        if not (np.abs(offsets[:, unsolved]) < 0.99).all():
            return None
    return Line(slopes, offsets[0], offsets[1] if len(sides) > 1 else None, fine)


class Plane(NamedTuple):
    """(a * first + b * second + offset) >> shift in int32, for operands less their zero points.

    Clamped, it is a QuantizedAdd's result less its zero point.
    """

    first: int
    second: int
    offset: int
    shift: int


_planes: dict[str, Plane | None] = {}


def _rescaled(rescale: Rescale, x: np.ndarray) -> np.ndarray:
    """For one multiplier below 1, and rounding twice."""
    high, right = (x * int(rescale.multipliers[0]) + 2**30) >> 31, -int(rescale.shifts[0])
    return (high + (1 << right >> 1) - ((high < 0) & (right > 0))) >> right


def quantized_add_plane(add: QuantizedAdd) -> Plane | None:
    """The plane that is exact for all 65,536 pairs of 8-bit operands."""
    if (key := repr(add)) not in _planes:  # an unrolled loop asks for the same one many times
        if len(_planes) > _KEPT_PLANES:
            _planes.clear()
        return _planes.setdefault(key, _plane(add))
    return _planes.get(key)


def _plane(add: QuantizedAdd) -> Plane | None:
    rescales, result = (*add.rescales, add.result.rescale), add.result
    if add.operand_type.itemsize > 1 or any(r.shifts.max() > 0 or not r.rounds_twice for r in rescales):
        return None
    a, b = (np.arange(256) + np.iinfo(add.operand_type).min - zero for zero in add.zero_points)
    fine_a, fine_b = (_rescaled(rescale, x << add.left_shift) for rescale, x in zip(add.rescales, (a, b)))
    sign = -1 if add.subtracts else 1
    low, high = result.low - result.zero_point, result.high - result.zero_point
    wanted = np.clip(_rescaled(result.rescale, fine_a[:, None] + sign * fine_b), low, high)

    of_a, of_b, of_sum = (float(r.multipliers[0]) * 2.0 ** (int(r.shifts[0]) - 31) for r in rescales)
    first, second = (factor * of_sum * 2**add.left_shift for factor in (of_a, sign * of_b))
    real = first * a[:, None] + second * b + 0.5
    shift = 31 - int(np.abs(real).max() + 2).bit_length()
    if shift < 18:
        return None
    # Only pairs close to a step can be got wrong by a plane this near the true one.
    rows, columns = np.nonzero(
        (np.abs(real - np.rint(real)) < 2.0 ** (12 - shift)) | (np.clip(np.floor(real), low, high) != wanted)
    )
    a, b, wanted = a[rows], b[columns], wanted[rows, columns]
    for nudge_a, nudge_b in itertools.product((0, 1, -1, 2, -2), repeat=2):
        factors = round(first * 2**shift) + nudge_a, round(second * 2**shift) + nudge_b
        room, half = (wanted << shift) - a * factors[0] - b * factors[1], 1 << (shift - 1)
        least = int(room.max(initial=half - 1024, where=wanted > low))
        if least <= (room + (1 << shift) - 1).min(initial=half + 1024, where=wanted < high):
            return Plane(*factors, least, shift)
    return None
