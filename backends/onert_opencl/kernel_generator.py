"""Turns a partition into OpenCL kernels, whose arguments are bound once per context."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pyopencl as cl

from kernels_cl.generator import GpuKernelGenerator
from kernels_cl.plan import Launch, Plan
from kernels_cl.source import prelude
from kernels_cl.target import Target
from onert_opencl.config import power_of_two_below
from onert_opencl.driver import build, driver_errors
from onert_opencl.programs import Kernels, SwitchedKernels
from onert_opencl.tensor_builder import OpenClContext, OpenClTensorBuilder
from onert_py.backend.contract import Function, FunctionSequence, Partition
from onert_py.errors import BackendError
from onert_py.ir.graph import Operation

TIMED_REPEATS = 4
_log = logging.getLogger("onert_py")


class OpenClFunction(Function[OpenClContext]):
    """One whose group is too large for its kernel does nothing and takes for ever, so the tuner rejects its tile."""

    def __init__(self, launch: Launch, step: int, most_threads: int) -> None:
        self.name, self.operations, self._step = launch.name, launch.operations, step
        self.most_threads, self.fits = most_threads, launch.threads <= most_threads

    def run(self, context: OpenClContext) -> None:
        with driver_errors:
            if self.fits:
                cl.enqueue_nd_range_kernel(*context.launches[self._step])

    def run_sync(self, context: OpenClContext) -> float:
        if not self.fits:
            return math.inf
        with driver_errors:
            usual, *launch = context.launches[self._step]
            usual.finish()
            queue = cl.CommandQueue(usual.context, usual.device, cl.command_queue_properties.PROFILING_ENABLE)
            events = [cl.enqueue_nd_range_kernel(queue, *launch) for _ in range(TIMED_REPEATS)]
            queue.finish()
            return min(event.profile.end - event.profile.start for event in events) * 1e-9


class OpenClSequence(FunctionSequence[OpenClContext]):
    functions: list[OpenClFunction]

    def run(self, context: OpenClContext) -> None:
        enqueue = cl.enqueue_nd_range_kernel
        with driver_errors:
            for launch in context.launches:
                enqueue(*launch)

    def bind(self, context: OpenClContext) -> Callable[[Sequence[Any]], list[Any]]:
        def run(inputs: Sequence[Any]) -> list[Any]:
            context.copy_in(inputs)
            self.run(context)
            context.map_inputs_ahead()
            return context.copy_out()

        return run


class OpenClKernelGenerator(GpuKernelGenerator):
    def __init__(self, target: Target, device: cl.Device) -> None:
        super().__init__(target)
        self.device = device

    def why_unsupported(self, operation: Operation) -> str | None:
        largest = self.device.max_mem_alloc_size
        for operand in (*operation.inputs, *operation.outputs):
            if operand is not None and operand.size * operand.dtype.itemsize > largest:
                return f"a tensor is larger than the device's largest buffer, which is {largest} bytes"
        return super().why_unsupported(operation)

    def generate(self, partition: Partition) -> FunctionSequence:
        """Only the driver knows how large a kernel's group may be, once it has counted the kernel's registers."""
        try:
            sequence = super().generate(partition)
        except BackendError as error:
            # An older driver's compiler may not know the instructions.
            if not self.target.arch or not isinstance(error.__cause__, cl.Error):
                raise
            if error.__cause__.code != cl.status_code.BUILD_PROGRAM_FAILURE:
                raise
            _log.warning("%s cannot build tensor-core kernels, so they are not used: %s", self.target.name, error)
            self.target = replace(self.target, arch=0)
            return self.generate(partition)
        assert isinstance(sequence, OpenClSequence)
        limits = [function.most_threads for function in sequence.functions if not function.fits]
        if not limits:
            return sequence
        threads = power_of_two_below(min(limits))
        if threads >= self.target.max_threads:
            raise BackendError(f"{self.target.name} allows a kernel only {min(limits)} work-items in a group")
        del sequence  # its constants take the device's memory
        return type(self)(replace(self.target, max_threads=threads), self.device).generate(partition)

    def compile(self, sources: dict[str, str]) -> bytes:
        with driver_errors:
            return build(self.device, "\n".join([prelude(self.target), *sources.values()])).binaries[0]

    def kernels(self, plan: Plan, binaries: bytes) -> Kernels:
        return Kernels(build(self.device, binaries))

    def most_threads(self, kernel: cl.Kernel) -> int:
        return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)

    def load(self, plan: Plan, binaries: bytes) -> OpenClSequence:
        with driver_errors:
            kernels = self.kernels(plan, binaries)
            functions = [
                OpenClFunction(launch, step, self.most_threads(kernels.entry(launch)))
                for step, launch in enumerate(plan.launches)
            ]
            return OpenClSequence(functions, OpenClTensorBuilder(plan, kernels, self.device))


class PoclKernelGenerator(OpenClKernelGenerator):
    """PoCL caches what it builds from source. Asking it for binaries compiles every kernel a second time."""

    def compile(self, sources: dict[str, str]) -> bytes:
        return b""

    def kernels(self, plan: Plan, binaries: bytes) -> Kernels:
        return SwitchedKernels(self.device, prelude(self.target), plan)
