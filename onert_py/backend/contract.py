"""The plugin contract. The entry-point group "onert_py.backends" maps a backend's id to its Config class.

Code and constants are immutable and shared by all runs; all that a run writes is in a Context.
"""

from __future__ import annotations

import functools
import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from onert_py.backend import deadline
from onert_py.backend.planner import DEFAULT_PLANNER
from onert_py.ir.graph import Graph, Operation


@dataclass(frozen=True)
class Options:
    """A session's settings, as they concern backends."""

    threads: int | None = None  # None: the backend chooses
    fp16: bool = False
    device: str | None = None  # an index or part of a name; None: the backend chooses


@dataclass(frozen=True)
class Device:
    name: str
    is_gpu: bool = False


class Speed(NamedTuple):
    """What the scheduler's estimates start from. Times are in seconds. The defaults are those of NumPy."""

    call: float = 4e-6  # for each run of a partition, from host arrays to host arrays
    kernel: float = 6e-6  # for each kernel
    float_rate: float = 15e9  # multiply-adds a second, on large work
    integer_rate: float = 5e9
    memory_rate: float = 2e9  # bytes a second that kernels read and write
    transfer_rate: float = math.inf  # bytes a second to or from the host
    parallel: float = 1.0  # by how much threads shorten a long kernel, if the rates are those of one
    start: float = 0.0  # to initialize the backend
    fuses: bool = False  # whether elementwise operations and views join a neighbour's kernel


@dataclass(frozen=True)
class Partition:
    """Neighbouring operations on one backend.

    The graph's inputs are distinct and not constant; its outputs are distinct and made by its operations.
    """

    graph: Graph
    key: str  # equal keys mean equal graphs and weights, so compiled code may be cached under it
    planner: str = DEFAULT_PLANNER  # for `plan_arena`; the key covers it


class Repetition(NamedTuple):
    """How a graph runs as the body of a loop, which gives the outputs of its last trip.

    With a number of trips, input 0 holds a slice for each, and output 0 gathers one from each, both along axis 0.
    Without, the body runs once, and again for as long as its last output is true.
    """

    feeds: Sequence[tuple[int, int]]  # an input, and the output that is its value on the next trip
    trips: int | None = None

    def drive(self, body: Callable[[Sequence[Any]], list[Any]], inputs: Sequence[Any]) -> list[Any]:
        values, slices = list(inputs), []
        for piece in np.split(inputs[0], self.trips) if self.trips else itertools.repeat(None):
            deadline.check()
            if self.trips:
                values[0] = piece
            outputs = body(values)
            for source, result in self.feeds:
                values[source] = outputs[result]
            if self.trips:
                slices.append(outputs[0])
            elif not outputs[-1]:
                return outputs
        return [np.concatenate(slices), *outputs[1:]]


class Config(ABC):
    """A backend's identity and device. Its module must be quick to import: libraries load in `initialize`."""

    id: ClassVar[str]
    layout: ClassVar[str] = "NHWC"  # at the edges of a partition; inside, the backend is free
    supports_sub_tensors: ClassVar[bool] = False  # the parts of a concatenation or split lie within the whole
    supports_fp16: ClassVar[bool] = False
    supports_dynamic_shapes: ClassVar[bool] = False
    supports_tuning: ClassVar[bool] = False
    # The DLPack device type of arrays that it takes and gives without a host copy.
    dlpack_device_type: ClassVar[int | None] = None

    device: Device  # set by `initialize`

    def __init__(self, options: Options) -> None:
        self.options = options

    @abstractmethod
    def initialize(self) -> str | None:
        """Finds the device. Returns None, or why the backend is unavailable and what to install."""

    @abstractmethod
    def kernel_generator(self) -> KernelGenerator: ...

    def speed(self) -> Speed:
        """Of the device. Before `initialize`, of the best that it may find, so that no device is started in vain."""
        return Speed()

    def devices(self) -> list[Device]:
        """All that `Options.device` can choose from, by index."""
        return [self.device]

    def emitter(self, architecture: str | None) -> Emitter | None:
        """For `onert-py emit`, if the backend generates source text. It is called without `initialize`."""
        return None


class Emitted(NamedTuple):
    """One launch."""

    file: str
    text: str
    grid: str
    operations: tuple[int, ...]


class Emitter(ABC):
    @abstractmethod
    def why_unsupported(self, operation: Operation) -> str | None: ...

    @abstractmethod
    def emit(self, partition: Partition) -> list[Emitted]: ...


class Tuned(NamedTuple):
    """What tuning found for one kernel."""

    kernel: str
    winner: object
    default_seconds: float
    seconds: float
    rejected: Sequence[object]  # tiles whose output differed from the portable kernel's


class KernelGenerator(ABC):
    @abstractmethod
    def why_unsupported(self, operation: Operation) -> str | None:
        """None if this very operation can be generated."""

    @abstractmethod
    def generate(self, partition: Partition) -> FunctionSequence: ...

    def tune(self, partition: Partition, candidates: int) -> Iterable[Tuned]:
        """Times this many variants of each kernel, and keeps the best for `generate`."""
        return ()


class Context(ABC):
    """The memory of one run at a time: the arena and the status word."""

    @abstractmethod
    def copy_in(self, inputs: Sequence[Any]) -> None:
        """Takes C-contiguous arrays of the partition's input shapes and types, and never writes to them."""

    @abstractmethod
    def copy_out(self) -> list[Any]:
        """Waits for the run and returns arrays that the caller owns. Raises InputError if a kernel set the status."""

    def copy_out_on_device(self) -> list[Any]:
        """As `copy_out`, but arrays stay on the device, for a backend with a `dlpack_device_type`."""
        return self.copy_out()

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all functions started in this context."""


ContextT = TypeVar("ContextT", bound=Context)


class TensorBuilder(ABC, Generic[ContextT]):
    """A partition's memory: it holds the constants and the arena's plan, and makes contexts from them."""

    arena_bytes: int = 0

    @abstractmethod
    def new_context(self) -> ContextT: ...


class Function(ABC, Generic[ContextT]):
    """One kernel."""

    name: str  # never text from the model
    operations: tuple[int, ...]  # the file's operator indices that it works for

    @abstractmethod
    def run(self, context: ContextT) -> None:
        """Starts the kernel; it may still be running on return."""

    def run_sync(self, context: ContextT) -> float:
        """Runs the kernel to its end and returns the seconds that it took. It may run it several times."""
        context.synchronize()
        start = time.perf_counter()
        self.run(context)
        context.synchronize()
        return time.perf_counter() - start


class FunctionSequence(Generic[ContextT]):
    """A compiled partition."""

    def __init__(self, functions: Sequence[Function[ContextT]], tensors: TensorBuilder[ContextT]) -> None:
        self.functions, self.tensors = functions, tensors

    def run(self, context: ContextT) -> None:
        """Starts all the functions. A backend overrides this where it can do so in one call."""
        for function in self.functions:
            function.run(context)

    def bind(self, context: ContextT) -> Callable[[Sequence[Any]], list[Any]]:
        """A whole run in this context, inputs to outputs. A backend overrides this where it has a shorter way."""

        def run(inputs: Sequence[Any]) -> list[Any]:
            context.copy_in(inputs)
            self.run(context)
            return context.copy_out()

        return run

    def bind_loop(self, context: ContextT, repetition: Repetition) -> Callable[[Sequence[Any]], list[Any]]:
        """A whole loop in this context. A backend overrides this where it needs no host between trips."""
        return functools.partial(repetition.drive, self.bind(context))
