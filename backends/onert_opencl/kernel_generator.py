"""Turns a partition into OpenCL kernels, whose arguments are bound once per context."""

from __future__ import annotations

import functools
import warnings

import pyopencl as cl

from kernels_cl.generator import GpuKernelGenerator
from kernels_cl.plan import Launch, Plan
from kernels_cl.source import prelude
from kernels_cl.target import Target
from onert_opencl.tensor_builder import OpenClContext, OpenClTensorBuilder, driver_errors
from onert_py.backend.contract import Function, FunctionSequence

TIMED_REPEATS = 4


@functools.cache
def _driver_context(device: cl.Device) -> cl.Context:
    return cl.Context([device])


class OpenClFunction(Function[OpenClContext]):
    def __init__(self, launch: Launch, step: int) -> None:
        self.name, self.operations, self._step = launch.name, launch.operations, step

    def run(self, context: OpenClContext) -> None:
        with driver_errors:
            cl.enqueue_nd_range_kernel(*context.launches[self._step])

    def run_sync(self, context: OpenClContext) -> float:
        with driver_errors:
            context.queue.finish()
            queue = cl.CommandQueue(context.queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            _, *launch = context.launches[self._step]
            events = [cl.enqueue_nd_range_kernel(queue, *launch) for _ in range(TIMED_REPEATS)]
            queue.finish()
            return min(event.profile.end - event.profile.start for event in events) * 1e-9


class OpenClSequence(FunctionSequence[OpenClContext]):
    def run(self, context: OpenClContext) -> None:
        enqueue = cl.enqueue_nd_range_kernel
        with driver_errors:
            for launch in context.launches:
                enqueue(*launch)


class OpenClKernelGenerator(GpuKernelGenerator):
    def __init__(self, target: Target, device: cl.Device) -> None:
        super().__init__(target)
        self._device = device

    def _options(self) -> list[str]:
        device, options = self._device, ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if "cl_nv_device_attribute_query" in device.extensions:
            if (device.compute_capability_major_nv, device.compute_capability_minor_nv) >= (6, 1):
                options.append("-DHAS_DP4A")
        elif "cl_khr_integer_dot_product" in device.extensions and device.version.startswith("OpenCL 3"):
            options.append("-cl-std=CL3.0")
        return options

    def _built(self, program: cl.Program) -> cl.Program:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return program.build(self._options(), cache_dir=False)

    def compile(self, sources: dict[str, str]) -> bytes:
        with driver_errors:
            text = "\n".join([prelude(self.target), *sources.values()])
            return self._built(cl.Program(_driver_context(self._device), text)).binaries[0]

    def load(self, plan: Plan, binaries: bytes) -> OpenClSequence:
        with driver_errors:
            program = self._built(cl.Program(_driver_context(self._device), [self._device], [binaries]))
            functions = [OpenClFunction(launch, step) for step, launch in enumerate(plan.launches)]
            return OpenClSequence(functions, OpenClTensorBuilder(plan, program))
