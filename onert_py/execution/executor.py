"""The linear executor: it runs compiled partitions one after another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.backend.contract import Context, FunctionSequence, Partition, Repetition
from onert_py.backend.discovery import Backend
from onert_py.errors import InputError
from onert_py.ir.graph import Graph
from onert_py.ir.operand import Operand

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
        return self.sequence.bind(self.sequence.tensors.new_context())

    def run_with_device_arrays(self, context: Context, on_device: bool, inputs: Sequence[Any]) -> list[Any]:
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


class LinearExecutor:
    """Any number of threads may run it at once: each takes its own contexts from a pool."""

    def __init__(self, graph: Graph, partitions: Sequence[tuple[Backend, Partition]]) -> None:
        slots: dict[Operand, int] = {operand: slot for slot, operand in enumerate(graph.inputs)}

        def slots_of(operands: Sequence[Operand]) -> list[int]:
            return [slots.setdefault(operand, len(slots)) for operand in operands]

        self.steps = [
            Step(
                backend,
                backend.generator.generate(partition),
                slots_of(partition.graph.inputs),
                slots_of(partition.graph.outputs),
                [operand.dtype for operand in partition.graph.inputs],
            )
            for backend, partition in partitions
        ]
        self._outputs = slots_of(graph.outputs)
        self._blank = [operand.data for operand in slots][len(graph.inputs) :]
        # The caller owns each output, so one that is an input, a constant or given twice is copied.
        made = {slot for step in self.steps for slot in step.outputs}
        self._copied = [k for k, slot in enumerate(self._outputs) if slot not in made or slot in self._outputs[:k]]
        last_use = {slot: step for step, item in enumerate(self.steps) for slot in item.inputs}
        self._spent = [
            [slot for slot in item.inputs if last_use[slot] == step and slot not in self._outputs]
            for step, item in enumerate(self.steps)
        ]
        self._is_direct = [(step.inputs, step.outputs) for step in self.steps] == [
            (list(range(len(graph.inputs))), self._outputs)
        ]
        self._idle: list[Call] = []
        self._idle_for_device: dict[bool, list[Call]] = {False: [], True: []}

    def run(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        try:
            call = self._idle.pop()
        except IndexError:
            calls = [step.bind() for step in self.steps]
            call = calls[0] if self._is_direct else functools.partial(self._chain, calls)
        outputs = call(inputs)  # after an error the contexts are dropped, whatever state they are in
        self._idle.append(call)
        return outputs

    def bind_loop(self, repetition: Repetition) -> Call:
        if not self._is_direct:
            return functools.partial(repetition.drive, self.run)
        sequence = self.steps[0].sequence
        return sequence.bind_loop(sequence.tensors.new_context(), repetition)

    def run_with_device_arrays(self, inputs: Sequence[Any], on_device: bool) -> list[Any]:
        idle = self._idle_for_device[on_device]
        try:
            call = idle.pop()
        except IndexError:
            calls = [
                functools.partial(
                    step.run_with_device_arrays,
                    step.sequence.tensors.new_context(),
                    on_device and not set(step.outputs).isdisjoint(self._outputs),
                )
                for step in self.steps
            ]
            call = functools.partial(self._chain, calls)
        outputs = call(inputs)
        idle.append(call)
        return outputs if on_device else [to_host(output) for output in outputs]

    def profile(self, inputs: Sequence[np.ndarray], repeats: int) -> list[list[float]]:
        """For each step, the median seconds of each of its functions."""
        times: list[list[float]] = []

        def timed(sequence: FunctionSequence, inputs: Sequence[Any]) -> list[Any]:
            context, samples = sequence.tensors.new_context(), []
            for _ in range(repeats):
                context.copy_in(inputs)
                samples.append([function.run_sync(context) for function in sequence.functions])
                outputs = context.copy_out()
            times.append(np.median(samples, axis=0).tolist())
            return outputs

        self._chain([functools.partial(timed, step.sequence) for step in self.steps], inputs)
        return times

    def _chain(self, calls: Sequence[Call], inputs: Sequence[Any]) -> list[Any]:
        values = [*inputs, *self._blank]
        for step, call, spent in zip(self.steps, calls, self._spent):
            for slot, array in zip(step.outputs, call([values[slot] for slot in step.inputs])):
                values[slot] = array
            for slot in spent:
                values[slot] = None
        outputs = [values[slot] for slot in self._outputs]
        for position in self._copied:
            outputs[position] = to_host(outputs[position]).copy()
        return outputs
