"""The buffers of a subgraph that the caller runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onert_py.compat.errors import ArgumentError
from onert_py.compat.litert.tables import Tensors
from onert_py.errors import OnertError
from onert_py.execution.state import State
from onert_py.ir.graph import Signature
from onert_py.ir.operand import RESOURCE, STRING, Shape, as_strings
from onert_py.passes.state import blank
from onert_py.session import EntryPoint

_ARRAY, _NO_BUFFER = np.ndarray, (None, None, None)


def _not_ready(inputs: object) -> list[np.ndarray]:
    raise OnertError("invoke() was called on a model that is not ready: call allocate_tensors() first")


class Subgraph:
    def __init__(self, tensors: Tensors, named_outputs: Sequence[int], preserves_all: bool) -> None:
        self.tensors, operands = tensors, tensors.operands
        computed = [k for _, outputs in tensors.operators for k in outputs if operands[k].dtype != RESOURCE]
        wanted = [*tensors.outputs, *named_outputs, *(computed if preserves_all else ())]
        self._output_indices = list(dict.fromkeys(k for k in wanted if k in operands and k not in tensors.inputs))
        self._output_positions = {index: position for position, index in enumerate(self._output_indices)}
        self.shapes = {index: operands[index].shape for index in tensors.inputs}  # of the inputs
        self.inputs: dict[int, np.ndarray] = {}
        self._plain: dict[int, Any] = {}  # the inputs that hold no strings, each with its shape and type
        self._outputs: list[np.ndarray] = []
        self._arrays: list[np.ndarray] = []
        self._run: Callable[[list[np.ndarray]], list[np.ndarray]] = _not_ready
        self._state: State | None = None
        # The name goes into the key of the compiled code, so it must tell all that differs from the file.
        self.name = f"LiteRT {tensors.graph.name!r} {self._output_indices}"

    @property
    def is_allocated(self) -> bool:
        return self._run is not _not_ready

    def signature(self) -> Signature:
        operands = self.tensors.operands
        inputs, outputs = ({str(k): operands[k] for k in side} for side in (self.shapes, self._output_indices))
        return Signature(self.tensors.graph, inputs, outputs)

    def resize(self, index: int, shape: Shape, strict: bool) -> None:
        if index not in self.shapes:
            raise ArgumentError(f"tensor {index} is not an input")
        if min(shape, default=0) < 0:
            raise OnertError(f"tensor {index} cannot have shape {list(shape)}")
        if strict:
            allowed = self.tensors.operands[index].shape_signature or self.shapes[index]
            if len(shape) != len(allowed) or any(size not in (-1, new) for size, new in zip(allowed, shape)):
                raise OnertError(f"a strict resize changes only sizes of -1, not {list(allowed)} to {list(shape)}")
        if shape != self.shapes[index]:
            self.shapes[index], self._run = shape, _not_ready
            self.inputs.pop(index, None)
            self._plain.pop(index, None)

    def allocate(self, entry: EntryPoint, state: State) -> None:
        operands, shapes = self.tensors.operands, list(self.shapes.values())
        output_shapes = entry._plan_for(shapes).output_shapes
        for index, shape in self.shapes.items():
            if index not in self.inputs:
                self.inputs[index] = _zeros(shape, operands[index].dtype)
        self._arrays = [self.inputs[index] for index in self.shapes]
        self._plain = {k: (x, x.shape, x.dtype) for k, x in self.inputs.items() if x.dtype != STRING}
        self._outputs = [_zeros(shape, operands[k].dtype) for k, shape in zip(self._output_indices, output_shapes)]
        is_declared = shapes == [info.shape for info in entry.inputs]
        self._run, self._state = entry._run_declared if is_declared else entry._run_any_shape, state
        for operand in operands.values():  # LiteRT clears recurrent state whenever it allocates anew
            if operand in state.writers:
                state.write(operand, blank(operand))

    def invoke(self) -> None:
        self._outputs = self._run(self._arrays)

    def shape(self, index: int) -> Shape | None:
        if self._outputs and index in self._output_positions:
            return self._outputs[self._output_positions[index]].shape
        return self.shapes.get(index)

    def array(self, index: int) -> np.ndarray:
        """Not a copy."""
        if self._outputs and index in self._output_positions:
            return self._outputs[self._output_positions[index]]
        if index in self.inputs:
            return self.inputs[index]
        if (constant := self.tensors.constant(index)) is not None:
            return np.broadcast_to(constant, constant.shape)  # read-only
        if self._state is None or index in self.shapes:
            raise ArgumentError(f"tensor {index} is unallocated: call allocate_tensors() first")
        if (operand := self.tensors.operands.get(index)) in self._state.writers:
            return np.broadcast_to(value := self._state.read(operand), value.shape)  # read-only
        raise ArgumentError(f"tensor {index} is not kept: pass experimental_preserve_all_tensors=True")

    def set(self, index: int, value: Any) -> None:
        target, shape, dtype = self._plain.get(index, _NO_BUFFER)
        if type(value) is _ARRAY and value.shape == shape and value.dtype == dtype:
            target[...] = value
        else:
            self._set_checked(index, value)

    def _set_checked(self, index: int, value: Any) -> None:
        target = self.inputs.get(index)
        current, array = self.array(index), np.asarray(value)
        if current.dtype == STRING and array.dtype.kind in "SUO":
            array = as_strings(array)
        if array.dtype.newbyteorder("=") != current.dtype:
            raise ArgumentError(f"cannot set tensor {index}: got type {array.dtype}, but expected {current.dtype}")
        if array.shape != current.shape:
            shapes = f"got {list(array.shape)}, but expected {list(current.shape)}"
            raise ArgumentError(f"cannot set tensor {index}: dimension mismatch: {shapes}")
        if target is not None:
            target[...] = array
        elif self._state and (operand := self.tensors.operands.get(index)) in self._state.writers:
            self._state.write(operand, np.array(array, current.dtype, order="C"))
        else:
            raise ArgumentError(f"cannot set tensor {index}: it is neither an input nor a variable")


def _zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.full(shape, b"", dtype) if dtype == STRING else np.zeros(shape, dtype)
