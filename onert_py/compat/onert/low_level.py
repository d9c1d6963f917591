"""onert's C API for inference, as methods without the prefix `nnfw_`. A failure raises."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from onert_py.compat.errors import ArgumentError
from onert_py.compat.onert import buffers
from onert_py.compat.onert.enums import NNFW_TYPE, member
from onert_py.compat.onert.errors import (
    OnertDeprecatedApiError,
    OnertUnexpectedNullError,
)
from onert_py.compat.onert.settings import Setup
from onert_py.compat.onert.states import FINISHED, INITIALIZED, LOADED, OPEN, PREPARED, READY, RUNNING, allowed
from onert_py.errors import InputError, OnertError, UnsupportedError
from onert_py.execution.inputs import TensorInfo
from onert_py.formats import Source
from onert_py.session import EntryPoint, Session

_VERSION = 0x01_001F_00  # 1.31.0, the version of onert whose interface this is
_TYPES = list(map(np.dtype, ("float32", "int32", "uint8", "bool", "uint8", "int64", "int8", "int16")))  # by NNFW_TYPE
_RETIRED = ("apply_tensorinfo", "prepare_pipeline", "push_pipeline_input", "pop_pipeline_output")
_ABSENT = ("train", "quantize", "set_quantiz", "codegen", "set_codegen", "run_with_auto_", "set_odc_", "odc_")


class nnfw_session(Setup):
    """For one thread at a time. Without a path, a model is still to be loaded."""

    _entry: EntryPoint

    def __init__(self, path: Source | None = None, backends: str | None = None) -> None:
        super().__init__()
        if path is not None:
            self.load_model_from_file(path)
            if backends is not None:
                self.set_available_backends(backends)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        def refuse(*arguments: object, **named: object) -> NoReturn:
            if name in _RETIRED:
                raise OnertDeprecatedApiError(f"onert has retired {name}()")
            raise UnsupportedError(f"{name}() is not available: onert-py does not train, quantize or compile for NPUs")

        if name.startswith((*_RETIRED, *_ABSENT)):
            return refuse
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def close_session(self) -> None:
        if self.state in (*READY, RUNNING):
            self._session.close()
        for name in ("_loaded", "_call"):
            vars(self).pop(name, None)
        self._select([], [])
        self.state = "CLOSED"

    def query_info_u32(self, id: int = 0) -> int:
        if id:
            raise ArgumentError(f"unknown info id {id!r}; 0 is the version")
        return _VERSION

    def get_last_error_message(self) -> str:
        return self._last_error

    def _compile(self) -> None:
        shapes = [self._shapes.get(k, info.shape) for k, info in enumerate(self._input_infos)]
        edges, previous = self._edges(), vars(self).get("_session")
        self._session = self._entry = Session(
            self._loaded,
            variables=dict(self._variables),
            custom_ops=self._custom_ops,
            signature=self._signature,
            float_io=edges.float_io,
            nchw=edges.nchw,
            input_shapes=shapes if self._shapes else None,
            check_shapes=False,
        )
        if previous:
            previous.close()
        self._output_infos, self._views, self._results, self.state = self._entry.outputs, None, [], PREPARED

    @allowed(LOADED)
    def prepare(self) -> None:
        self._compile()

    @allowed(*READY)
    def set_signature_run(self, signature: str) -> None:
        """Buffers and shapes are set anew after it."""
        is_own = signature == self._session._arguments["signature"]
        self._entry, self._signature = self._session if is_own else self._session.signature(signature), signature
        self._select(self._entry.inputs, self._entry.outputs)
        self.state = PREPARED

    @allowed(*READY)
    def set_input(self, index: int, *buffer: Any) -> None:
        """(index, array), or as in C (index, type, buffer, length). Each run reads the buffer anew."""
        info = self._input(index)
        if (array := _buffer(info, *buffer)) is None:
            raise OnertUnexpectedNullError(f"input {info} was given None")
        self._input_buffers[index], self._views = array, None

    @allowed(*READY)
    def set_output(self, index: int, *buffer: Any) -> None:
        """As `set_input`. Each run fills the start of the buffer."""
        info = self._output(index)
        array = _buffer(info, *buffer)
        if array is None:
            self._output_buffers.pop(index, None)
        elif isinstance(array, np.ndarray) and array.dtype == info.dtype and array.flags.carray:
            self._output_buffers[index] = array
        else:
            raise ArgumentError(f"the buffer of output {info} must be a writable, contiguous array of its type")

    def _bound_inputs(self) -> list[np.ndarray]:
        arrays = []
        for index, info in enumerate(self._input_infos):
            if (buffer := self._input_buffers.get(index)) is None:
                raise InputError(f"input {info} has not been set")
            arrays.append(buffers.input_view(buffer, info, self._shapes.get(index)))
        sources = map(self._input_buffers.get, range(len(arrays)))
        self._choose_call(arrays)
        if all(isinstance(x, np.ndarray) and np.may_share_memory(x, y) for x, y in zip(sources, arrays)):
            self._views = arrays
        return arrays

    def _choose_call(self, arrays: list[np.ndarray]) -> None:
        """`_call` then runs, with no checks, any arrays that have the shapes and types in `_layouts`."""
        entry = self._entry
        is_declared = [array.shape for array in arrays] == [info.shape for info in entry.inputs]
        self._call = entry._run_declared if is_declared else entry._run_any_shape
        self._layouts = [(None if array.dtype.hasobject else array.shape, array.dtype) for array in arrays]

    def _finish(self, results: list[np.ndarray]) -> None:
        self._results, self.state = results, FINISHED
        for result in results:
            result.setflags(write=False)
        for index, buffer in self._output_buffers.items():
            buffers.fill(buffer, results[index], index)

    @allowed(*READY)
    def run(self) -> None:
        arrays = self._views or self._bound_inputs()
        self._finish(self._call(arrays))

    @allowed(*READY)
    def run_async(self) -> None:
        self._pending = self._entry.run_async(self._views or self._bound_inputs())
        self.state = RUNNING

    @allowed(INITIALIZED, *OPEN)
    def wait(self) -> None:
        if self.state != RUNNING:
            raise OnertError("wait() must follow run_async()")
        self._pending.exception()
        self.state = PREPARED
        self._finish(self._pending.result())

    await_ = wait

    @allowed(FINISHED)
    def get_output(self, index: int) -> np.ndarray:
        """Read-only. A later run does not change it."""
        self._output(index)
        return self._results[index]


def _buffer(info: TensorInfo, first: Any, buffer: Any = ..., length: int | None = None) -> Any:
    if buffer is ...:
        return buffers.as_buffer(first, info.dtype)
    if _TYPES[member(NNFW_TYPE, first)] != info.dtype:
        raise ArgumentError(f"{info} does not have the type {first!r}: see set_input_type and set_output_type")
    return buffer if buffer is None else buffers.as_buffer(memoryview(buffer).cast("B")[:length], info.dtype)
