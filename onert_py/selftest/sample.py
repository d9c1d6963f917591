"""What a case is written with: descriptions of operands, which become tensors of the case's number type."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.builder import ModelBuilder
from onert_py.ir.graph import Model, Operation
from onert_py.ir.operand import Operand, Quantization, Shape
from onert_py.ops.scaling import dequantize, limits
from onert_py.passes.folding import evaluate

QUANTIZED_KINDS = ("int8", "uint8", "int16")
# The others are NumPy's names. These are float32 with weights stored as float16, as int8, in 4 bits, and in blocks.
_FLOAT_KINDS = ("half", "hybrid", "int4", "blockwise")
# Operators whose quantized result is not on its input's scale.
_RESCALING = """ABS ADD BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D DIV ELU EXP FULLY_CONNECTED GELU HARD_SWISH LEAKY_RELU
    LOG MEAN MUL PRELU REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RSQRT SQRT SQUARED_DIFFERENCE SUB SUM
    TRANSPOSE_CONV"""
# Real ranges that LiteRT prescribes.
_FIXED_RANGES = {"SOFTMAX": (0, 1), "LOGISTIC": (0, 1), "TANH": (-1, 1), "L2_NORMALIZATION": (-1, 1)}


@dataclass(frozen=True)
class Data:
    """Random values between `low` and `high`, given at run time unless `constant`."""

    shape: Shape
    low: float = -3
    high: float = 4
    kind: str | None = None  # in place of the case's
    constant: bool = False
    like: int | None = None  # the input whose quantization it shares
    values: Any = None  # in place of random ones


@dataclass(frozen=True)
class Weights:
    shape: Shape
    axis: int | None = 0  # of the output channels; None for one scale
    block: int = 32


BIAS = object()  # for the weights before it


def data(*shape: int, **fields: Any) -> Data:
    return Data(shape, **fields)


def fixed(*shape: int, **fields: Any) -> Data:
    return Data(shape, constant=True, **fields)


def given(values: Any, kind: str | None = None) -> Data:
    """These very values, at run time."""
    return Data(np.shape(values), kind=kind, values=values)


def positions(*shape: int, below: int, kind: str = "int32") -> Data:
    return Data(shape, 0, below, kind)


def wide(values: Any) -> Data:
    """A constant of type int64."""
    return Data(np.shape(values), kind="int64", constant=True, values=values)


def weights(*shape: int, axis: int | None = 0, block: int = 32) -> Weights:
    return Weights(shape, axis, block)


def _grid(kind: str, low: float, high: float) -> dict[str, Any]:
    """A scale and zero point that span this range and zero."""
    low, high = min(low, 0), max(high, 0, low + 1e-6)
    if kind == "int16":
        return {"scale": max(high, -low) / 32768, "zero_point": 0}
    scale = (high - low) / 256
    return {"scale": scale, "zero_point": min(round(-low / scale), 255) + limits(np.dtype(kind))[0]}


class Sample:
    """A model being built from random data, with the arrays to feed it."""

    def __init__(self, kind: str, seed: int) -> None:
        self.kind, self.random, self.builder = kind, np.random.default_rng(seed), ModelBuilder()
        self.inputs: list[np.ndarray] = []
        self._sources: dict[Operand, np.ndarray | Operation] = {}

    def tensor(self, spec: Data, like: Operand | None = None) -> Operand:
        kind = spec.kind or ("float32" if self.kind in _FLOAT_KINDS else self.kind)
        values = self.random.uniform(spec.low, spec.high, spec.shape) if spec.values is None else np.array(spec.values)
        grid: dict[str, Any] = {}
        if kind in QUANTIZED_KINDS:
            grid = _grid(kind, *(np.array([spec.low, spec.high]) * self.random.uniform(0.9, 1.1, 2)))
            grid = {"scale": like.scale, "zero_point": like.zero_point} if like else grid
            values = np.clip(np.rint(values / grid["scale"]) + grid["zero_point"], *limits(np.dtype(kind)))
        elif spec.values is None and kind.startswith("complex"):
            values = values + 1j * self.random.uniform(spec.low, spec.high, spec.shape)
        elif spec.values is None and not kind.startswith("float"):
            values = values > 0.5 if kind == "bool" else np.floor(values)
        array = np.asarray(values).astype(object if kind == "string" else kind)
        if spec.constant:
            return self.builder.constant(array, **grid)
        operand = self.builder.input(f"input{len(self.inputs)}", spec.shape, array.dtype, **grid)
        self.inputs.append(array)
        self._sources[operand] = array
        return operand

    def _weights(self, spec: Weights) -> Operand:
        axis = spec.axis or 0
        reach = math.sqrt(3 * spec.shape[axis] / math.prod(spec.shape))  # keeps the size of the activations
        if self.kind in ("float32", "half"):
            values = self.random.uniform(-reach, reach, spec.shape).astype("f2" if self.kind == "half" else "f4")
            return self.op("DEQUANTIZE", values) if self.kind == "half" else self.builder.constant(values)
        if self.kind == "uint8":
            return self.tensor(Data(spec.shape, -reach, reach, constant=True))
        if self.kind == "blockwise":
            levels = self.random.integers(-8, 8, (*spec.shape[:-1], spec.shape[-1] // spec.block, spec.block), np.int8)
            steps = self.random.uniform(-reach / 6, reach / 6, (*levels.shape[:-1], 1)).astype(np.float32)
            quantization = Quantization(steps.ravel(), np.zeros(steps.size, np.int64), block=spec.block)
            return Operand("weights", levels.dtype, spec.shape, quantization, levels.reshape(spec.shape))
        top = 7 if self.kind == "int4" else 127
        scales = reach / top * self.random.uniform(0.5, 1.5, 1 if spec.axis is None else spec.shape[axis])
        return self.builder.constant(self.random.integers(-top, top + 1, spec.shape, np.int8), scales, axis=axis)

    def _bias(self, x: Operand, kernel: Operand, spec: Weights) -> Operand:
        values = self.random.uniform(-1, 1, spec.shape[spec.axis or 0])
        if not (x.quantization and kernel.quantization):
            return self.builder.constant(values.astype(np.float32))
        scales = kernel.quantization.scales * np.float32(x.scale)
        return self.builder.constant((values / scales).astype("int64" if self.kind == "int16" else "int32"), scales)

    def _operands(self, specs: Sequence[Any]) -> list[Any]:
        operands: list[Any] = []
        for spec in specs:
            if isinstance(spec, Data):
                spec = self.tensor(spec, None if spec.like is None else operands[spec.like])
            elif isinstance(spec, Weights):
                spec = self._weights(spec)
            elif spec is BIAS:
                x = next(operand for operand in operands if operand.data is None)
                spec = self._bias(x, operands[1], specs[1])
            operands.append(spec if spec is None or isinstance(spec, Operand) else self.builder.constant(spec))
        return operands

    def _value(self, operand: Operand) -> np.ndarray:
        source = operand.data if operand.data is not None else self._sources[operand]
        if isinstance(source, Operation):
            arrays = [self._value(x) if x else None for x in source.inputs]
            self._sources.update(zip(source.outputs, evaluate(source, arrays)))
            return self._value(operand)
        return source

    def _real_range(self, operator: str, operands: list[Any], options: dict[str, Any]) -> tuple[float, float]:
        """A little less than the same operation gives in float, so that some results saturate."""
        twin = Sample("float32", 0)
        reals = [x and (dequantize(x, self._value(x)) if x.quantization else self._value(x)) for x in operands]
        results = np.nan_to_num(twin._value(twin.op(operator, *reals, **options)), posinf=0, neginf=0)
        return 0.95 * float(results.min()) - 0.1, 0.95 * float(results.max()) + 0.1

    def output(self, kind: str, low: float = -3, high: float = 4) -> Operand:
        return self.builder.operand(kind, **(_grid(kind, low, high) if kind in QUANTIZED_KINDS else {}))

    def op(self, operator: str, *specs: Any, to: Any = None, **options: Any) -> Any:
        """Adds an operation. `to` is its output, that output's number type, or a list of types."""
        operands = self._operands(specs)
        quantized = any(x and x.quantization and x.data is None for x in operands)
        if quantized and operator in _FIXED_RANGES:
            to = self.output(to or self.kind, *_FIXED_RANGES[operator])
            if operator == "SOFTMAX" and to.dtype.name != self.kind:
                to = self.builder.operand("int16", 2**-16, -32768)
        elif quantized and operator == "LOG_SOFTMAX":
            to = self.output(self.kind, -16, 0)
        elif quantized and to is None and operator in _RESCALING.split():
            to = self.output(self.kind, *self._real_range(operator, operands, options))
        elif isinstance(to, str | list):
            to = [self.output(self.kind if kind == "same" else kind) for kind in ([to] if isinstance(to, str) else to)]
        result = self.builder.add(operator, operands, to, **options)
        operation = self.builder.build([]).graphs[0].operations[-1]
        self._sources.update(dict.fromkeys(operation.outputs, operation))
        return result


@dataclass(frozen=True)
class Case:
    group: str  # the operator, or what a chain of them shows
    kind: str
    detail: str
    make: Callable[[Sample], Any]  # returns the outputs
    core: bool = True  # whether it is in the short run, which has to be quick even where kernels compile slowly
    lowered: bool = True  # False declares that only `cpu` runs it

    def runs_on(self, backend: str) -> bool:
        return self.lowered or backend == "cpu"

    def __str__(self) -> str:
        return "-".join(part for part in (self.group, self.kind, self.detail) if part)

    def build(self, seed: int = 0) -> tuple[Model, list[np.ndarray]]:
        sample = Sample(self.kind, zlib.crc32(str(self).encode(), seed))
        return sample.builder.build(self.make(sample)), sample.inputs


def in_kinds(group: str, kinds: str, detail: str, make: Callable[[Sample], Any]) -> Iterator[Case]:
    """`kinds` lists the core number types, then after a bar the rest. One that ends in "!" runs only on `cpu`."""
    core, _, rest = kinds.partition("|")
    for kind in (*core.split(), *rest.split()):
        yield Case(group, kind.rstrip("!"), detail, make, kind in core.split(), not kind.endswith("!"))


def _describe(spec: Any) -> str:
    if isinstance(spec, Weights):
        return "x".join(map(str, spec.shape))
    if isinstance(spec, Data):
        span = "" if (spec.low, spec.high) == (Data.low, Data.high) else f"({spec.low:g}..{spec.high:g})"
        return ("x".join(map(str, spec.shape)) or "scalar") + "c" * spec.constant + span
    if isinstance(spec, str | bytes):
        return str(spec)
    return "bias" if spec is BIAS else "_".join(map(str, np.ravel(spec)[:8]))


def each(operator: str, kinds: str, *specs: Any, **options: Any) -> Iterator[Case]:
    """One operation, in each of several number types."""
    settings = (f"{name.removeprefix('fused_')}={_describe(value)}" for name, value in options.items())
    detail = ",".join([*map(_describe, specs), *settings])
    return in_kinds(operator, kinds, detail, lambda sample: sample.op(operator, *specs, **options))
