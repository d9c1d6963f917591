"""Sessions: a model, prepared for the backends of this machine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from onert_py.backend.contract import Device
from onert_py.backend.deadline import Deadline
from onert_py.errors import ModelError, OnertError, enough_memory
from onert_py.execution.batches import EntryRunner
from onert_py.execution.compiler import Compiler
from onert_py.execution.executor import Executor, to_host
from onert_py.execution.inputs import TensorInfo, as_array, by_name, in_order, input_infos
from onert_py.execution.runner import Plan, Runner, StaticPlan
from onert_py.execution.runtime import Runtime
from onert_py.formats import Source, read_source
from onert_py.formats.metadata import describe
from onert_py.ir.graph import Model
from onert_py.ir.operand import STRING, Shape
from onert_py.passes.edges import Edges, Selection
from onert_py.scheduling.partitions import derive_key
from onert_py.scheduling.settings import read_settings

if TYPE_CHECKING:
    from concurrent.futures import Future

    from onert_py.execution.workers import Requests

_ARRAY, _SEQUENCES = np.ndarray, (list, tuple)


def _closed(*arguments: object) -> NoReturn:
    raise OnertError("the session is closed")


class EntryPoint:
    """The main graph of a model, or one of its signatures, ready to run."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]

    def __init__(
        self,
        runtime: Runtime,
        signature: str | None,
        input_shapes: Sequence[Sequence[int]] | None = None,
        check_shapes: bool = True,
    ) -> None:
        graph, input_names, output_names = runtime.entry(signature)
        state, stateless = runtime.state, runtime.state.remover.remove(graph)
        descriptions = describe(runtime.model)
        self.inputs = input_infos(graph.inputs, input_names, input_shapes, descriptions)
        self._namings = [(input_names, output_names), *(runtime.signature_names() if signature is None else ())]
        self._keyed = [(ins, set(ins), outs) for ins, outs in self._namings if len(set(ins)) == len(ins)]

        compiler = Compiler(runtime.scheduler, {x.index: x.op for x in graph.operations if x.index >= 0}, runtime.dump)
        writer = next((state.writers[variable] for variable in stateless.writes), None)
        key = derive_key(runtime.key, signature, check_shapes, [(x.shape, x.shape_signature) for x in self.inputs])
        parts = stateless.graph, compiler, key
        runner = EntryRunner(*parts, self.inputs, writer) if check_shapes else Runner(*parts)
        self._plan_for: Callable[[Sequence[Shape]], Plan] = lambda x: runner.plan((*x, *state.shapes(stateless)))
        self._placement, self._scheduler = compiler.placement, runtime.scheduler
        self._plan: Plan | None = None
        try:
            self._plan = self._plan_for([info.shape for info in self.inputs])
        except ModelError:
            # The file holds 1 for each dynamic size, which may be too small for the model.
            if not any(-1 in info.shape_signature[1:] for info in self.inputs):
                raise
        shapes = self._plan.output_shapes if self._plan else [operand.shape for operand in graph.outputs]
        self.outputs = [TensorInfo.of(*facts, descriptions) for facts in zip(graph.outputs, output_names, shapes)]

        def run_with_device_arrays(arrays: Sequence[Any], on_device: bool) -> list[Any]:
            return runner.plan(tuple([tuple(x.shape) for x in arrays])).run_with_device_arrays(arrays, on_device)

        steps = self._plan.executor.steps if self._plan else []
        is_resident = state.is_large(stateless) and any(step.backend.config.dlpack_device_type for step in steps)
        with_device_arrays = state.carry(stateless, run_with_device_arrays, is_resident)
        self._run_with_device_arrays: Callable[..., list[Any]] = with_device_arrays
        self._run_declared = self._run_any_shape = state.carry(stateless, runner.run)
        if is_resident:
            self._run_declared = self._run_any_shape = lambda arrays: [*map(to_host, with_device_arrays(arrays, True))]
        elif self._plan and (isinstance(self._plan, StaticPlan) or not stateless.writes):
            self._run_declared = state.carry_plain(stateless, self._plan.run, shapes, self._run_any_shape)
        # What `run` lets through without a closer look. Strings need one, and have no shape here.
        self._declared: list[Any] = [(None if info.dtype == STRING else info.shape, info.dtype) for info in self.inputs]
        only: Any = self._declared[0] if len(self._declared) == 1 else (None, None)
        self._only_shape, self._only_dtype = only
        self._requests: Callable[[], Requests] = runtime.requests

    @property
    def placement(self) -> dict[int, str]:
        """The backend of each operator, by its index in the file. Those that were folded away are left out."""
        return dict(sorted(self._placement.items()))

    @property
    def devices(self) -> dict[str, Device]:
        """The device of each backend in `placement`."""
        return {id: self._scheduler.backend(id).config.device for id in dict.fromkeys(self.placement.values())}

    def run(self, inputs: Any = (), on_device: bool = False, timeout: float | None = None) -> Any:
        """Takes an array, or a list in input order, and gives a list of outputs. A dict gives a dict.

        With `on_device`, outputs that a GPU backend computed stay on its device. A loop that is still running after
        `timeout` seconds is stopped.
        """
        # The smallest models run in a microsecond or two, so the usual calls take the shortest way.
        # Even keyword-only arguments would make each call slower.
        if on_device or timeout is not None:
            pass
        elif type(inputs) is _ARRAY:
            if self._only_shape is not None and inputs.dtype == self._only_dtype and inputs.flags.c_contiguous:
                return (self._run_declared if inputs.shape == self._only_shape else self._run_any_shape)((inputs,))
        elif type(inputs) is dict:
            for input_names, keys, output_names in self._keyed:
                if inputs.keys() == keys:
                    return dict(zip(output_names, self.run([inputs[name] for name in input_names])))
        elif type(inputs) in _SEQUENCES and len(inputs) == len(self._declared):
            if self._only_shape is not None and type(array := inputs[0]) is _ARRAY:  # noqa: SIM102
                if array.shape == self._only_shape and array.dtype == self._only_dtype and array.flags.c_contiguous:
                    return self._run_declared(inputs)
            run = self._run_declared
            for array, (shape, dtype) in zip(inputs, self._declared):
                if type(array) is not _ARRAY or array.dtype != dtype or not array.flags.c_contiguous or shape is None:
                    break
                if array.shape != shape:
                    run = self._run_any_shape
            else:
                return run(inputs)
        return self._run_checked(*self._check(inputs), on_device, timeout)

    def run_async(self, inputs: Any = (), *, timeout: float | None = None) -> Future:
        """Starts `run` on a copy of the inputs. Runs start in order, and overlap unless there is state."""
        arrays, names = self._check(inputs)
        Deadline(timeout)  # to check it here; it counts from the start of the run
        with enough_memory():
            # Only this thread knows the stream that writes a device array, so that is read here too.
            copies = [as_array(to_host(array), info).copy() for array, info in zip(arrays, self.inputs)]
        return self._requests().submit(functools.partial(self._run_checked, copies, names, False, timeout))

    def _check(self, inputs: Any) -> tuple[list[Any], list[str] | None]:
        """The arrays in input order, and the names of the outputs if the inputs had names."""
        output_names = None
        if isinstance(inputs, Mapping):
            fitting = (naming for naming in self._namings if set(naming[0]) == set(inputs))
            input_names, output_names = next(fitting, self._namings[0])
            inputs = by_name(inputs, input_names)
        return list(map(as_array, in_order(inputs, self.inputs), self.inputs)), output_names

    def _run_checked(self, arrays: list[Any], names: list[str] | None, on_device: bool, timeout: float | None) -> Any:
        if timeout is not None:
            with Deadline(timeout).in_force():
                return self._run_checked(arrays, names, on_device, None)
        if on_device or not all(isinstance(array, np.ndarray) for array in arrays):
            outputs = self._run_with_device_arrays(arrays, on_device)
        else:
            outputs = self._run_any_shape(arrays)
        return outputs if names is None else dict(zip(names, outputs))

    def _executor(self) -> Executor:
        """For profiling: the partitions for the declared shapes, up to the first shape that depends on data."""
        if self._plan is None:
            raise OnertError("the model is not prepared for its declared shapes")
        return self._plan.executor

    def _release(self) -> None:
        self._run_declared = self._run_any_shape = self._run_with_device_arrays = self._plan_for = _closed
        self._plan, self._requests = None, _closed


class Session(EntryPoint):
    """Loads and compiles a model, given as a path, as bytes or as a `Model`. Threads may share a session."""

    def __init__(
        self,
        model: Model | Source,
        *,
        backends: str | Sequence[str] | None = None,
        threads: int | None = None,
        op_backends: Mapping[Any, str] | None = None,
        executor: str | None = None,
        fallback: bool = True,
        fp16: bool | None = None,
        float_io: Selection = False,
        nchw: Selection = False,
        input_shapes: Sequence[Sequence[int]] | None = None,
        check_shapes: bool = True,
        signature: str | None = None,
        custom_ops: Mapping[str, Any] | None = None,
        device: int | str | None = None,
        variables: Mapping[str, object] | None = None,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name in _ARGUMENTS}
        loaded = read_source(model)
        choices = backends, op_backends, threads, fp16, device, executor, fallback
        with enough_memory():
            settings = read_settings(*choices, loaded.config, variables)
            runtime = Runtime(loaded, settings, custom_ops, Edges(float_io, nchw))
            super().__init__(runtime, signature, input_shapes, check_shapes)
        self.signatures = list(runtime.model.signatures)
        self._runtime: Runtime | None = runtime
        self._entry_points: dict[str, EntryPoint] = {}

    def signature(self, name: str) -> EntryPoint:
        """Another entry point of the model. It shares this session's state."""
        if name not in self._entry_points:
            self._entry_points[name] = EntryPoint(
                self._runtime or _closed(), name, None, self._arguments["check_shapes"]
            )
        return self._entry_points[name]

    def reset_state(self) -> None:
        """Gives all variables the values that they had before the first run."""
        (self._runtime or _closed()).state.reset()

    def close(self) -> None:
        """Waits for the runs started by `run_async`, then frees the model's memory."""
        if (runtime := self._runtime) is None:
            return
        runtime.finish_requests()
        for entry_point in (self, *self._entry_points.values()):
            entry_point._release()
        self._runtime = None
        if runtime.trace:
            runtime.trace.save()

    def __reduce__(self) -> tuple:
        """A copy is made from the model and the arguments, for the machine that it is on. Its state starts anew."""
        return functools.partial(type(self), **self._arguments), ((self._runtime or _closed()).loaded,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_ARGUMENTS = Session.__init__.__kwdefaults__ or {}
