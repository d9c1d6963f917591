"""Fourier transforms, and the audio features that are made from them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    FLOAT32,
    At,
    Complex,
    Expr,
    Tensor,
    apply,
    constant,
    define,
    load_or,
    maximum,
    reshape,
    transpose,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import dtypes, integers, require, require_rank, require_type, sizes
from onert_py.ops.custom import FlexOptions
from onert_py.ops.products import times_matrix

LONGEST_DIRECT_TRANSFORM = 32


def _roots(rows: int, columns: int, length: int) -> np.ndarray:
    return np.exp(-2j * np.pi / length * np.outer(np.arange(rows), np.arange(columns)))


def fourier(x: Tensor) -> Tensor:
    """From (row, part, time) to (row, 2, frequency), for a length that is a power of two. One part is a real signal.

    Short transforms are matrix products. A long one is a grid: its columns are transformed, turned, and then its rows.
    """
    rows, parts, length = x.shape
    if length <= LONGEST_DIRECT_TRANSFORM:
        roots = _roots(length, length, length)
        matrix = np.block([[roots.real, roots.imag], [-roots.imag, roots.real]])[: parts * length]
        return reshape(times_matrix(reshape(x, (rows, parts * length)), matrix), (rows, 2, length))
    height = min(1 << length.bit_length() // 2, LONGEST_DIRECT_TRANSFORM)
    width = length // height
    columns = transpose(reshape(x, (rows, parts, height, width)), (0, 3, 1, 2))
    first = reshape(fourier(reshape(columns, (rows * width, parts, height))), (rows, width, 2, height))
    turns = _roots(height, width, length)
    cos, sin = (constant(np.stack(pair, 1).astype(FLOAT32)) for pair in ([turns.real] * 2, [-turns.imag, turns.imag]))

    def turned(at: At) -> Expr:
        row, k, part, n = at
        return first[row, n, part, k] * cos[at[1:]] + first[row, n, 1 - part, k] * sin[at[1:]]

    second = fourier(reshape(define((rows, height, 2, width), FLOAT32, turned), (rows * height, 2, width)))
    return reshape(transpose(reshape(second, (rows, height, 2, width)), (0, 2, 3, 1)), (rows, 2, length))


@register("RFFT2D", "Rfft2dOptions")
class Rfft2d(Op):
    """The last two axes are cut, or filled with zeros, to the lengths."""

    arity = (2, 2)

    def infer(self, x: Operand, lengths: Operand) -> Shape:
        require_type(x, dtypes("float32"))
        require(x.rank > 1, f"{x} must have two axes")
        height, width = sizes(lengths, 2)
        require(height.bit_count() == width.bit_count() == 1, f"lengths of {height} and {width} are no powers of two")
        return (*x.shape[:-2], height, width // 2 + 1)

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return np.dtype(np.complex64)

    def reference(self, node: Operation) -> Computation:
        return lambda x, lengths: np.fft.rfft2(x.astype(np.float64), lengths.ravel().tolist()).astype(np.complex64)

    def lower_complex(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        (height, width), shape = sizes(node.operands[1]), node.output.shape
        images, kept = math.prod(shape[:-2]), shape[-1]
        fitted = define((*shape[:-1], width), FLOAT32, lambda at: load_or(x, at, 0))
        across = reshape(fourier(reshape(fitted, (images * height, 1, width))), (images, height, 2, width))
        down: Tensor = define((images, kept, 2, height), FLOAT32, lambda at: across[at[0], at[3], at[2], at[1]])
        if height > 1:
            down = reshape(fourier(reshape(down, (images * kept, 2, height))), down.shape)

        def part(k: int) -> Tensor:
            return reshape(define((images, height, kept), FLOAT32, lambda at: down[at[0], at[2], k, at[1]]), shape)

        return Complex.of(part(0), part(1))


@register("AudioSpectrogram", custom=True)
@dataclass(frozen=True)
class AudioSpectrogram(FlexOptions):
    """From (sample, channel) to (channel, frame, frequency), through a periodic Hann window."""

    window_size: int = 0
    stride: int = 0
    magnitude_squared: bool = False

    @property
    def _length(self) -> int:
        return 1 << (self.window_size - 1).bit_length()

    def _window(self) -> np.ndarray:
        return np.hanning(self.window_size + 1)[:-1]

    def infer(self, x: Operand) -> Shape:
        require_type(x, dtypes("float32"))
        require_rank(x, 2)
        require(self.window_size > 1 and self.stride > 0, "it needs a window of at least 2 and a positive stride")
        return (x.shape[1], max((x.shape[0] - self.window_size) // self.stride + 1, 0), self._length // 2 + 1)

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray) -> np.ndarray:
            frames = np.lib.stride_tricks.sliding_window_view(x.T, self.window_size, 1)[:, :: self.stride]
            magnitudes = np.abs(np.fft.rfft(frames * self._window(), self._length))
            return (magnitudes**2 if self.magnitude_squared else magnitudes).astype(FLOAT32)

        return compute

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        (channels, count, _), window = node.output.shape, constant(self._window().astype(FLOAT32))
        shape = (channels, count, self.window_size)
        frames = define(shape, FLOAT32, lambda at: x[at[1] * self.stride + at[2], at[0]] * window[at[2]])
        fitted = define((channels, count, self._length), FLOAT32, lambda at: load_or(frames, at, 0))
        spectra = fourier(reshape(fitted, (channels * count, 1, self._length)))

        def element(at: At) -> Expr:
            real, imaginary = (spectra[at[0] * count + at[1], part, at[2]] for part in (0, 1))
            power = real * real + imaginary * imaginary
            return power if self.magnitude_squared else apply("sqrt", power)

        return define(node.output.shape, FLOAT32, element)


_LEAST_BAND_ENERGY = 1e-12
_MOST_BANDS = 1 << 12


@register("Mfcc", custom=True)
@dataclass(frozen=True)
class Mfcc(FlexOptions):
    """From a spectrogram of squared magnitudes and its sample rate."""

    arity = (2, 2)
    upper_frequency_limit: int = 4000
    lower_frequency_limit: int = 20
    filterbank_channel_count: int = 40
    dct_coefficient_count: int = 13

    def infer(self, x: Operand, rate: Operand) -> Shape:
        require_type(x, dtypes("float32"))
        require_rank(x, 3)
        require(x.shape[2] > 1, f"{x} must have two frequencies or more")
        fits = 0 <= self.lower_frequency_limit < self.upper_frequency_limit <= integers(rate, 1)[0] / 2
        require(fits, "its frequency limits must ascend, and lie within half the sample rate")
        fits = 0 < self.dct_coefficient_count <= self.filterbank_channel_count <= _MOST_BANDS
        require(fits, f"it needs at least as many bands as coefficients, and at most {_MOST_BANDS}")
        return (*x.shape[:2], self.dct_coefficient_count)

    def _matrices(self, x: Operand, rate: Operand) -> tuple[np.ndarray, np.ndarray]:
        """From frequencies to triangular bands that are evenly spaced in mel, and from those to cosines."""
        bands, limits = (
            self.filterbank_channel_count,
            np.array([self.lower_frequency_limit, self.upper_frequency_limit]),
        )
        bins, step = np.arange(x.shape[2]), integers(rate)[0] / 2 / (x.shape[2] - 1)
        low, high = np.log1p(limits / 700)
        places = (np.log1p(bins * step / 700) - low) / (high - low) * (bands + 1)
        used = (bins >= int(1.5 + limits[0] / step)) & (bins <= int(limits[1] / step))
        triangles = np.maximum(1 - abs(places[:, None] - np.arange(1, bands + 1)), 0) * used[:, None]
        angles = np.outer(np.arange(bands) + 0.5, np.arange(self.dct_coefficient_count)) * np.pi / bands
        return triangles, np.cos(angles) * math.sqrt(2 / bands)

    def reference(self, node: Operation) -> Computation:
        triangles, cosines = self._matrices(*node.operands)
        return lambda x, _: (np.log(np.maximum(np.sqrt(x) @ triangles, _LEAST_BAND_ENERGY)) @ cosines).astype(FLOAT32)

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        triangles, cosines = self._matrices(*node.operands)
        bands = times_matrix(define(x.shape, FLOAT32, lambda at: apply("sqrt", x[at])), triangles)
        logs = define(bands.shape, FLOAT32, lambda at: apply("log", maximum(bands[at], _LEAST_BAND_ENERGY)))
        return times_matrix(logs, cosines)
