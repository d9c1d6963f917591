"""MobileNetV2, ResNet-50 and a BERT encoder with seeded weights, written once for every framework.

A network is a function of `layers`, which makes each layer in some framework, and of its input. Images are NHWC,
convolution weights OHWI, and batch norms are taken as folded into them.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onert_py import ModelBuilder


class Weights:
    """The same arrays in the same order for whoever asks, scaled so that activations keep their size."""

    def __init__(self):
        self._count = 0

    def normal(self, *shape, deviation):
        self._count += 1
        return _normal(self._count, shape, deviation)

    def layer(self, outputs, *inputs, gain=1.0):
        deviation = gain / np.sqrt(np.prod(inputs))
        return self.normal(outputs, *inputs, deviation=deviation), self.normal(outputs, deviation=0.05)


@functools.cache
def _normal(seed, shape, deviation):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) * np.float32(deviation)


def mobilenet_v2(layers, x, small=False):
    weights, channels = Weights(), 32
    x = layers.conv(x, *weights.layer(32, 3, 3, 3, gain=1.4), 2, "RELU6")
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, width, blocks, first_stride in stages[: 2 if small else None]:
        for block in range(blocks):
            y, hidden = x, channels * expansion
            if expansion > 1:
                y = layers.conv(y, *weights.layer(hidden, 1, 1, channels, gain=1.3), 1, "RELU6")
            y = layers.depthwise(y, *weights.layer(hidden, 3, 3, 1, gain=1.3), 1 if block else first_stride, "RELU6")
            y = layers.conv(y, *weights.layer(width, 1, 1, hidden, gain=0.6 if block else 1.0), 1, "NONE")
            x, channels = layers.add(x, y, "NONE") if block else y, width
    x = layers.conv(x, *weights.layer(1280, 1, 1, channels, gain=1.3), 1, "RELU6")
    return layers.linear(layers.mean(x), *weights.layer(1000, 1280))


def resnet50(layers, x, small=False):
    weights, channels = Weights(), 64
    x = layers.max_pool(layers.conv(x, *weights.layer(64, 7, 7, 3, gain=1.4), 2, "RELU"))
    for width, blocks, first_stride in [(64, 2, 1)] if small else [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            stride = 1 if block else first_stride
            y = layers.conv(x, *weights.layer(width, 1, 1, channels, gain=1.3), 1, "RELU")
            y = layers.conv(y, *weights.layer(width, 3, 3, width, gain=1.3), stride, "RELU")
            if block == 0:
                x = layers.conv(x, *weights.layer(4 * width, 1, 1, channels), stride, "NONE")
            y = layers.conv(y, *weights.layer(4 * width, 1, 1, width, gain=0.4), 1, "NONE")
            x, channels = layers.add(x, y, "RELU"), 4 * width
    return layers.linear(layers.mean(x), *weights.layer(1000, channels))


def bert(layers, tokens, small=False):
    """Token ids to the last hidden state."""
    weights, (depth, width, heads) = Weights(), (1, 64, 4) if small else (12, 768, 12)

    def norm(x):
        return layers.norm(x, 1 + weights.normal(width, deviation=0.05), weights.normal(width, deviation=0.05))

    table = weights.normal(1000 if small else 30522, width, deviation=1.0)
    x = norm(layers.embed(tokens, table, weights.normal(tokens.shape[1], width, deviation=0.5)))
    for _ in range(depth):
        mixed = layers.attend(*(layers.linear(x, *weights.layer(width, width)) for _ in "qkv"), heads)
        x = norm(layers.add(x, layers.linear(mixed, *weights.layer(width, width)), "NONE"))
        hidden = layers.gelu(layers.linear(x, *weights.layer(4 * width, width)))
        x = norm(layers.add(x, layers.linear(hidden, *weights.layer(width, 4 * width, gain=0.5)), "NONE"))
    return x


class Network(NamedTuple):
    function: Callable
    precisions: tuple[str, ...]

    def sample(self, batch, small=False, int8=False):
        """A batch of images, or token ids."""
        rng = np.random.default_rng(0)
        if self.function is bert:
            return rng.integers(0, 1000, (batch, 16 if small else 128), np.int32)
        side = 32 if small else 224
        images = rng.standard_normal((batch, side, side, 3), np.float32)
        return np.clip(np.rint(images / INPUT_SCALE), -128, 127).astype(np.int8) if int8 else images


NETWORKS = {
    "mobilenet_v2": Network(mobilenet_v2, ("float32", "fp16", "int8")),
    "resnet50": Network(resnet50, ("float32", "fp16", "int8")),
    "bert": Network(bert, ("float32", "fp16")),
}
INPUT_SCALE = 1 / 32


class ModelLayers:
    """Layers as a converter writes them to a .tflite file, in float32 or per-channel int8."""

    def __init__(self, int8):
        self.builder, self.int8 = ModelBuilder(), int8

    def _result(self, activation):
        if not self.int8:
            return None
        scale, zero_point = {"RELU6": (6 / 255, -128), "RELU": (12 / 255, -128), "NONE": (16 / 255, 3)}[activation]
        return [self.builder.operand("int8", scale, zero_point)]

    def _weighted(self, name, x, weights, bias, activation, order=None, **options):
        operands = [weights.transpose(order), bias] if order else [weights, bias]
        if self.int8:
            scales = np.abs(weights).reshape(len(weights), -1).max(1) / 127
            stored = np.rint(weights.T / scales).T.astype(np.int8)
            operands = [
                self.builder.constant(stored.transpose(order) if order else stored, scales, axis=3 if order else 0),
                self.builder.constant(np.rint(bias / (scales * x.scale)).astype(np.int32), scales * x.scale),
            ]
        result = self._result(activation)
        return self.builder.add(name, [x, *operands], result, fused_activation_function=activation, **options)

    def _windowed(self, name, x, weights, bias, stride, activation, **options):
        # Padding is PyTorch's, which SAME matches only at stride 1.
        margin = weights.shape[1] // 2
        if margin and stride > 1:
            x = self.builder.add("PAD", [x, [[0, 0], [margin, margin], [margin, margin], [0, 0]]])
        window = {"padding": "SAME" if stride == 1 else "VALID", "stride_h": stride, "stride_w": stride}
        return self._weighted(name, x, weights, bias, activation, **window, **options)

    def conv(self, *arguments):
        return self._windowed("CONV_2D", *arguments)

    def depthwise(self, *arguments):
        return self._windowed("DEPTHWISE_CONV_2D", *arguments, order=(3, 1, 2, 0), depth_multiplier=1)

    def linear(self, x, weights, bias):
        return self._weighted("FULLY_CONNECTED", x, weights, bias, "NONE", keep_num_dims=True)

    def add(self, a, b, activation):
        return self.builder.add("ADD", [a, b], self._result(activation), fused_activation_function=activation)

    def max_pool(self, x):
        x = self.builder.add("PAD", [x, [[0, 0], [1, 1], [1, 1], [0, 0]]])  # zero, as it follows a ReLU
        window = {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2}
        return self.builder.add("MAX_POOL_2D", [x], padding="VALID", **window)

    def mean(self, x):
        return self.builder.add("MEAN", [x, [1, 2]])

    def embed(self, tokens, table, positions):
        return self.builder.add("ADD", [self.builder.add("GATHER", [table, tokens]), positions])

    def gelu(self, x):
        return self.builder.add("GELU", [x])

    def norm(self, x, gain, bias):
        add = self.builder.add
        centred = add("SUB", [x, add("MEAN", [x, [2]], keep_dims=True)])
        variance = add("MEAN", [add("MUL", [centred, centred]), [2]], keep_dims=True)
        scaled = add("MUL", [centred, add("RSQRT", [add("ADD", [variance, 1e-5])])])
        return add("ADD", [add("MUL", [scaled, gain]), bias])

    def attend(self, q, k, v, heads):
        add, (batch, length, width) = self.builder.add, q.shape
        q, k, v = (add("TRANSPOSE", [add("RESHAPE", [x, [batch, length, heads, -1]]), [0, 2, 1, 3]]) for x in (q, k, v))
        scores = add("MUL", [add("BATCH_MATMUL", [q, k], adj_y=True), (width // heads) ** -0.5])
        mixed = add("BATCH_MATMUL", [add("SOFTMAX", [scores], beta=1.0), v])
        return add("RESHAPE", [add("TRANSPOSE", [mixed, [0, 2, 1, 3]]), [batch, length, width]])


def build_model(name, precision, batch, small=False):
    """(model, input). fp16 is the float32 model, run with fp16=True."""
    network, layers = NETWORKS[name], ModelLayers(int8=precision == "int8")
    sample = network.sample(batch, small, layers.int8)
    x = layers.builder.input("x", sample.shape, sample.dtype, INPUT_SCALE if layers.int8 else None)
    return layers.builder.build([network.function(layers, x, small)]), sample
