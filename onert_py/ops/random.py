"""Random numbers from the counter-based generators of Salmon et al. (2011), in the order that LiteRT draws them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, INT64
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import FLOATS, dtypes, require, require_rank, require_shape, require_type, sizes
from onert_py.ops.custom import FlexOptions

_WORD, _LONG = 2**32 - 1, 2**64 - 1


def _counters(first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    counters = np.arange(count, dtype=np.uint64) + np.uint64(first & _LONG)
    return counters & _WORD, counters >> 32


def philox(key: int, first: int, stream: int, count: int) -> np.ndarray:
    """`count` words of Philox 4x32-10. The counter's low half starts at `first`, and its high half is `stream`."""
    a, b = _counters(first, -(-count // 4))
    c, d = (np.full_like(a, half & _WORD) for half in (stream, stream >> 32))
    for turn in range(10):
        key_low, key_high = (key + turn * 0x9E3779B9) & _WORD, ((key >> 32) + turn * 0xBB67AE85) & _WORD
        left, right = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (right >> 32) ^ b ^ key_low, right & _WORD, (left >> 32) ^ d ^ key_high, left & _WORD
    return np.stack([a, b, c, d], 1).astype(np.uint32).ravel()[:count]


def threefry(key: int, first: int, count: int) -> np.ndarray:
    """`count` words of Threefry 2x32-20."""
    keys = [key & _WORD, key >> 32, (key & _WORD) ^ (key >> 32) ^ 0x1BD11BDA]
    a, b = (half.astype(np.uint32) + own for half, own in zip(_counters(first, -(-count // 2)), keys))
    for turn in range(1, 6):
        for bits in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            a += b
            b = (b << np.uint32(bits) | b >> np.uint32(32 - bits)) ^ a
        a += np.uint32(keys[turn % 3])
        b += np.uint32((keys[(turn + 1) % 3] + turn) & _WORD)
    return np.stack([a, b], 1).ravel()[:count]


def _unit(words: np.ndarray) -> np.ndarray:
    return (words & 0x7FFFFF).astype(FLOAT32) * 2**-23


@dataclass(frozen=True)
class Random(Op):
    """With a seed, a session's runs go through one sequence; without, they are unpredictable.

    The state pass adds the position in the sequence as a last input, and the next position as a second output.
    """

    foldable, lists_absent_inputs = False, False
    arity: ClassVar[tuple[int, int | None]] = (1, 2)
    seed: int = 0
    seed2: int = 0

    @property
    def _seeds(self) -> list[int]:
        """LiteRT keeps 32 bits of each."""
        return [(seed + 2**31) % 2**32 - 2**31 for seed in (self.seed, self.seed2)]

    @property
    def is_seeded(self) -> bool:
        return any(self._seeds)

    def shape(self, *inputs: Any) -> Shape:
        return sizes(inputs[0])

    def draw(self, out: Operand, words: Any, *inputs: np.ndarray) -> tuple[np.ndarray, int]:
        """The result, made from `words(count)`, and how far the position moves."""
        raise NotImplementedError

    def infer(self, *inputs: Any) -> Shape | list[Shape]:
        if inputs[-1] is not None:
            require(inputs[-1].size == 1 and inputs[-1].dtype == INT64, "it has one input too many")
        return self.shape(*inputs) if inputs[-1] is None else [self.shape(*inputs), ()]

    def result_dtype(self, *inputs: Any) -> list[np.dtype | None]:
        return [FLOAT32, INT64]

    def reference(self, node: Operation) -> Computation:
        def compute(*inputs: Any) -> list[np.ndarray]:
            position = 0 if inputs[-1] is None else inputs[-1].item()
            key, stream = self._seeds if self.is_seeded else np.frombuffer(os.urandom(16), np.uint64).tolist()
            values, used = self.draw(node.output, lambda count: philox(key, position, stream, count), *inputs[:-1])
            return [values, np.array((position + used) % 2**63, INT64)][: len(node.outputs)]

        return compute


@register("RANDOM_UNIFORM", "RandomOptions")
class RandomUniform(Random):
    def draw(self, out: Operand, words: Any, *inputs: np.ndarray) -> tuple[np.ndarray, int]:
        return _unit(words(out.size)).reshape(out.shape), -(-out.size // 4)


@register("RANDOM_STANDARD_NORMAL", "RandomOptions")
class RandomStandardNormal(Random):
    def draw(self, out: Operand, words: Any, *inputs: np.ndarray) -> tuple[np.ndarray, int]:
        first, second = _unit(words(out.size + out.size % 2)).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * np.pi * second
        values = np.stack([np.sin(angle) * radius, np.cos(angle) * radius], 1).ravel()
        return values[: out.size].reshape(out.shape), -(-out.size // 4)


@register("MULTINOMIAL", "RandomOptions")
class Multinomial(Random):
    arity = (2, 3)

    def shape(self, *inputs: Any) -> Shape:
        logits, count = inputs[:2]
        require_type(logits, FLOATS)
        require(logits.rank == 2 and logits.shape[1] > 0, f"{logits} must have a row of classes per item")
        return (logits.shape[0], *sizes(count, 1))

    def result_dtype(self, *inputs: Any) -> list[np.dtype | None]:
        return [None, INT64]

    def check(self, node: Operation) -> None:
        require_type(node.output, dtypes("int32 int64"))

    def draw(self, out: Operand, words: Any, *inputs: np.ndarray) -> tuple[np.ndarray, int]:
        logits = np.where(np.isfinite(inputs[0]), inputs[0].astype(np.float64), -np.inf)
        totals = np.nan_to_num(np.exp(logits - logits.max(1, keepdims=True))).cumsum(1)
        high, low = words(2 * out.size).reshape(-1, 2).T
        shares = ((high & 0xFFFFF) * 2.0**-20 + low * 2.0**-52).reshape(out.shape)
        classes = [np.searchsorted(row, share * row[-1], "right") for row, share in zip(totals, shares)]
        return np.array(classes, out.dtype).reshape(out.shape), out.shape[0] * -(-out.shape[1] // 4) * 2048


@register("StatelessRandomUniform", custom=True)
class StatelessRandomUniform(FlexOptions):
    arity = (2, 2)

    def infer(self, shape: Operand, seed: Operand) -> Shape:
        require_type(seed, dtypes("int32 int64"))
        require_shape(seed, [2])
        return sizes(shape)

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return FLOAT32

    def reference(self, node: Operation) -> Computation:
        out = node.output

        def compute(_: np.ndarray, seed: np.ndarray) -> np.ndarray:
            first, second = seed.view(f"u{seed.itemsize}").tolist()
            key, stream = philox(0x02461E293EC8F720, first, second, 4).view(np.uint64).tolist()
            return _unit(philox(key, 0, stream, out.size)).reshape(out.shape)

        return compute


@register("STABLEHLO_RNG_BIT_GENERATOR", "StablehloRngBitGeneratorOptions")
@dataclass(frozen=True)
class RngBitGenerator(Op):
    """From a key and a counter, their next values and random bits in the shape that the model gives them."""

    algorithm: str = "DEFAULT"

    def infer(self, state: Operand) -> list[Shape]:
        require(self.algorithm in ("DEFAULT", "PHILOX", "THREEFRY"), f"it has no algorithm {self.algorithm!r}")
        require_type(state, dtypes("uint64"))
        require_rank(state, 1)
        require(state.size in (2, 2 + (self.algorithm != "THREEFRY")), f"{state} is no state of {self.algorithm}")
        return [state.shape, ()]

    def output_shapes(self, node: Operation) -> list[Shape]:
        return [self.infer(*node.operands)[0], *(bits.shape for bits in node.outputs[1:2] or [node.operands[0]])]

    def result_dtype(self, state: Operand) -> list[np.dtype | None]:
        return [state.dtype, None]

    def check(self, node: Operation) -> None:
        require_type(node.outputs[1], dtypes("int32 uint32 int64 uint64"))

    def reference(self, node: Operation) -> Computation:
        out = node.outputs[1]
        count, per_step = out.nbytes // 4, 2 if self.algorithm == "THREEFRY" else 4

        def compute(state: np.ndarray) -> list[np.ndarray]:
            key, first, *rest = state.tolist()
            words = threefry(key, first, count) if per_step == 2 else philox(key, first, (*rest, key)[0], count)
            following = np.array([key, (first + -(-count // per_step)) & _LONG, *rest], np.uint64)
            return [following, words.view(out.dtype).reshape(out.shape)]

        return compute
