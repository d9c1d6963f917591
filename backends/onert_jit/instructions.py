"""Instructions that LLVM does not find by itself. Each also stands in plain IR, which any processor runs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onert_jit.builder import Builder, Value, literal, literals, suffix_of
from onert_jit.target import INT16, Dot, Target

# For 128, 256 and 512 bits.
_X86_NAMES = {
    "word pairs": ("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"),
    "byte pairs": ("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"),
    "pick": ("ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"),
    "pack int16": ("sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"),
    "pack int8": ("sse2.packsswb.128", "avx2.packsswb", "avx512.packsswb.512"),
    "pack uint8": ("sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"),
}


class Instructions(Builder):
    """Operands fill whole registers."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def _x86(self, name: str, kind: str, *operands: Value) -> Value:
        lanes = self.target.lanes
        intrinsic = _X86_NAMES[name][lanes.bit_length() - 3]
        return self.call(f"llvm.x86.{intrinsic}", kind, 32 * lanes // int(kind[1:]), *operands)

    def _mask(self, kind: str, lanes: int) -> Value | None:
        """For an odd number of lanes, which LLVM would load or store in pieces."""
        if self.target.lanes < 16 or self.target.is_emulated or lanes.bit_count() == 1 or kind in ("ptr", "half"):
            return None
        whole = 1 << lanes.bit_length()
        is_wide = whole * (32 if kind == "float" else int(kind[1:])) > 512
        return None if is_wide and lanes % 4 == 0 else literals([int(k < lanes) for k in range(whole)], "i1")

    def load(self, pointer: Value, kind: str, lanes: int = 1) -> Value:
        if mask := self._mask(kind, lanes):
            return self.shuffle(self.masked_load(pointer, kind, mask), range(lanes))
        return super().load(pointer, kind, lanes)

    def masked_load(self, pointer: Value, kind: str, mask: Value) -> Value:
        arguments = pointer, literal(1, "i32"), mask, literal(0, kind, mask.lanes)
        return self.call(f"llvm.masked.load.{suffix_of(kind, mask.lanes)}.p0", kind, mask.lanes, *arguments)

    def store(self, pointer: Value, value: Value) -> None:
        if not (mask := self._mask(value.kind, value.lanes)):
            return super().store(pointer, value)
        whole = self.shuffle(value, range(mask.lanes))  # the added lanes are poison
        self.call_for_effect(f"llvm.masked.store.{suffix_of(*whole[1:3])}.p0", whole, pointer, literal(1, "i32"), mask)

    def looked_up(self, table: Value, nbytes: int, position: Value) -> Value:
        """With AVX-512: the 32-bit words of a table of at least 128 bytes, which stays in registers."""
        parts = []
        for first in range(0, position.lanes, 16):
            own = self.shuffle(position, [min(first + k, position.lanes - 1) for k in range(16)])
            pairs = [
                [self.load(self.offset(table, at + k), "i32", 16) for k in (0, 64)] for at in range(0, nbytes, 128)
            ]
            found, bit = [self.call("llvm.x86.avx512.vpermi2var.d.512", "i32", 16, a, own, b) for a, b in pairs], 32
            while len(found) > 1:
                is_odd = self.binary("icmp ne", self.binary("and", own, bit), 0)
                found, bit = [self.select(is_odd, odd, even) for even, odd in zip(found[::2], found[1::2])], 2 * bit
            parts += found
        return self.shuffle(self.joined(parts), range(position.lanes))

    def translated(self, table: Value, positions: Value) -> Value:
        """Where the target moves bytes freely: a register of them through a table of 256."""
        quarters = [self.load(self.offset(table, 64 * k), "i8", 64) for k in range(4)]
        low, high = (
            self.call("llvm.x86.avx512.vpermi2var.qi.512", "i8", 64, quarters[k], positions, quarters[k + 1])
            for k in (0, 2)
        )
        return self.select(self.binary("icmp slt", positions, 0), high, low)

    def dot(self, dot: Dot, x: Value, weights: Value, total: Value) -> Value:
        """Each lane of `total` plus the products of its `dot.depth` lanes of the operands."""
        if total.kind == "float":
            return self.multiply_add(x, weights, total)
        if self.target.is_emulated or dot.depth == 1:
            products = self.binary("mul", self.resize(x, "i32", dot.source.kind == "i"), self.resize(weights, "i32"))
            for k in range(dot.depth):
                total = self.add(total, self.shuffle(products, range(k, products.lanes, dot.depth)))
            return total
        if dot.intrinsic is None:
            return self.add(total, self._x86("word pairs", "i32", x, weights))
        if self.target.is_x86:  # the signature that every LLVM version accepts
            x, weights = (self.convert("bitcast", value, "i32", total.lanes) for value in (x, weights))
        return self.call(dot.intrinsic, "i32", total.lanes, total, x, weights)

    def opaque(self, value: Value, *kept: Value) -> Value:
        """A full vector that LLVM must take as it is. The others stay in their registers until it is computed."""
        if self.target.is_emulated or not self.target.is_x86:
            return value
        operands = ", ".join(map(str, (value, *kept)))
        return self.pure(f'call {value.type} asm "", "=v,0{",v" * len(kept)}"({operands})', *value[1:3], value)

    def multiply_add_in_place(self, a: Value, b: Value, total: Value) -> Value:
        """LLVM would reuse the register of a factor that it needs no more, and so move a tile's sums at every turn."""
        return self.opaque(self.multiply_add(a, b, total), a, b)

    def pair_sums(self, first: Value, second: Value) -> Value:
        """Of neighbouring lanes. LLVM's own choice is an instruction that reaches only half of AVX-512's registers."""
        halves = [self.shuffle(first, range(k, 2 * first.lanes, 2), second) for k in (0, 1)]
        return self.add(*(map(self.opaque, halves) if first.lanes == 16 else halves))

    def pair_products(self, x: Value, weights: Value) -> Value:
        """Unsigned bytes times signed ones, with neighbouring products added in 16 bits."""
        if not self.target.is_emulated:
            return self._x86("byte pairs", "i16", x, weights)
        products = self.binary("mul", self.resize(x, "i16", signed=False), self.resize(weights, "i16"))
        return self.intrinsic("sadd.sat", *(self.shuffle(products, range(k, x.lanes, 2)) for k in (0, 1)))

    def nibble_dot(self, *operands: Value) -> Value:
        """For int32 lanes, however many: four bytes below 16 times four signed ones, plus a total."""
        operands, lanes, parts = tuple(self.alike(*operands)), self.target.lanes, []
        count = operands[0].lanes
        for first in range(0, count, lanes):
            x, weights, total = (self.shuffle(v, [min(first + k, count - 1) for k in range(lanes)]) for v in operands)
            x, weights = (self.convert("bitcast", value, "i8", 4 * lanes) for value in (x, weights))
            if self.target.byte_dot:
                parts.append(self.dot(self.target.byte_dot, x, weights, total))
            else:
                parts.append(self.widened(self.pair_products(x, weights), total))
        return self.shuffle(self.joined(parts), range(count))

    def widened(self, part: Value, total: Value) -> Value:
        """`total` plus the pairs of 16-bit lanes."""
        return self.dot(self.target.word_dot, part, literal(1, "i16", part.lanes), total)

    def picked(self, table: Value, order: Value) -> Value:
        """Byte k is byte order[k] of its own 16 bytes of `table`."""
        if not self.target.is_emulated:
            return self._x86("pick", "i8", table, order)
        result = table
        for k in range(16):
            byte = self.shuffle(table, [lane // 16 * 16 + k for lane in range(table.lanes)])
            result = self.select(self.binary("icmp eq", order, k), byte, result)
        return result

    def transposed_bytes(self, quad: Value) -> Value:
        """Four rows of bytes become a lane for each column."""

        def order(*shape: int) -> list[int]:
            return np.arange(math.prod(shape)).reshape(*shape).swapaxes(-1, -2).ravel().tolist()

        lanes = self.target.lanes
        if self.target.moves_bytes or lanes == 4:
            return self.shuffle(quad, order(4, lanes))
        words = self.opaque(self.shuffle(self.convert("bitcast", quad, "i32", lanes), order(4, lanes // 4)))
        return self.shuffle(self.convert("bitcast", words, "i8", 4 * lanes), order(lanes // 4, 4, 4))

    def _packed(self, pair: Sequence[Value], dtype: np.dtype) -> Value:
        """Saturated to half the width. Each 16 bytes of the result come from the same 16 of one, then of the other."""
        (first, second), kind, limits = pair, f"i{8 * dtype.itemsize}", np.iinfo(dtype)
        if not self.target.is_emulated:
            return self._x86(f"pack {dtype.name}", kind, first, second)
        order = np.arange(2 * first.lanes).reshape(2, -1, 8 // dtype.itemsize).transpose(1, 0, 2)
        return self.resize(
            self.clamped(self.shuffle(first, order.ravel().tolist(), second), limits.min, limits.max), kind
        )

    def clamped(self, x: Value, low: int, high: int) -> Value:
        return self.intrinsic("smin", self.intrinsic("smax", x, literal(low, x.kind)), literal(high, x.kind))

    def narrowed(self, values: Sequence[Value], addend: int, bounds: tuple[int, int], dtype: np.dtype) -> Value:
        """On x86: int32 vectors plus a small `addend` and within `bounds`, end to end in one register of `dtype`."""
        count, limits, halves = 4 // dtype.itemsize, np.iinfo(dtype), []
        values = [*values, *[values[-1]] * (count - len(values))]
        for k in range(0, count, 2):
            half = self._packed(values[k : k + 2], INT16)
            half = self.intrinsic("sadd.sat", half, literal(addend, "i16")) if addend else half
            halves.append(half if bounds == (limits.min, limits.max) else self.clamped(half, *bounds))
        packed = self._packed(halves, dtype) if count == 4 else halves[0]
        order = np.arange(packed.lanes).reshape(-1, count, 4).transpose(1, 0, 2)
        return self.shuffle(packed, order.ravel().tolist())
