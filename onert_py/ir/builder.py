"""Makes a model in code: operands first, then the operations between them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onert_py.errors import ModelError, OnertError
from onert_py.ir.graph import Graph, Model, Operation
from onert_py.ir.inference import blame, infer, padded_inputs
from onert_py.ir.operand import STRING, Operand, Quantization, as_strings
from onert_py.ops import REGISTRY, Op
from onert_py.ops.checks import DataDependentShape
from onert_py.ops.external import External

# Python's numbers and text take the types that models use.
_PLAIN_TYPES = {"i": np.int32, "f": np.float32, "c": np.complex64}


def _dtype(name: DTypeLike) -> np.dtype:
    try:
        dtype = np.dtype(name)
    except TypeError as error:
        raise ModelError(str(error)) from None
    return STRING if dtype.kind in "SU" else dtype


def _quantization(scale: ArrayLike | None, zero_point: ArrayLike, axis: int = 0) -> Quantization | None:
    if scale is None:
        return None
    scales, zero_points = np.array(scale, np.float32).ravel(), np.array(zero_point, np.int64).ravel()
    if zero_points.size not in (1, scales.size):
        raise ModelError(f"there are {scales.size} scales, but {zero_points.size} zero points")
    return Quantization(scales, np.broadcast_to(zero_points, scales.shape).copy(), axis)


class ModelBuilder:
    def __init__(self) -> None:
        self._inputs: list[Operand] = []
        self._operations: list[Operation] = []
        self._unsized: set[Operand] = set()  # their shapes depend on data
        self._names = (f"tensor{number}" for number in itertools.count())

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        scale: float | None = None,
        zero_point: int = 0,
    ) -> Operand:
        """An input of the model. A size of -1 stands for any size."""
        operand = self.operand(dtype, scale, zero_point, name)
        operand.shape = tuple(1 if extent < 0 else int(extent) for extent in shape)
        if min(shape, default=0) < 0:
            operand.shape_signature = tuple(map(int, shape))
        self._inputs.append(operand)
        return operand

    def constant(
        self, array: ArrayLike, scale: ArrayLike | None = None, zero_point: ArrayLike = 0, axis: int = 0
    ) -> Operand:
        """A copy of the array. With several scales, each serves one slice along `axis`."""
        data = np.array(array, order="C")
        if data.dtype.kind in "SUO":
            data = as_strings(data)
        elif not isinstance(array, np.ndarray | np.generic):
            data = np.array(array, _PLAIN_TYPES.get(data.dtype.kind) if data.size else np.int32)
        return Operand(next(self._names), data.dtype, data.shape, _quantization(scale, zero_point, axis), data)

    def operand(
        self, dtype: DTypeLike, scale: float | None = None, zero_point: int = 0, name: str | None = None
    ) -> Operand:
        """A tensor to give as an operation's output, which then sets its shape."""
        return Operand(next(self._names) if name is None else name, _dtype(dtype), (), _quantization(scale, zero_point))

    def variable(
        self, shape: Sequence[int], dtype: DTypeLike = "float32", scale: float | None = None, zero_point: int = 0
    ) -> Operand:
        """The state of a recurrent operator. It starts as real zeros."""
        return Operand(
            next(self._names), _dtype(dtype), tuple(shape), _quantization(scale, zero_point), is_variable=True
        )

    def add(
        self, operator: str, inputs: Sequence[Any], outputs: Operand | Sequence[Operand] | None = None, **options: Any
    ) -> Any:
        """Adds an operation, named as in the schema. Returns its output, or a list if the operator can have several."""
        try:
            op = self._op(operator, options)
            operation = Operation(op, padded_inputs(op, self._operands(inputs)), [], len(self._operations))
            several = self._make_outputs(operation, [outputs] if isinstance(outputs, Operand) else outputs)
        except OnertError as error:
            raise blame(operator, error) from None
        self._operations.append(operation)
        return list(operation.outputs) if several else operation.output

    def add_custom(self, code: str, inputs: Sequence[Any], outputs: Sequence[Operand], user_data: bytes = b"") -> None:
        """Adds an operation whose kernel is given to the session. The outputs keep the shapes that they have."""
        op = External(code, bytes(user_data))
        self._operations.append(Operation(op, self._operands(inputs), list(outputs), len(self._operations)))

    def build(self, outputs: Operand | Sequence[Operand]) -> Model:
        outputs = [outputs] if isinstance(outputs, Operand) else outputs
        return Model([Graph(list(self._inputs), list(outputs), list(self._operations))])

    def _op(self, operator: str, options: dict[str, Any]) -> Op:
        if operator not in REGISTRY:
            raise ModelError("there is no such operator")
        for name, value in options.items():
            if isinstance(value, list):
                options[name] = tuple(item.graphs[0] if isinstance(item, Model) else item for item in value)
            elif isinstance(value, Model):
                options[name] = value.graphs[0]
        try:
            return REGISTRY[operator](**options)
        except TypeError as error:
            raise ModelError(str(error)) from None

    def _operands(self, inputs: Sequence[Any]) -> list[Operand | None]:
        return [x if x is None or isinstance(x, Operand) else self.constant(x) for x in inputs]

    def _make_outputs(self, operation: Operation, given: Sequence[Operand] | None) -> bool:
        """Returns whether the operator is one with a list of outputs."""
        op, inputs = operation.op, operation.inputs
        try:
            shapes = op.infer(*inputs) if self._unsized.isdisjoint(inputs) else None
        except DataDependentShape:
            shapes = None
        if given is None:
            given = [self._result(op, inputs, k) for k in range(len(shapes) if isinstance(shapes, list) else 1)]
        operation.outputs = list(given)
        if shapes is None:
            self._unsized.update(given)
            return len(given) != 1
        infer(operation)
        return isinstance(shapes, list)

    def _result(self, op: Op, inputs: Sequence[Operand | None], position: int) -> Operand:
        present = [operand for operand in inputs if operand is not None]
        dtype = op.result_dtype(*inputs)
        if isinstance(dtype, list):  # what an operator with several types leaves open holds positions
            dtype = np.dtype(np.int32) if dtype[position] is None else dtype[position]
        if dtype is None:
            dtype = next((operand.dtype for operand in present if operand.data is None), present[0].dtype)
        result = self.operand(dtype)
        alike = [x for x in present if x.dtype == dtype and x.quantization and not x.quantization.per_channel]
        if alike:
            result.quantization = min(alike, key=lambda operand: operand.data is not None).quantization
        return result
