"""Cases for operators that move elements."""

from __future__ import annotations

from collections.abc import Iterator

from onert_py.selftest.sample import Case, data, each, fixed, given, positions, weights

IMAGE, BLOCK = data(3, 5, 7, 19), data(2, 3, 5)


def _shapes() -> Iterator[Case]:
    yield from each("RESHAPE", "float32 | int8 bool float16!", IMAGE, [7, -1, 3])
    yield from each("RESHAPE", "| float32", data(1, 1), [])
    yield from each("SQUEEZE", "| float32", data(1, 3, 1, 2), squeeze_dims=[-2])
    yield from each("EXPAND_DIMS", "| int32", BLOCK, -2)
    yield from each("SHAPE", "| float32", BLOCK, out_type="INT64")
    yield from each("RANK", "| int8", BLOCK)
    yield from each("ZEROS_LIKE", "| float32 int64", BLOCK)
    yield from each("FILL", "float32 | int64 bool", [3, 11], data())
    yield from each("BROADCAST_TO", "| float32 int8", data(3, 1), [2, 3, 5])
    yield from each("BROADCAST_ARGS", "| int32!", given([3, 1]), given([2, 1, 5]))
    yield from each("RANGE", "| float32 int32", *(fixed(low=n, high=n) for n in (2, 20, 3)))
    yield from each("DENSIFY", "| float32", fixed(3, 4))
    yield from each("TILE", "float32 | int8 int64", BLOCK, [2, 1, 3])
    yield from each("TRANSPOSE", "float32 int8 | int16 int64 bool", IMAGE, [0, 3, 1, 2])
    yield from each("TRANSPOSE", "float32", data(2, 3, 2, 4, 3, 8), [4, 1, 0, 3, 2, 5])
    yield from each("SPACE_TO_DEPTH", "int8 | float32", data(3, 4, 6, 3), block_size=2)
    yield from each("DEPTH_TO_SPACE", "float32 | uint8", data(3, 2, 3, 36), block_size=3)
    yield from each("SPACE_TO_BATCH_ND", "| float32 int8", IMAGE, [2, 3], [[1, 0], [1, 1]])
    yield from each("BATCH_TO_SPACE_ND", "| float32 int8", data(12, 2, 3, 5), [2, 3], [[1, 0], [2, 1]])
    yield from each("BATCH_TO_SPACE_ND", "| float32", data(4, 3, 5), [2], [[0, 1]])
    yield from each("MATRIX_DIAG", "| float32 int32", BLOCK)
    yield from each("MATRIX_SET_DIAG", "| float32", BLOCK, data(2, 3))
    yield from each("MATRIX_SET_DIAG", "| int32", data(5, 3), data(3))


def _joins() -> Iterator[Case]:
    parts = (IMAGE, data(3, 5, 7, 4, like=0), fixed(3, 5, 7, 1, like=0))
    yield from each("CONCATENATION", "float32 int8 | int16 int64 bool", *parts, axis=-1)
    yield from each("CONCATENATION", "uint8 | float32", data(3, 2, 16), data(3, 5, 16, high=9), axis=1)
    yield from each("PACK", "float32 | int8 int32", data(3, 9), data(3, 9, like=0), values_count=2, axis=-1)
    yield from each("PACK", "| int32", data(), fixed(), data(), values_count=3)
    yield from each("UNPACK", "float32 | int8", data(3, 9, 2), num=2, axis=2)
    yield from each("SPLIT", "| float32 int8", 1, data(3, 12, 5), num_splits=3)
    yield from each("SPLIT_V", "int8 | float32", IMAGE, [3, -1, 8], -1, num_splits=3)
    yield from each("PAD", "float32 int8 | uint8 int16 int64", IMAGE, [[0, 0], [1, 2], [0, 1], [0, 5]])
    yield from each("PADV2", "| float32 int8", BLOCK, [[1, 0], [0, 0], [2, 2]], fixed(like=0))
    yield from each("PADV2", "| float32", BLOCK, [[0, 1], [2, 0], [0, 0]], data(1))
    yield from each("MIRROR_PAD", "float32 | int8", IMAGE, [[0, 0], [4, 1], [2, 3], [0, 0]], mode="REFLECT")
    yield from each("MIRROR_PAD", "| float32 int32", BLOCK, [[0, 2], [0, 0], [5, 1]], mode="SYMMETRIC")
    yield from each("DILATE", "| float32", BLOCK, [1, 3, 2], data())


def _slices() -> Iterator[Case]:
    def sliced(kinds: str, *bounds: object, **masks: int) -> Iterator[Case]:
        return each("STRIDED_SLICE", kinds, BLOCK, *bounds, **masks)

    yield from sliced("float32 | int8", [0, -2, 0], [0, 0, -1], [1, 1, 1], begin_mask=5, end_mask=3)
    yield from sliced("float32", [0, -1, 0], [0, 0, 0], [1, 1, -1], begin_mask=5, end_mask=5, shrink_axis_mask=2)
    yield from sliced("float32", [0, 0, 2], [0, 1, 0], [1, 1, 1], begin_mask=2, end_mask=4, ellipsis_mask=1)
    yield from sliced("| float32 int64", [0, 9, 0, 4], [0, -9, 9, 0], [1, -1, 2, -3], new_axis_mask=1)
    yield from sliced("| float32", [1, 0, 1], [1, 2, 3], [1, 1, 1], offset=True)
    yield from sliced("float32", given([-1, 2], "int32"), given([0, 3], "int32"), [1, 1], shrink_axis_mask=3)
    yield from each("SLICE", "| float32 int8", IMAGE, [1, 0, 2, 3], [2, -1, 4, -1])
    yield from each("SLICE", "float32", IMAGE, given([0, 2, 1, 3], "int32"), [3, 2, 4, 16])
    yield from each("REVERSE_V2", "| float32 int8", BLOCK, [1, 2])
    yield from each("REVERSE_SEQUENCE", "| float32", data(3, 4, 2), given([4, 0, 3], "int32"), seq_dim=1)
    yield from each(
        "DYNAMIC_UPDATE_SLICE", "float32 | int8", IMAGE, data(3, 2, 1, 19, like=0), given([0, 9, 4, -1], "int32")
    )


def _gathers() -> Iterator[Case]:
    yield from each("GATHER", "float32 int8", fixed(50, 24), positions(3, 7, below=50))
    yield from each("GATHER", "float32 | int64", BLOCK, positions(4, below=5, kind="int64"), axis=-1)
    yield from each("GATHER", "| float32", IMAGE, positions(3, 2, below=7), axis=2, batch_dims=1)
    yield from each("GATHER", "| float32", BLOCK, 2, axis=1)
    yield from each("GATHER", "| float32", BLOCK, [[4, 0], [1, 1]], axis=2)
    yield from each("GATHER_ND", "int8 | float32", IMAGE, positions(4, 2, 2, below=3))
    yield from each("EMBEDDING_LOOKUP", "hybrid | float32", positions(5, below=11), weights(11, 20), to="float32")
    yield from each("EMBEDDING_LOOKUP", "| int4 blockwise", positions(5, below=11), weights(11, 64), to="float32")
    yield from each("GATHER", "blockwise", weights(11, 96), positions(3, 2, below=11))
    yield from each("ONE_HOT", "float32 | int32", data(3, 4, kind="int32"), 5, fixed(), data(), axis=1)


def _resizes() -> Iterator[Case]:
    for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        few = name == "RESIZE_NEAREST_NEIGHBOR"
        yield from each(name, "float32 int8 | uint8 int16", data(3, 4, 5, 16), [8, 10], half_pixel_centers=True)
        yield from each(
            name, "| float32 int8 uint8" if few else "float32 uint8 | int8", IMAGE, [13, 17], align_corners=True
        )
        yield from each(name, "uint8 | float32 int8" if few else "| float32 int8 uint8 int16", IMAGE, [3, 11])
        yield from each(name, "| float32 int8 uint8", IMAGE, [11, 3], half_pixel_centers=True)
        yield from each(name, "| float32 int8", data(1, 1, 1, 5), [4, 1], align_corners=True)


def cases() -> Iterator[Case]:
    for family in (_shapes, _joins, _slices, _gathers, _resizes):
        yield from family()
