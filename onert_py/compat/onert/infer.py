"""`onert.infer`"""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from onert_py.compat.errors import ArgumentError
from onert_py.compat.onert import buffers
from onert_py.compat.onert.info import tensorinfo
from onert_py.compat.onert.low_level import nnfw_session
from onert_py.compat.onert.states import LOADED, READY, allowed
from onert_py.formats import Source

__all__ = ["nnfw_session", "session"]
_ARRAY = np.ndarray


class session(nnfw_session):
    """Loads a model or a package. With no `backends`, the runtime chooses."""

    def __init__(self, path: Source | None = None, backends: str | None = None) -> None:
        super().__init__(path, backends)
        self.inputs: list[np.ndarray] = []
        self.outputs: list[np.ndarray] = []

    @property
    def session(self) -> Self:
        """In onert, the object with the low-level calls."""
        return self

    @allowed(LOADED, *READY)
    def infer(self, inputs_array: Sequence[Any], *, measure: bool = False) -> Any:
        """The outputs; with `measure`, also the milliseconds that each phase took. The first call prepares."""
        start, is_first = time.perf_counter(), self.state == LOADED
        arrays = list(inputs_array)
        if self._is_like_last(arrays):
            self._input_buffers = dict(enumerate(arrays))
        else:
            arrays = self._bind(arrays)
        bound = time.perf_counter()
        if is_first:
            self.prepare()
        if self._views is None:
            self._choose_call(arrays)
        prepared = time.perf_counter()
        self.inputs, self._views = arrays.copy(), arrays
        results = self._call(arrays)
        ran = time.perf_counter()
        self._finish(results)
        self.outputs = outputs = results.copy()
        if not measure:
            return outputs
        seconds = {"input": bound - start, "run": ran - prepared, "output": time.perf_counter() - ran}
        seconds = {"prepare": prepared - bound, **seconds} if is_first else seconds
        return outputs, {f"{phase}_time_ms": value * 1000 for phase, value in seconds.items()}

    def _is_like_last(self, arrays: list[Any]) -> bool:
        if self._views is None or len(arrays) != len(self._layouts):
            return False
        for x, (shape, dtype) in zip(arrays, self._layouts):
            if type(x) is not _ARRAY or x.dtype != dtype or x.shape != shape or not x.flags.c_contiguous:
                return False
        return True

    def _bind(self, values: list[Any]) -> list[np.ndarray]:
        if len(values) != len(self._input_infos):
            raise ArgumentError(f"Expected {len(self._input_infos)} input(s), but received {len(values)}.")
        arrays = list(map(buffers.cast, values, self._input_infos))
        for index, array in enumerate(arrays if self.state == LOADED else ()):
            self._warn_of_shape(index, array.shape)
        self._input_buffers, self._views = dict(enumerate(arrays)), None
        self._shapes = {index: array.shape for index, array in enumerate(arrays)}
        return arrays

    def _warn_of_shape(self, index: int, shape: tuple[int, ...]) -> None:
        dims = self.input_tensorinfo(index).dims
        if len(dims) != len(shape) or any(size not in (-1, given) for size, given in zip(dims, shape)):
            message = f"input {index} has the shape {shape}, which differs from the model's {tuple(dims)}"
            warnings.warn(message, UserWarning, stacklevel=5)

    def get_inputs_tensorinfo(self) -> list[tensorinfo]:
        return list(map(self.input_tensorinfo, range(self.input_size())))

    def get_outputs_tensorinfo(self) -> list[tensorinfo]:
        return list(map(self.output_tensorinfo, range(self.output_size())))

    def update_inputs_tensorinfo(self, new_infos: Sequence[tensorinfo]) -> None:
        if len(new_infos) != self.input_size():
            raise ArgumentError(f"Expected {self.input_size()} input tensorinfo(s), but got {len(new_infos)}.")
        for index, info in enumerate(new_infos):
            self.set_input_tensorinfo(index, info)

    @allowed(LOADED, *READY)
    def set_inputs(self, size: int, inputs_array: Sequence[Any] = ()) -> None:
        """Binds copies of the first `size` inputs. A flat array of the right size is given the input's shape."""
        arrays = []
        for index, info in enumerate(map(self._input, range(size))):
            shape = self._shapes.get(index, info.shape)
            if index < len(inputs_array):
                array = buffers.cast(inputs_array[index], info).copy()
            else:
                print(f"Input {index} was not given, and is filled with 0.")
                array = np.zeros(shape, info.dtype)
            arrays.append(array.reshape(shape) if array.shape == (np.prod(shape),) else array)
        self._shapes.update(enumerate(array.shape for array in arrays))
        if self.state == LOADED:
            self.prepare()
        for index, array in enumerate(arrays):
            self.set_input(index, array)
        self.inputs = arrays

    def set_outputs(self, size: int) -> None:
        """Of the older interface. The runtime allocates outputs itself, so this only checks their number."""
        if size > self.output_size():
            raise ArgumentError(f"the model has {self.output_size()} outputs, not {size}")

    def inference(self) -> list[np.ndarray]:
        """Of the older interface: runs on the bound inputs, and gives flat outputs."""
        self.run()
        self.outputs = [result.flatten() for result in self._results]
        return self.outputs
