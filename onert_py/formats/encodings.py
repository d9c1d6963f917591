"""How files store tensor data. Packed and sparse constants become plain arrays as they are read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from onert_py.errors import ModelError
from onert_py.formats.table import INT8, INT32, UINT8, Table
from onert_py.ir.operand import RESOURCE, STRING, Operand, Quantization, Shape

_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
PLAIN_TYPES = {name.upper(): np.dtype(name) for name in _NUMBERS.split()} | {"STRING": STRING, "RESOURCE": RESOURCE}
# Types that NumPy lacks, with what they become.
PACKED_TYPES: dict[str, np.dtype] = {
    "INT2": np.dtype(np.int8),
    "INT4": np.dtype(np.int8),
    "UINT4": np.dtype(np.uint8),
    **dict.fromkeys(["BFLOAT16", "FLOAT8_E4M3FN", "FLOAT8_E5M2"], np.dtype(np.float32)),
}
GGML_TYPES = ("GGML_Q4_0", "GGML_Q8_0")
_GGML_BLOCK = 32
_INDEX_TYPES = {1: np.int32, 2: np.uint16, 3: np.uint8}


def decode(raw: np.ndarray, type_name: str, count: int) -> np.ndarray:
    """The first `count` elements in these bytes."""
    if type_name == "STRING":
        values = _decode_strings(raw)
    elif type_name in ("INT2", "INT4", "UINT4"):
        bits = int(type_name[-1])
        values = _unpack_bits(raw[: -(-count * bits // 8)], bits, PACKED_TYPES[type_name])
    elif type_name == "BFLOAT16":
        values = (raw[: 2 * count].view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    elif type_name == "FLOAT8_E5M2":  # the upper half of a float16
        values = (raw[:count].astype(np.uint16) << 8).view(np.float16).astype(np.float32)
    elif type_name == "FLOAT8_E4M3FN":  # with one more bit of exponent it is a float16, 2**8 times too small
        sizes = raw[:count] & 127
        values = (sizes.astype(np.uint16) << 7).view(np.float16) * np.where(raw[:count] & 128, -256, 256).astype("f4")
        values[sizes == 127] = np.nan
    else:
        dtype = PLAIN_TYPES[type_name]
        values = np.frombuffer(raw, dtype, min(count, raw.size // dtype.itemsize))
    if values.size < count:
        raise ModelError(f"it holds {values.size} of its {count} values")
    return values[:count] if values.flags.aligned else values[:count].copy()


def encode(data: np.ndarray) -> bytes:
    if data.dtype != STRING:
        return data.tobytes()
    offsets = itertools.accumulate(map(len, data.flat), initial=4 * (data.size + 2))
    return np.array([data.size, *offsets], np.int32).tobytes() + b"".join(data.flat)


def _decode_strings(raw: np.ndarray) -> np.ndarray:
    [count] = np.frombuffer(raw, np.int32, 1).tolist()
    offsets = np.frombuffer(raw, np.int32, max(count, 0) + 1, 4).astype(np.int64)
    if (np.diff(offsets, prepend=0, append=raw.size) < 0).any():
        raise ModelError("its strings overlap, or end after its data")
    return np.array([raw[start:stop].tobytes() for start, stop in itertools.pairwise(offsets)], STRING)


def _unpack_bits(raw: np.ndarray, bits: int, dtype: np.dtype) -> np.ndarray:
    """The lowest bits come first. Each field moves to the top of its byte, so that shifting back extends its sign."""
    to_top = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (raw[:, None] << to_top).view(dtype).ravel() >> (8 - bits)


def decode_ggml(raw: np.ndarray, type_name: str, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """(the int8 levels, a scale for each block)"""
    bits = int(type_name[-3])
    size = 2 + _GGML_BLOCK * bits // 8
    stored = raw[: math.prod(shape) // _GGML_BLOCK * size].reshape(-1, size)
    scales, levels = stored[:, :2].copy().view(np.float16), stored[:, 2:]
    if bits == 4:
        levels = np.concatenate([levels & 15, levels >> 4], axis=1) - np.uint8(8)
    return np.ascontiguousarray(levels).view(np.int8).reshape(shape), scales.ravel()


def in_blocks(operand: Operand, levels: np.ndarray, scales: np.ndarray, zero_points: np.ndarray | None) -> None:
    """Makes the operand a constant in which each scale serves an equal run of consecutive levels."""
    block = levels.reshape(scales.size, -1).shape[1]
    offsets = np.broadcast_to(0 if zero_points is None else zero_points, scales.shape)
    is_whole = zero_points is None or np.array_equal(zero_points, np.rint(zero_points))
    if operand.rank > 1 and operand.shape[-1] % block == 0 and levels.dtype.itemsize == 1 and is_whole:
        operand.quantization = Quantization(scales.astype(np.float32), offsets.astype(np.int64), block=block)
        operand.data = levels
    else:
        real = levels.reshape(-1, block).astype(np.float32) - offsets[:, None].astype(np.float32)
        operand.data = (real * scales[:, None].astype(np.float32)).reshape(operand.shape)
    operand.dtype = operand.data.dtype


def densify(raw: np.ndarray, type_name: str, shape: Shape, sparsity: Table) -> np.ndarray:
    """A sparse tensor is a tree with one level per dimension, those of its blocks last."""
    order, block_map, levels = sparsity.integers(0), sparsity.integers(1), sparsity.tables(2)
    extents = [*shape, *(levels[order.index(len(shape) + k)].scalar(1, INT32) for k in range(len(block_map)))]
    for block, axis in enumerate(block_map):
        extents[axis] //= extents[len(shape) + block]
    if sorted(order) != list(range(len(extents))) or min(extents, default=0) < 0:
        raise ModelError("its sparse dimensions are not valid")
    places = _stored_places(levels, [extents[axis] for axis in order])
    values = decode(raw, type_name, len(places))
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[places] = values
    # Each block dimension goes right after the dimension that it divides.
    owners = [*range(len(shape)), *block_map]
    axes = sorted(range(len(order)), key=lambda level: (owners[order[level]], order[level]))
    return dense.reshape([extents[axis] for axis in order]).transpose(axes).ravel()


def _stored_places(levels: Sequence[Table], extents: Sequence[int]) -> np.ndarray:
    """Where each stored value lies in a dense array of these extents."""
    places = np.zeros(1, np.int64)
    for level, extent in zip(levels, extents, strict=True):
        if level.scalar(0, INT8) == 0:  # dense
            places = (places[:, None] * extent + np.arange(extent)).ravel()
        else:
            segments, indices = _index_vector(level, 2), _index_vector(level, 4)
            counts = np.diff(segments)
            if (counts < 0).any() or counts.sum() != indices.size or ((indices < 0) | (indices >= extent)).any():
                raise ModelError("its sparse indices are not valid")
            places = np.repeat(places, counts) * extent + indices
    return places


def _index_vector(level: Table, slot: int) -> np.ndarray:
    vector = level.table(slot + 1)
    if vector is None:
        raise ModelError("its sparse indices are missing")
    level.budget.spend(8 * vector.length(0))
    return vector.array(0, _INDEX_TYPES[level.scalar(slot, UINT8)]).astype(np.int64)
