"""Seeded chains of layers in awkward shapes, for the jit backend's tiles, layouts and schedules."""

import ctypes
import math
import mmap
from unittest import mock

import numpy as np

from onert_jit.compiler import compile_graph
from onert_py import ModelBuilder, Session
from onert_py.passes.specialize import specialize

CHANNELS = (1, 2, 3, 5, 8, 12, 16, 21, 24, 32, 40, 64, 72, 128)


class Chain:
    def __init__(self, seed, dtype):
        self.rng, self.dtype, self.builder = np.random.default_rng(seed), np.dtype(dtype), ModelBuilder()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def random(self, shape):
        if self.dtype.kind == "f":
            return self.rng.standard_normal(shape, np.float32)
        limits = np.iinfo(self.dtype)
        return self.rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)

    def quantization(self, activation="NONE"):
        if self.dtype.kind == "f":
            return ()
        lowest = np.iinfo(self.dtype).min
        return self.rng.uniform(0.02, 0.04), lowest + (0 if activation != "NONE" else int(self.rng.integers(100, 156)))

    def result(self, activation="NONE"):
        return self.builder.operand(self.dtype, *self.quantization(activation))

    def weighted(self, name, x, shape, axis, **options):
        weights, channels = self.random(shape), shape[axis]
        spread, bias = (shape[axis] / weights.size) ** 0.5, self.rng.standard_normal(channels, np.float32)
        if self.dtype.kind == "f":
            operands = [(weights * np.float32(spread)).astype(np.float16).astype(np.float32), bias]
        else:
            is_signed = self.dtype.kind == "i"
            scales = self.rng.uniform(0.5, 1.5, channels if is_signed else 1) * spread / 74
            zero_point = 0 if is_signed else self.pick(128, 120, 133)
            operands = [
                self.builder.constant(weights, scales, zero_point, axis),
                self.builder.constant((bias / (scales * x.scale)).astype(np.int32), scales * x.scale),
            ]
        activation = self.pick("NONE", "RELU", "RELU6")
        result = self.result(activation)
        return self.builder.add(name, [x, *operands], result, fused_activation_function=activation, **options)

    def window(self, x, is_plain):
        size = self.pick((3, 3), (3, 3), (3, 3), (5, 5), (7, 7), (1, 3), (2, 4), (3, 1), (3, 9))
        stride = (1, 1) if is_plain else self.pick((1, 1), (2, 2), (1, 3))
        dilation = (1, 1) if is_plain else self.pick((1, 1), (1, 1), (2, 2), (3, 1))
        fits = all((k - 1) * step < extent for k, step, extent in zip(size, dilation, x.shape[1:3]))
        options = {"padding": self.pick("SAME", "SAME", "VALID") if fits else "SAME"}
        names = "stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"
        return size, options | dict(zip(names, stride + dilation))

    def pointwise(self, x):
        return self.weighted("CONV_2D", x, (self.pick(*CHANNELS), 1, 1, x.shape[3]), 0)

    def convolution(self, x):
        size, options = self.window(x, self.pick(True, False))
        return self.weighted("CONV_2D", x, (self.pick(*CHANNELS), *size, x.shape[3]), 0, **options)

    def depthwise(self, x):
        size, options = self.window(x, self.pick(True, False))
        return self.weighted("DEPTHWISE_CONV_2D", x, (1, *size, x.shape[3]), 3, **options)

    def bottleneck(self, x):
        y = self.weighted("DEPTHWISE_CONV_2D", (y := self.pointwise(x)), (1, 3, 3, y.shape[3]), 3)
        y = self.weighted("CONV_2D", y, (x.shape[3], 1, 1, y.shape[3]), 0)
        return self.builder.add("ADD", [x, y], self.result())

    def pool(self, x):
        window = {"filter_height": 3, "filter_width": 2, "stride_h": 2, "stride_w": 1, "padding": "SAME"}
        return self.builder.add(self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), [x], **window)

    def widen(self, x):
        return self.builder.add("PAD", [x, [[0, 0], [1, 0], [0, 2], [0, self.pick(0, 4, 8)]]])

    def build(self):
        """(model, input)."""
        shape = self.pick(1, 1, 1, 2), self.pick(1, 7, 14, 19, 33), self.pick(1, 5, 12, 18, 37), self.pick(*CHANNELS)
        tensors = [self.builder.input("x", shape, self.dtype, *self.quantization())]
        layers = [self.pointwise, self.convolution, self.depthwise, self.bottleneck] * 2 + [self.pool, self.widen]
        for _ in range(self.pick(2, 3, 4)):
            tensors.append(self.pick(*layers)(tensors[-1]))
        return self.builder.build(
            list(dict.fromkeys([tensors[-1], self.pick(*tensors[1:], *tensors[-1:] * 4)]))
        ), self.random(shape)


def chain(seed):
    """(model, input), in each number type by turns."""
    return Chain(seed, ("float32", "int8", "uint8")[seed % 3]).build()


def guarded(shape, dtype, at_end=True):
    """A new array that ends, or starts, at a page that cannot be touched."""
    nbytes, page = math.prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (nbytes // page + 3) * page, mmap.MAP_PRIVATE), np.uint8)
    for guard in (memory, memory[-page:]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page), 0)
    return np.ndarray(shape, dtype, memory, len(memory) - page - nbytes if at_end else page)


def assert_like_cpu(model, inputs, outputs):
    for got, wanted in zip(outputs, Session(model, backends="cpu").run(inputs), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max() + 1e-6)
        else:
            np.testing.assert_array_equal(got, wanted)


def checked_on_jit(model, inputs, threads=1):
    """The session's kernels, once two of its runs have given the `cpu` backend's outputs."""
    with mock.patch("onert_jit.config.usable_cores", return_value=threads):
        session = Session(model, backends="jit", threads=threads, fallback=False)
    first = session.run(inputs)
    assert_like_cpu(model, inputs, first)
    np.testing.assert_equal(session.run(inputs), first)
    return [function.stage for step in session._executor().steps for function in step.sequence.functions]


def compiled_for(model, target, triple, threads=1):
    graph = model.graphs[0]
    return compile_graph(specialize(graph, [x.shape for x in graph.inputs]).graph, target, threads, triple)
