"""FarmHash's 64-bit fingerprint, of many keys of one length at once."""

from __future__ import annotations

from typing import Any

import numpy as np

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def _rotated(x: np.ndarray, bits: int) -> np.ndarray:
    return x >> bits | x << (64 - bits)


def _mixed(x: np.ndarray) -> np.ndarray:
    return x ^ x >> 47


def _joined(u: np.ndarray, v: np.ndarray, factor: Any) -> np.ndarray:
    return _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor


def fingerprints(keys: np.ndarray) -> np.ndarray:
    """One uint64 per row of at least 4 bytes."""
    length = keys.shape[1]
    factor = _K2 + 2 * length

    def word(start: int, size: int = 8) -> np.ndarray:
        return np.ascontiguousarray(keys[:, start % length :][:, :size]).view(f"<u{size}")[:, 0].astype(np.uint64)

    if length < 8:
        return _joined(length + (word(0, 4) << 3), word(-4, 4), factor)
    if length <= 16:
        a, b = word(0) + _K2, word(-8)
        return _joined(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor, factor)
    if length <= 64:
        a, b, c, d = word(0) * (_K1 if length <= 32 else _K2), word(8), word(-8) * factor, word(-16) * _K2
        y = _rotated(a + b, 43) + _rotated(c, 30) + d
        z = _joined(y, a + _rotated(b + _K2, 18) + c, factor)
        if length <= 32:
            return z
        e, f, g, h = word(16) * factor, word(24), (y + word(-32)) * factor, (z + word(-24)) * factor
        return _joined(_rotated(e + f, 43) + _rotated(g, 30) + h, e + _rotated(f + a, 18) + g, factor)

    def absorbed(start: int, a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
        a = a + word(start)
        total = a + word(start + 8) + word(start + 16)
        return [total + word(start + 24), _rotated(b + a + word(start + 24), 21) + _rotated(total, 44) + a]

    zero = np.zeros(len(keys), np.uint64)
    x, y = (zero + 81) * _K2 + word(0), (zero + 81) * _K1 + 113
    z, v, w = _mixed(y * _K2 + 113) * _K2, [zero, zero], [zero, zero]
    whole = range(0, (length - 1) // 64 * 64, 64)
    gain, weight = zero + _K1, 1
    for block, start in enumerate([*whole, length - 64]):
        if block == len(whole):  # the last 64 bytes, which may overlap the block before
            gain, weight = ((z & 255) << 1) + _K1, 9
            w[0] = w[0] + (length - 1) % 64
            v[0] = v[0] + w[0]
            w[0] = w[0] + v[0]
        x = _rotated(x + y + v[0] + word(start + 8), 37) * gain ^ w[1] * weight
        y = _rotated(y + v[1] + word(start + 48), 42) * gain + v[0] * weight + word(start + 40)
        z = _rotated(z + w[0], 33) * gain
        v, w = absorbed(start, v[1] * gain, x + w[0]), absorbed(start + 32, z + w[1], y + word(start + 16))
        x, z = z, x
    return _joined(_joined(v[0], w[0], gain) + _mixed(y) * _K0 + z, _joined(v[1], w[1], gain) + x, gain)
