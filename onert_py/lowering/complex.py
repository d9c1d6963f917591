"""Complex tensors. No kernel sees one: lowerings work on the two parts, which are interleaved only at the edges."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onert_py.lowering.build import concatenate, define, reshape
from onert_py.lowering.expr import FLOAT32
from onert_py.lowering.forms import Tensor, constant

COMPLEX64 = np.dtype(np.complex64)


@dataclass(eq=False, repr=False)
class Complex(Tensor):
    parts: tuple[Tensor, ...] = ()  # real, imaginary
    source: Tensor | None = None  # the pairs that they are read from

    @staticmethod
    def of(*parts: Tensor) -> Complex:
        return Complex(parts[0].shape, COMPLEX64, None, parts)

    @staticmethod
    def from_pairs(pairs: Tensor) -> Complex:
        def part(k: int) -> Tensor:
            return define(pairs.shape[:-1], FLOAT32, lambda at: pairs[*at, k])

        return Complex(pairs.shape[:-1], COMPLEX64, None, (part(0), part(1)), pairs)

    @staticmethod
    def from_array(data: np.ndarray) -> Complex:
        return Complex.of(constant(data.real), constant(data.imag))

    def pairs(self) -> Tensor:
        return concatenate([reshape(part, (*self.shape, 1)) for part in self.parts], self.rank)
