"""Features of text: word groups, and projections by hashing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import STRING, Operand, Shape
from onert_py.lowering import FLOAT32, INT32
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import known, require, require_shape, require_type
from onert_py.ops.fingerprint import fingerprints

MOST_GRAMS = 1 << 20


@register("SKIP_GRAM", "SkipGramOptions")
@dataclass(frozen=True)
class SkipGram(Op):
    """Groups of words in their order, with at most `max_skip_size` left out between neighbours."""

    ngram_size: int = 1
    max_skip_size: int = 0
    include_all_ngrams: bool = False

    def _grams(self, text: np.ndarray) -> np.ndarray:
        words = text.flat[0].split()
        grams: list[bytes] = []
        pending: list[Shape] = [(first,) for first in range(len(words))] if len(words) >= self.ngram_size else []
        for _ in range(MOST_GRAMS):
            if not pending:  # the search went last to first
                return np.array(grams[::-1], STRING)
            gram = pending.pop()
            if self.include_all_ngrams or len(gram) == self.ngram_size:
                grams.append(b" ".join(words[k] for k in gram))
            if len(gram) < self.ngram_size:
                pending += [(*gram, k) for k in range(gram[-1] + 1, min(gram[-1] + self.max_skip_size + 2, len(words)))]
        raise UnsupportedError(f"it makes more than {MOST_GRAMS} groups of words")

    def infer(self, text: Operand) -> Shape:
        require(text.dtype == STRING and text.size > 0, f"{text} must hold a string")
        require(self.ngram_size > 0 and self.max_skip_size >= 0, "its sizes must be positive")
        return self._grams(known(text)).shape

    def reference(self, node: Operation) -> Computation:
        return self._grams


@register("LSH_PROJECTION", "LSHProjectionOptions")
@dataclass(frozen=True)
class LshProjection(Op):
    """Each seed gives a bit: the sign of a weighted sum, over the input's rows, of the hash of seed and row."""

    arity, lists_absent_inputs = (2, 3), False
    type: str = "DENSE"

    def infer(self, seeds: Operand, x: Operand, weights: Operand | None) -> Shape:
        require(self.type in ("SPARSE", "DENSE"), f"it has no type {self.type!r}")
        require_type(seeds, {FLOAT32})
        require(seeds.rank == 2 and seeds.shape[1] <= 32, f"{seeds} must have rows of at most 32 seeds")
        require(x.rank > 0 and x.shape[0] > 0, f"{x} must have rows")
        if weights is not None:
            require_type(weights, {FLOAT32})
            require_shape(weights, x.shape[:1])
        return (seeds.size if self.type == "DENSE" else seeds.shape[0],)

    def result_dtype(self, *inputs: Operand | None) -> np.dtype:
        return INT32

    def reference(self, node: Operation) -> Computation:
        def compute(seeds: np.ndarray, x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
            from onert_py.formats.encodings import encode

            raw = np.frombuffer(encode(x), np.uint8)  # LiteRT cuts even a string tensor's bytes into equal rows
            rows = raw[: raw.size - raw.size % len(x)].reshape(len(x), raw.size // len(x))
            heads = np.ascontiguousarray(seeds).view(np.uint8).reshape(-1, 4)
            keys = np.hstack([heads.repeat(len(x), 0), np.tile(rows, (seeds.size, 1))])
            hashes = fingerprints(keys).view(np.int64).astype(np.float64).reshape(*seeds.shape, len(x))
            bits = (hashes if weights is None else hashes * weights).sum(2) > 0
            if self.type == "DENSE":
                return bits.ravel().astype(INT32)
            count, width = seeds.shape
            return (bits @ (1 << np.arange(width)[::-1]) + (np.arange(count) << width)).astype(INT32)

        return compute
