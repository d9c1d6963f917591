"""The operators, a module per family."""

from onert_py.ops import (
    activations,
    binary,
    control,
    conversion,
    convolution,
    gather,
    joining,
    logic,
    matmul,
    movement,
    padding,
    pooling,
    random,
    recurrent_lstm,
    recurrent_simple,
    reduction,
    resize,
    shapes,
    slicing,
    softmax,
    transposed,
    unary,
)
from onert_py.ops.base import REGISTRY, Op
