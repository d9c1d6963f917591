"""Rotations of the last axis, as language models use them."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    At,
    Expr,
    Tensor,
    broadcast_load,
    define,
    nonnegative,
    reshape,
    select,
    transpose,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import FLOATS, broadcast, require, require_same_type, require_type
from onert_py.ops.custom import FlexOptions
from onert_py.ops.products import times_matrix


@register("ROPE", "RoPEOptions")
@dataclass(frozen=True)
class RoPE(Op):
    """GPT_NEOX pairs each element of the first half with one of the second; GPT_J pairs neighbours."""

    arity = (3, 3)
    mode: str = "GPT_NEOX"

    def infer(self, x: Operand, *tables: Operand) -> Shape:
        require(self.mode in ("GPT_NEOX", "GPT_J"), f"it has no mode {self.mode!r}")
        require_type(x, FLOATS)
        require_same_type(x, *tables)
        require(x.rank > 0 and x.shape[-1] % 2 == 0, f"the last size of {x} must be even")
        for table in tables:
            require(broadcast(x.shape, table.shape) == x.shape, f"{table} does not broadcast to {x}")
        return x.shape

    def _distance(self, width: int) -> int:
        return width // 2 if self.mode == "GPT_NEOX" else 1

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray, sin: np.ndarray, cos: np.ndarray) -> np.ndarray:
            pairs = x.reshape(-1, 2, self._distance(x.shape[-1]))
            return x * cos + np.stack([-pairs[:, 1], pairs[:, 0]], 1).reshape(x.shape) * sin

        return compute

    def lower(self, node: Operation, x: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
        distance = self._distance(x.shape[-1])

        def element(at: At) -> Expr:
            side = at[-1] // distance % 2
            other = x[*at[:-1], at[-1] + distance - side * 2 * distance]
            turned = select(nonnegative(side - 1), other, -other)
            return x[at] * broadcast_load(cos, at) + turned * broadcast_load(sin, at)

        return define(x.shape, x.dtype, element)


@register("aeq.hadamard_rotation", custom=True)
@dataclass(frozen=True)
class HadamardRotation(FlexOptions):
    """A large Hadamard matrix is a Kronecker product of small ones, so each of those takes one axis of a block."""

    hadamard_size: int = 1

    def infer(self, x: Operand) -> Shape:
        require_type(x, FLOATS)
        size = self.hadamard_size
        fits = size > 0 and size.bit_count() == 1 and x.rank > 0 and x.shape[-1] % size == 0
        require(fits, f"{x} does not split into blocks of {size}, or that is no power of two")
        return x.shape

    def _factors(self) -> list[np.ndarray]:
        bits, step = self.hadamard_size.bit_length() - 1, np.array([[1, 1], [1, -1]]) * 0.5**0.5
        return [functools.reduce(np.kron, [step] * min(bits - done, 5)) for done in range(0, bits, 5)]

    def reference(self, node: Operation) -> Computation:
        factors = [factor.astype(node.output.dtype) for factor in self._factors()]

        def compute(x: np.ndarray) -> np.ndarray:
            for factor in factors:
                x = (x.reshape(-1, self.hadamard_size // len(factor), len(factor)) @ factor).mT
            return x.reshape(node.output.shape)

        return compute

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        for factor in self._factors():
            blocks = reshape(x, (x.size // self.hadamard_size, self.hadamard_size // len(factor), len(factor)))
            x = transpose(times_matrix(blocks, factor), (0, 2, 1))
        return reshape(x, node.output.shape)
