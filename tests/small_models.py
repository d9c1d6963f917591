"""Models that the runtime's tests share."""

import numpy as np

from onert_py import ModelBuilder


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def traced(function, *inputs):
    """The model of `function(builder, *operands)`. Each input is a float32 shape, or an array like it."""
    builder = ModelBuilder()
    operands = [
        builder.input(f"x{k}", x) if isinstance(x, tuple) else builder.input(f"x{k}", x.shape, x.dtype)
        for k, x in enumerate(inputs)
    ]
    return builder.build(function(builder, *operands))


def three_steps(shape=(2, 3)):
    """-abs(x + 1), as operators 0, 1 and 2."""
    return traced(lambda b, x: b.add("NEG", [b.add("ABS", [b.add("ADD", [x, 1.0])])]), shape)


def two_branches():
    """Operator 0 is the stem, 1 and 2 are the branches, and 3 joins them."""

    def function(b, x):
        stem = b.add("ADD", [x, 1.0])
        return b.add("MUL", [b.add("NEG", [stem]), b.add("ABS", [stem])])

    return traced(function, (2, 3))


def classifier():
    """A convolution and a dense layer, with a constant RESHAPE between them as converters leave it."""

    def layers(b, x):
        features = b.add("CONV_2D", [x, floats(4, 3, 3, 2), floats(4)], padding="VALID")
        return b.add("FULLY_CONNECTED", [b.add("RESHAPE", [features, [1, 36]]), floats(3, 36), floats(3)])

    return traced(layers, (1, 5, 5, 2))


def accumulator(name="total"):
    """Gives the sum of all its inputs so far, starting from 10."""

    def handle(b):
        return b.add("VAR_HANDLE", [], shared_name=name)

    def start(b):
        b.add("ASSIGN_VARIABLE", [handle(b), np.full(2, 10, np.float32)], [])
        return []

    def step(b, x):
        b.add("CALL_ONCE", [], [], init_subgraph=traced(start))
        variable, before, total = handle(b), b.operand("float32"), b.operand("float32")
        before.shape = total.shape = x.shape
        b.add("READ_VARIABLE", [variable], before)
        b.add("ADD", [before, x], total)
        b.add("ASSIGN_VARIABLE", [variable, total], [])
        return b.add("RELU", [total])

    return traced(step, (2,))
