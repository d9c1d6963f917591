"""What the jit backend leaves out or moves must save work and change no result."""

import numpy as np
import pytest

from jit_cases import Chain, checked_on_jit
from onert_py import ModelBuilder


def products(stages):
    return sum(stage.float_products + stage.integer_products for stage in stages)


def with_dead_channels(dtype, tail):
    """Expand, pad, depthwise, and a last layer that gives weight to 5 of their 40 channels."""
    layers = Chain(1, dtype)
    builder, x = layers.builder, layers.builder.input("x", (1, 6, 6, 8), dtype, *layers.quantization())
    expanded = layers.weighted("CONV_2D", x, (40, 1, 1, 8), 0)
    padded = builder.add("PAD", [expanded, [[0, 0], [1, 1], [1, 1], [0, 0]]])
    y = layers.weighted("DEPTHWISE_CONV_2D", padded, (1, 3, 3, 40), 3, padding="VALID")
    if tail == "FULLY_CONNECTED":
        y = builder.add("RESHAPE", [builder.add("MEAN", [y, [1, 2]], keep_dims=True), [1, 40]])
    y = layers.weighted(tail, y, (16, 40) if tail == "FULLY_CONNECTED" else (16, 1, 1, 40), 0)
    weights = builder.build([y]).graphs[0].operations[-1].inputs[1]
    weights.data = np.where(np.arange(40) % 9 == 1, weights.data, weights.zero_point).astype(dtype)
    return builder, expanded, y, layers.random(x.shape)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("tail", ["CONV_2D", "FULLY_CONNECTED"])
def test_dead_channels_are_dropped_unless_they_are_outputs(dtype, tail):
    builder, expanded, y, x = with_dead_channels(dtype, tail)
    pruned, whole = (products(checked_on_jit(builder.build(outputs), x)) for outputs in ([y], [y, expanded]))
    assert whole == 5 * pruned


def test_channels_stay_for_a_reader_that_mixes_them():
    builder, expanded, y, x = with_dead_channels("float32", "CONV_2D")
    stages = checked_on_jit(builder.build([y, builder.add("SOFTMAX", [expanded], beta=1.0)]), x)
    assert products(stages) == 36 * 40 * (8 + 9 + 16)


@pytest.mark.parametrize("resize", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("sides", [(4,), (12, 4), (1, 12), (3, 1, 12), (1, 1)], ids=str)
def test_pointwise_layers_move_ahead_of_resizes(resize, sides):
    layers = Chain(len(sides), "float32")
    builder = layers.builder
    inputs = [builder.input(f"x{k}", (2, side, side, 8), "float32") for k, side in enumerate(sides)]
    parts = [x if x.shape[1] == 12 else builder.add(resize, [x, [12, 12]], half_pixel_centers=True) for x in inputs]
    joined = builder.add("CONCATENATION", parts, axis=-1) if len(parts) > 1 else parts[0]
    y = layers.weighted("CONV_2D", joined, (5, 1, 1, joined.shape[3]), 0)
    stages = checked_on_jit(builder.build([y]), [layers.random(x.shape) for x in inputs])
    assert products(stages) == sum(2 * side * side * 8 * 5 for side in sides)


def test_a_channel_mean_is_not_taken_for_channelwise():
    builder, rng = ModelBuilder(), np.random.default_rng(0)
    x = builder.input("x", (16, 4), "float32")
    y = builder.add("FULLY_CONNECTED", [x, rng.standard_normal((16, 4), np.float32)])
    y = builder.add("FULLY_CONNECTED", [builder.add("MEAN", [y, [-1]]), np.eye(2, 16, dtype=np.float32)])
    checked_on_jit(builder.build([y]), rng.standard_normal(x.shape, np.float32))
