"""The calls of onert's C API that load a model, describe it and decide how it is prepared."""

from __future__ import annotations

import logging
import os
from types import SimpleNamespace
from typing import Any

import numpy as np

from onert_py.backend.discovery import backend_id
from onert_py.compat.errors import ArgumentError
from onert_py.compat.onert.enums import NNFW_LAYOUT, NNFW_RUN_CONFIG, NNFW_TYPE, member, prepare_config
from onert_py.compat.onert.errors import (
    OnertInvalidStateError,
    OnertUnexpectedNullError,
)
from onert_py.compat.onert.info import described, tensorinfo
from onert_py.compat.onert.states import FINISHED, INITIALIZED, LOADED, OPEN, READY, allowed
from onert_py.errors import ConfigError, UnsupportedError
from onert_py.execution.inputs import TensorInfo, declared_ends
from onert_py.formats import Loaded, Source, read_source
from onert_py.ir.operand import Shape
from onert_py.ops.external import CustomOp
from onert_py.passes.edges import Edges, entry_graph
from onert_py.scheduling.settings import read_settings
from onert_py.session import Session

_CONFIG_KEYS = (
    *("GRAPH_DOT_DUMP", "EXECUTOR", "USE_SCHEDULER", "PROFILING_MODE", "ENABLE_LOG", "NUM_THREADS"),
    *("TRACE_FILEPATH", "OP_BACKEND_ALLOPS"),
)
_log = logging.getLogger("onert_py")


def _backend_names(text: str) -> list[str]:
    """onert skips names that it cannot load. Its `cpu` is the fast way on a CPU, which here is `jit`."""
    known = []
    for name in filter(str.strip, text.split(";")):
        try:
            known += ["jit", "cpu"] if backend_id(name, "backends") == "cpu" else [name]
        except ConfigError as error:
            _log.warning("skipping %s", error)
    return known or text.split(";")


class Setup:
    """`_compile` prepares the model for what has been set here."""

    _session: Session

    def __init__(self) -> None:
        self.state, self._last_error = INITIALIZED, ""
        self._variables: dict[str, str] = {}  # settings, under the names of their environment variables
        self._custom_ops: dict[str, Any] = {}
        self._signature: str | None = None
        self._float_io: set[int] = set()  # positions among the inputs followed by the outputs
        self._nchw: set[int] = set()
        self._select([], [])

    def _select(self, inputs: list[TensorInfo], outputs: list[TensorInfo]) -> None:
        """Starts over with these inputs and outputs."""
        self._input_infos, self._output_infos = inputs, outputs
        self._shapes: dict[int, Shape] = {}  # of the inputs, where the caller set them
        self._input_buffers: dict[int, Any] = {}
        self._output_buffers: dict[int, np.ndarray] = {}
        self._views: list[np.ndarray] | None = None  # of the input buffers, while those need no conversion
        self._results: list[np.ndarray] = []

    def _describe(self) -> None:
        self._input_infos, self._output_infos = declared_ends(self._loaded.model, self._signature, self._edges())

    def _edges(self) -> Edges:
        return Edges(sorted(self._float_io), sorted(self._nchw))

    # Loading

    @allowed(INITIALIZED)
    def set_workspace(self, dir: str | os.PathLike[str]) -> None:
        self._variables["WORKSPACE_DIR"] = os.fspath(dir)

    @allowed(INITIALIZED)
    def load_model_from_file(self, path: Source) -> None:
        self._loaded: Loaded = read_source(path)
        self._describe()
        self.state = LOADED

    @allowed(INITIALIZED)
    def load_circle_from_buffer(self, buffer: bytes, size: int | None = None) -> None:
        self.load_model_from_file(memoryview(buffer)[:size])

    # Inputs and outputs

    def _input(self, index: int) -> TensorInfo:
        return _at(self._input_infos, index, "input")

    def _output(self, index: int) -> TensorInfo:
        return _at(self._output_infos, index, "output")

    @allowed(*OPEN)
    def input_size(self) -> int:
        return len(self._input_infos)

    @allowed(*OPEN)
    def output_size(self) -> int:
        return len(self._output_infos)

    @allowed(*OPEN)
    def input_tensorindex(self, name: str) -> int:
        return _named(self._input_infos, name, "input")

    @allowed(*OPEN)
    def output_tensorindex(self, name: str) -> int:
        return _named(self._output_infos, name, "output")

    @allowed(*OPEN)
    def input_tensorinfo(self, index: int) -> tensorinfo:
        info = self._input(index)
        return described(info.dtype, self._shapes.get(index, info.shape_signature))

    @allowed(*OPEN)
    def output_tensorinfo(self, index: int) -> tensorinfo:
        info = self._output(index)
        if self._results:
            return described(info.dtype, self._results[index].shape)
        return described(info.dtype, info.shape_signature if self.state == LOADED else info.shape)

    @allowed(*OPEN)
    def set_input_tensorinfo(self, index: int, tensor_info: tensorinfo) -> None:
        info, shape = self._input(index), tuple(map(int, tensor_info.dims))
        if min(shape, default=1) < 1:
            raise ArgumentError(f"input {info} cannot have the shape {list(shape)}: every size must be positive")
        self._shapes[index], self._views = shape, None

    @allowed(LOADED, *READY)
    def set_input_layout(self, index: int, layout: int | str = "NONE") -> None:
        self._input(index)
        was_nchw = index in self._nchw
        if (member(NNFW_LAYOUT, layout) == NNFW_LAYOUT.NCHW) != was_nchw:
            order, shape = (0, 2, 3, 1) if was_nchw else (0, 3, 1, 2), self._shapes.get(index)
            self._turn(index, self._input(index), {index: tuple(shape[k] for k in order)} if shape else {})

    @allowed(LOADED, *READY)
    def set_output_layout(self, index: int, layout: int | str = "NONE") -> None:
        info, position = self._output(index), len(self._input_infos) + index
        if (member(NNFW_LAYOUT, layout) == NNFW_LAYOUT.NCHW) != (position in self._nchw):
            self._turn(position, info, {})

    def _turn(self, position: int, info: TensorInfo, shapes: dict[int, Shape]) -> None:
        if len(info.shape) != 4:
            raise ArgumentError(f"{info} does not have 4 dimensions")
        self._require_no_state()
        self._nchw ^= {position}
        self._shapes.update(shapes)
        self._describe()
        if self.state != LOADED:  # the wheels take this call only after prepare()
            self._compile()

    @allowed(LOADED)
    def set_input_type(self, index: int, type: int | str) -> None:
        self._set_type(self._input(index), index, type)

    @allowed(LOADED)
    def set_output_type(self, index: int, type: int | str) -> None:
        self._set_type(self._output(index), len(self._input_infos) + index, type)

    def _set_type(self, info: TensorInfo, position: int, type: int | str) -> None:
        if member(NNFW_TYPE, type) != NNFW_TYPE.FLOAT32 or not (info.scale or info.dtype == np.float32):
            raise ArgumentError(f"cannot give {info} the type {type!r}: only quantized tensors change, to FLOAT32")
        self._float_io.add(position)
        self._describe()

    # Settings

    @allowed(LOADED)
    def set_available_backends(self, backends: str) -> None:
        self._variables["BACKENDS"] = ";".join(_backend_names(backends))

    @allowed(LOADED)
    def set_op_backend(self, op: str, backend: str) -> None:
        read_settings(op_backends={op: backend})
        self._variables[f"OP_BACKEND_{op}"] = backend

    @allowed(LOADED)
    def set_backends_per_operation(self, backend_settings: str) -> None:
        self._variables["OP_BACKEND_MAP"] = backend_settings

    @allowed(LOADED)
    def set_config(self, key: str, value: object) -> None:
        if key not in _CONFIG_KEYS:
            raise ArgumentError(f"unknown key {key!r}; the keys are {', '.join(_CONFIG_KEYS)}")
        self._variables["ONERT_LOG_ENABLE" if key == "ENABLE_LOG" else key] = str(value)

    @allowed(*OPEN)
    def get_config(self, key: str) -> str:
        """BACKENDS is empty where the runtime chooses."""
        if key not in ("BACKENDS", "EXECUTOR"):
            raise ArgumentError(f"unknown key {key!r}; the keys are BACKENDS and EXECUTOR")
        found = self._variables.get(key) or os.environ.get(key) or self._loaded.config.get(key)
        return found or ("Linear" if key == "EXECUTOR" else "")

    @allowed(LOADED)
    def set_prepare_config(self, config: int | str, value: object = None) -> None:
        """The runtime always allocates outputs itself, so only profiling changes anything."""
        if member(prepare_config, config) == prepare_config.PROFILE:
            self._variables["PROFILING_MODE"] = "1"

    @allowed(LOADED)
    def reset_prepare_config(self) -> None:
        self._variables.pop("PROFILING_MODE", None)

    @allowed(*READY)
    def set_execute_config(self, config: int | str, value: object = None) -> None:
        kind = member(NNFW_RUN_CONFIG, config)
        if kind == NNFW_RUN_CONFIG.DUMP_MINMAX:
            raise UnsupportedError("DUMP_MINMAX serves quantization, which onert-py does not do")
        self._require_no_state()
        self._variables["TRACING_MODE" if kind == NNFW_RUN_CONFIG.TRACE else "PROFILING_MODE"] = "1"
        self._compile()

    @allowed(*READY)
    def reset_execute_config(self) -> None:
        if names := self._variables.keys() & {"TRACING_MODE", "PROFILING_MODE"}:
            self._require_no_state()
            self._variables = {name: value for name, value in self._variables.items() if name not in names}
            self._compile()

    @allowed(LOADED)
    def configure_signature(self, signature: str) -> None:
        entry_graph(self._loaded.model, signature)
        self._signature, self._float_io, self._nchw = signature, set(), set()
        self._select([], [])
        self._describe()

    @allowed(INITIALIZED, LOADED)
    def register_custom_op_info(self, id: str, info: Any) -> None:
        """`info` is an `eval_function(params, userdata, userdata_size)`, or has one, or is a `CustomOp`."""
        function = getattr(info, "eval_function", info)
        if not callable(function) and not isinstance(info, CustomOp):
            raise OnertUnexpectedNullError(f"custom operator {id!r} was given no eval_function")

        def kernel(inputs: list[Any], outputs: list[np.ndarray], user_data: bytes) -> None:
            ins, outs = ([_operand(array) for array in side] for side in (inputs, outputs))
            params = SimpleNamespace(ninputs=len(ins), inputs=ins, noutputs=len(outs), outputs=outs)
            function(params, user_data, len(user_data))

        self._custom_ops[id] = info if isinstance(info, CustomOp) else kernel

    def _compile(self) -> None:
        raise NotImplementedError

    def _require_no_state(self) -> None:
        """Before a change that prepares the model again."""
        if self.state == FINISHED and self._session._runtime and self._session._runtime.state.writers:
            raise OnertInvalidStateError("this call would lose the model's state: make it before the first run")


def _at(items: list[Any], index: int, side: str) -> Any:
    if not 0 <= index < len(items):
        raise ArgumentError(f"there is no {side} {index}: the model has {len(items)}")
    return items[index]


def _named(infos: list[TensorInfo], name: str, side: str) -> int:
    names = [info.name for info in infos]
    if name not in names:
        raise ArgumentError(f"unknown {side} {name!r}; the model has {', '.join(map(repr, names))}")
    return names.index(name)


def _operand(array: np.ndarray | None) -> SimpleNamespace:
    return SimpleNamespace(type=None if array is None else described(array.dtype, array.shape), allocation=array)
