"""Runs compiled partitions: one after another, or with a thread for each backend."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.backend import deadline
from onert_py.backend.contract import Context, FunctionSequence, Repetition
from onert_py.backend.discovery import Backend
from onert_py.errors import BackendError, InputError, out_of_memory
from onert_py.ir.graph import Graph
from onert_py.ir.operand import Operand
from onert_py.scheduling.partitions import is_chain

Call = Callable[[Sequence[Any]], list[Any]]


def to_host(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    try:
        return np.asarray(np.from_dlpack(array, device="cpu"), order="C")
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"a {type(array).__name__} cannot be copied to the host: {error}") from error


@dataclass(frozen=True)
class Step:
    """A compiled partition. Its inputs and outputs are slots in the list of a run's values."""

    backend: Backend
    sequence: FunctionSequence
    inputs: list[int]
    outputs: list[int]
    input_types: list[np.dtype]

    def bind(self) -> Call:
        with self.backend.blamed():
            return self.sequence.bind(self.sequence.tensors.new_context())

    def bind_for_device_arrays(self, on_device: bool) -> Call:
        with self.backend.blamed():
            return functools.partial(self._run_with_device_arrays, self.sequence.tensors.new_context(), on_device)

    def _run_with_device_arrays(self, context: Context, on_device: bool, inputs: Sequence[Any]) -> list[Any]:
        context.copy_in([self._transfer(array, dtype) for array, dtype in zip(inputs, self.input_types)])
        self.sequence.run(context)
        return context.copy_out_on_device() if on_device else context.copy_out()

    def _transfer(self, array: Any, dtype: np.dtype) -> Any:
        if isinstance(array, np.ndarray) or array.__dlpack_device__()[0] == self.backend.config.dlpack_device_type:
            return array
        array = to_host(array)
        if array.dtype != dtype:
            raise InputError(f"a device array of type {array.dtype} was given for an input of type {dtype}")
        return array


class Executor:
    """Any number of threads may run it at once: each takes its own contexts from a pool."""

    # Gives an executor that does without the backend that failed, if there may be one.
    replacement: Callable[[BackendError], Executor | None] | None = None

    def __init__(
        self, graph: Graph, parts: Sequence[tuple[Backend, Graph, FunctionSequence]], overlaps: bool = False
    ) -> None:
        slots: dict[Operand, int] = {operand: slot for slot, operand in enumerate(graph.inputs)}

        def slots_of(operands: Sequence[Operand]) -> list[int]:
            return [slots.setdefault(operand, len(slots)) for operand in operands]

        steps = self.steps = [
            Step(backend, sequence, slots_of(part.inputs), slots_of(part.outputs), [x.dtype for x in part.inputs])
            for backend, part, sequence in parts
        ]
        self._outputs = slots_of(graph.outputs)
        self._blank = [operand.data for operand in slots][len(graph.inputs) :]
        # The caller owns each output, so one that is an input, a constant or given twice is copied.
        makers = {slot: k for k, step in enumerate(steps) for slot in step.outputs}
        firsts = {slot: k for k, slot in reversed(list(enumerate(self._outputs)))}
        self._copied = [k for k, slot in enumerate(self._outputs) if slot not in makers or firsts[slot] != k]
        last_use = {slot: k for k, step in enumerate(steps) for slot in step.inputs}
        self._spent = [
            [slot for slot in step.inputs if last_use[slot] == k and slot not in firsts] for k, step in enumerate(steps)
        ]
        ends = [(step.inputs, step.outputs) for step in steps]
        self._is_direct = ends == [(list(range(len(graph.inputs))), self._outputs)]
        self._needs = [{makers[slot] for slot in step.inputs if slot in makers} for step in steps]
        lanes = defaultdict(list)
        for k, step in enumerate(steps if overlaps and not is_chain(self._needs) else ()):
            lanes[step.backend.id].append(k)
        self._lanes = list(lanes.values())
        self._idle: list[Call] = []
        self._idle_for_device: dict[bool, list[Call]] = {False: [], True: []}
        self._successor: Executor | None = None

    def run(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        try:
            try:
                call = self._idle.pop()
            except IndexError:
                call = None
            if call is None:  # outside the handler, which would show in the traceback of any error here
                call = self._bind()
            outputs = call(inputs)  # after an error the contexts are dropped, whatever state they are in
        except BackendError as error:
            return self._recover(error).run(inputs)
        except MemoryError as error:
            raise out_of_memory(error) from error
        self._idle.append(call)
        return outputs

    def _bind(self) -> Call:
        if self._successor:
            return self._successor.run
        calls = [step.bind() for step in self.steps]
        if self._is_direct:
            return calls[0]
        return functools.partial(self._overlap if len(self._lanes) > 1 else self.chain, calls)

    def _recover(self, error: BackendError) -> Executor:
        """A run changes nothing but its contexts, so it can be made again elsewhere."""
        if self._successor is None:
            if self._is_direct:
                self.steps[0].backend.blame(error)
            if not (successor := self.replacement and self.replacement(error)):
                raise error
            return self.hand_over(successor)
        # This is either a late failure of the old backend, or one that the successor has already given up on.
        return self._successor

    def hand_over(self, successor: Executor) -> Executor:
        """All further runs go to the successor."""
        self._successor = successor
        self._idle, self._idle_for_device = [], {False: [], True: []}
        return successor

    def bind_loop(self, repetition: Repetition) -> Call:
        if not self._is_direct:
            return functools.partial(repetition.drive, self.run)
        [step] = self.steps
        with step.backend.blamed():
            loop = step.sequence.bind_loop(step.sequence.tensors.new_context(), repetition)
        return functools.partial(self._do_loop, loop)

    def _do_loop(self, loop: Call, inputs: Sequence[Any]) -> list[Any]:
        try:
            return loop(inputs)
        except BackendError as error:
            self.steps[0].backend.blame(error)
            raise

    def run_with_device_arrays(self, inputs: Sequence[Any], on_device: bool) -> list[Any]:
        """Always on the calling thread, since only that knows the streams that write the arrays."""
        if self._successor:
            return self._successor.run_with_device_arrays(inputs, on_device)
        idle, wanted = self._idle_for_device[on_device], set(self._outputs if on_device else ())
        try:
            try:
                call = idle.pop()
            except IndexError:
                calls = [step.bind_for_device_arrays(not wanted.isdisjoint(step.outputs)) for step in self.steps]
                call = functools.partial(self.chain, calls)
            outputs = call(inputs)
        except BackendError as error:
            return self._recover(error).run_with_device_arrays(inputs, on_device)
        idle.append(call)
        return outputs if on_device else [to_host(output) for output in outputs]

    def chain(self, calls: Sequence[Call], inputs: Sequence[Any]) -> list[Any]:
        """A run in which these stand for the steps."""
        values = [*inputs, *self._blank]
        for step, call, spent in zip(self.steps, calls, self._spent):
            _do(step, call, values)
            for slot in spent:
                values[slot] = None
        return self._results(values)

    def _overlap(self, calls: Sequence[Call], inputs: Sequence[Any]) -> list[Any]:
        from onert_py.execution.workers import run_in_lanes

        values = [*inputs, *self._blank]
        run_in_lanes(self._lanes, self._needs, lambda k: _do(self.steps[k], calls[k], values))
        return self._results(values)

    def _results(self, values: list[Any]) -> list[Any]:
        outputs = [values[slot] for slot in self._outputs]
        for position in self._copied:
            outputs[position] = to_host(outputs[position]).copy()
        return outputs


def _do(step: Step, call: Call, values: list[Any]) -> None:
    deadline.check()
    try:
        for slot, array in zip(step.outputs, call([values[slot] for slot in step.inputs])):
            values[slot] = array
    except BackendError as error:
        step.backend.blame(error)
        raise
