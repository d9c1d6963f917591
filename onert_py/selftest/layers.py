"""Cases for layers with weights, windows or rows. Sizes are just off the usual tiles, and a batch is 3."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onert_py.selftest.sample import BIAS, Case, data, each, fixed, weights

RELU: dict[str, Any] = {"fused_activation_function": "RELU"}
RELU6: dict[str, Any] = {"fused_activation_function": "RELU6"}
VALID: dict[str, Any] = {"padding": "VALID"}


def strides(height: int, width: int) -> dict[str, Any]:
    return {"stride_h": height, "stride_w": width}


def dilations(height: int, width: int) -> dict[str, Any]:
    return {"dilation_h_factor": height, "dilation_w_factor": width}


def window(height: int, width: int) -> dict[str, Any]:
    return {"filter_height": height, "filter_width": width}


def _convolutions() -> Iterator[Case]:
    def conv(kinds: str, *specs: Any, **options: Any) -> Iterator[Case]:
        return each("CONV_2D", kinds, *specs, **options)

    yield from conv("float32 int8 | uint8 int16 half hybrid", data(1, 9, 7, 33), weights(17, 1, 1, 33), BIAS, **RELU6)
    yield from conv("float32 int8 uint8 | int16", data(1, 16, 15, 3), weights(24, 3, 3, 3), BIAS, **strides(2, 2))
    yield from conv("float32 int8 | hybrid", data(3, 7, 9, 16), weights(65, 3, 3, 16), BIAS, **RELU)
    yield from conv("float32 int8", data(1, 14, 14, 64), weights(64, 3, 3, 64), BIAS)
    yield from conv("float32 | int8", data(1, 7, 7, 2), weights(3, 3, 3, 2), BIAS, **dilations(2, 2))
    yield from conv("int8 | float32 uint8", data(1, 13, 11, 5), weights(7, 2, 3, 5), BIAS, **VALID, **dilations(3, 2))
    yield from conv("float32 int8", data(1, 25, 10, 1), weights(8, 10, 4, 1), BIAS, **strides(2, 1))
    yield from conv("float32 | int8", data(1, 1, 140, 1), weights(1, 1, 37, 1), BIAS, **VALID, **strides(1, 2))
    yield from conv("uint8 | float32 int8", data(3, 5, 5, 32), weights(48, 1, 1, 32), BIAS, **strides(2, 2))
    yield from conv("int8 | float32", data(1, 1, 1, 260), weights(131, 1, 1, 260, axis=None), BIAS)
    yield from conv("float32 int8 | uint8 int16", data(3, 5, 6, 12), weights(9, 3, 3, 4), BIAS)
    yield from conv("| hybrid int4", data(1, 4, 5, 128), weights(230, 3, 3, 128), BIAS)
    yield from conv("float32", data(1, 5, 6, 4), data(5, 3, 2, 4), data(5))

    def depthwise(kinds: str, x: Any, *shape: int, **options: Any) -> Iterator[Case]:
        return each("DEPTHWISE_CONV_2D", kinds, x, weights(1, *shape, axis=3), BIAS, **options)

    yield from depthwise("float32 int8 uint8 | int16 half hybrid", data(1, 9, 11, 32), 3, 3, 32, **RELU6)
    yield from depthwise("float32 int8 | uint8", data(3, 10, 7, 19), 3, 3, 19, **strides(2, 2))
    yield from depthwise("float32 int8", data(1, 8, 9, 24), 5, 5, 24, **strides(1, 2), **RELU)
    yield from depthwise("float32 int8", data(1, 7, 7, 2), 3, 3, 2, **dilations(2, 2))
    yield from depthwise("float32 uint8 | int8 int16", data(1, 6, 9, 3), 2, 4, 12, depth_multiplier=4, **VALID)
    yield from each("DEPTHWISE_CONV_2D", "| float32", data(1, 5, 6, 4), data(1, 3, 4, 4), data(4))

    def transposed(kinds: str, shape: list[int], kernel: Any, x: Any, *bias: Any, **options: Any) -> Iterator[Case]:
        return each("TRANSPOSE_CONV", kinds, shape, kernel, x, *bias, **options)

    yield from transposed("float32", [1, 6, 8, 1], weights(1, 2, 5, 1), data(1, 3, 4, 1), **strides(2, 2))
    kinds = "float32 int8 | uint8 int16 hybrid"
    yield from transposed(kinds, [3, 9, 8, 5], weights(5, 3, 4, 7), data(3, 5, 4, 7), BIAS, **strides(2, 2), **RELU)
    yield from transposed(
        "| float32 int8", [1, 11, 6, 3], weights(3, 2, 3, 2), data(1, 4, 4, 2), **strides(3, 1), **VALID
    )
    yield from transposed("| float32", [1, 8, 8, 3], data(3, 3, 3, 2), data(1, 4, 4, 2), data(3), **strides(2, 2))
    yield from each(
        "Convolution2DTransposeBias", "float32", data(1, 5, 4, 16), weights(1, 2, 2, 16), BIAS, **strides(2, 2)
    )


def _matrix_products() -> Iterator[Case]:
    def dense(kinds: str, *specs: Any, **options: Any) -> Iterator[Case]:
        return each("FULLY_CONNECTED", kinds, *specs, **options)

    yield from dense("float32 int8 uint8 hybrid | half int16", data(1, 257), weights(130, 257), BIAS, **RELU)
    yield from dense("float32 int8 int16", data(3, 11, 40), weights(33, 40, axis=None), BIAS, keep_num_dims=True)
    yield from dense("float32 | int8", data(3, 2, 2, 5), weights(3, 20), None)
    yield from dense("float32", data(5, 9), data(6, 9), data(6))
    yield from dense("hybrid int4 blockwise", data(1, 512), weights(131, 512), BIAS, **RELU)
    yield from dense("| hybrid int4", data(3, 250), weights(270, 250, axis=None), None)
    yield from dense("| blockwise", data(2, 384), weights(190, 384, block=128), BIAS)
    yield from dense("| blockwise", data(2, 240), weights(280, 240, block=16), BIAS)
    yield from dense("blockwise | hybrid int4", data(9, 512), weights(515, 512), BIAS)
    for adj_x in (False, True):
        for adj_y in (False, True):
            flags = {"adj_x": adj_x, "adj_y": adj_y}
            yield from each("BATCH_MATMUL", "float32 | int8 int16", data(2, 3, 3), data(2, 3, 3), **flags)
            kinds = "float32" if adj_x == adj_y else "| float32"
            yield from each("BATCH_MATMUL", kinds, data(2, 3, 3), fixed(2, 3, 3), **flags)
    yield from each("BATCH_MATMUL", "float32 int8", data(3, 19, 35), data(3, 35, 21))
    yield from each("BATCH_MATMUL", "float32 | int8", data(2, 1, 5, 7), data(3, 7, 4))
    yield from each("BATCH_MATMUL", "int8 | float32 hybrid int16", data(3, 5, 17), weights(17, 9, axis=None))


def _pools() -> Iterator[Case]:
    for pool in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        yield from each(pool, "float32 int8 | uint8 int16", data(3, 7, 8, 17), **window(3, 3), **strides(2, 2), **RELU6)
        yield from each(pool, "uint8 | float32 int8", data(1, 9, 8, 5), **window(4, 3), **strides(1, 2), **VALID)
    yield from each("MAX_POOL_2D", "float32", data(1, 6, 9, 16, high=-1), **window(5, 5))
    yield from each("AVERAGE_POOL_2D", "float32", data(1, 3, 3, 1, low=1, high=1), **window(3, 3))
    yield from each("AVERAGE_POOL_2D", "float32 int8", data(1, 7, 7, 70), **window(7, 7), **VALID)
    yield from each("L2_POOL_2D", "| float32", data(3, 5, 6, 3), **window(2, 3), **strides(2, 1))


def _reductions() -> Iterator[Case]:
    yield from each("MEAN", "float32 int8 | uint8 int16 int32", data(3, 7, 5, 33), [1, 2])
    yield from each("MEAN", "float32 | int8", data(3, 5, 131), [-1], keep_dims=True)
    yield from each("SUM", "float32 int8 | uint8 int16 int32 int64", data(3, 11, 4, 5), [0, 2, -2], keep_dims=True)
    yield from each("SUM", "float32", data(3, 3001), [0, 1])
    yield from each("SUM", "| float32", data(3, 4), [])
    yield from each("SUM", "| bool", data(7, 12, high=0.7), [1])
    yield from each("REDUCE_MAX", "float32 | int8 int32 int64 bool", data(3, 37, 5, high=-1), [1])
    yield from each("REDUCE_MIN", "int8 | float32 uint8 int16 bool", data(3, 5, 37, low=1), [0, 2])
    yield from each("REDUCE_PROD", "float32 | int32 int8! int16!", data(3, 11, low=1, high=2.5), [1])
    yield from each("REDUCE_ANY", "bool", data(7, 12, high=0.7), [1])
    yield from each("REDUCE_ALL", "| bool", data(12, 7, low=0.3), [0], keep_dims=True)
    yield from each("ARG_MAX", "float32 int8 | uint8 int32 bool", data(3, 301, 5), 1)
    yield from each("ARG_MIN", "float32 | int8", data(3, 7), [-1], output_type="INT64")
    yield from each("CUMSUM", "float32 | int32 int64", data(3, 21, 2), 1)
    yield from each("CUMSUM", "| float32", data(3, 5), -1, exclusive=True, reverse=True)
    yield from each("CUMSUM", "| float32 int32", data(2, 2100, 3), 1, exclusive=True, reverse=True)
    yield from each("SOFTMAX", "float32 int8 uint8 int16", data(3, 1001, low=-9, high=9))
    yield from each("SOFTMAX", "float32 | int8 int16", data(2, 9, 5, low=-60, high=90), beta=0.7)
    yield from each("SOFTMAX", "| int8", data(3, 12), to="int16")
    yield from each("LOG_SOFTMAX", "float32 | int8 uint8", data(3, 35, low=-12, high=9))


def cases() -> Iterator[Case]:
    for family in (_convolutions, _matrix_products, _pools, _reductions):
        yield from family()
