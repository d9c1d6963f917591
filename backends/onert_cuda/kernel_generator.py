"""Turns a partition into CUDA kernels, and replays them as one graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cupy

from kernels_cl.generator import GpuKernelGenerator
from kernels_cl.plan import Launch, Plan
from kernels_cl.source import template
from kernels_cl.target import Target
from kernels_cl.tile import ceil_div
from onert_cuda import driver
from onert_cuda.compiler import Cubin, compile_kernels
from onert_cuda.tensor_builder import PIECE, CudaContext, CudaTensorBuilder, OnDevice
from onert_py.backend.contract import Function, FunctionSequence

# One launch is too short for events to time, and would miss the overlap that it has inside a graph.
TIMED_REPEATS = 16
FETCH = "fetch_inputs"


class CudaFunction(Function[CudaContext]):
    def __init__(self, launch: Launch, module: driver.Module, overlaps: bool) -> None:
        self.name, self.operations = launch.name, launch.operations
        self._launch, self._module, self._overlaps = launch, module, overlaps
        self._function: Any = module.function(launch.name, launch.local_bytes)

    def run(self, context: CudaContext) -> None:
        launch = self._launch
        pointers = [context.address(place) for place in launch.arguments]
        with context.on_device:
            shape = launch.blocks, launch.threads, launch.local_bytes
            driver.launch(self._function, *shape, pointers, context.stream.ptr, self._overlaps)

    def run_sync(self, context: CudaContext) -> float:
        with context.on_device:
            graph = _capture([self.run] * TIMED_REPEATS, context)
            graph.launch(context.stream)
            start = context.stream.record(cupy.cuda.Event())
            graph.launch(context.stream)
            stop = context.stream.record(cupy.cuda.Event())
            context.stream.synchronize()
            return cupy.cuda.get_elapsed_time(start, stop) / 1000 / TIMED_REPEATS


def _capture(steps: Sequence[Callable[[CudaContext], None]], context: CudaContext) -> cupy.cuda.Graph:
    context.stream.begin_capture()
    try:
        for step in steps:
            step(context)
    finally:
        graph = context.stream.end_capture()
    return graph


class CudaSequence(FunctionSequence[CudaContext]):
    tensors: CudaTensorBuilder

    def __init__(self, functions: Sequence[CudaFunction], tensors: CudaTensorBuilder, fetcher: driver.Module) -> None:
        super().__init__(functions, tensors)
        self._fetcher, self._fetch_function = fetcher, fetcher.function(FETCH, 0)

    def run(self, context: CudaContext) -> None:
        with context.on_device:
            if context.graph is None:  # it holds addresses, so each context has its own
                context.graph = _capture([function.run for function in self.functions], context)
            context.graph.launch(context.stream)

    def _fetch_inputs(self, context: CudaContext) -> None:
        chunks = self.tensors.plan.sizes["inputs"] // 16
        arguments = [*context.addresses("inputs"), chunks]
        driver.launch(self._fetch_function, ceil_div(chunks, 256), 256, 0, arguments, context.stream.ptr, False)

    def bind(self, context: CudaContext) -> Callable[[Sequence[Any]], list[Any]]:
        """Small inputs are fetched by the graph itself, which makes a run one launch and one wait."""
        if not 0 < self.tensors.plan.sizes["inputs"] <= PIECE:
            return super().bind(context)
        with context.on_device:
            graph = _capture([self._fetch_inputs, *(function.run for function in self.functions)], context)

        def run(inputs: Sequence[Any], keep_alive: object = self) -> list[Any]:
            with context.on_device:
                for staged, array in zip(context.staged_inputs, inputs):
                    staged[...] = array
                graph.launch(context.stream)
                return context.fetch_outputs()

        return run


class CudaKernelGenerator(GpuKernelGenerator):
    def __init__(self, target: Target, ordinal: int) -> None:
        super().__init__(target)
        self._on_device = OnDevice(ordinal)

    def compile(self, sources: dict[str, str]) -> list[Cubin]:
        return compile_kernels({**sources, FETCH: template(f"{FETCH}.cu")}, self.target.arch)

    def load(self, plan: Plan, binaries: list[Cubin]) -> CudaSequence:
        with self._on_device:
            tensors = CudaTensorBuilder(plan, self._on_device.ordinal)  # first, as it starts the device's context
            modules: dict[str, driver.Module] = {}
            for cubin in binaries:
                if not {*plan.sources, FETCH}.isdisjoint(cubin.names):
                    modules |= dict.fromkeys(cubin.names, driver.Module(cubin.image))
            overlaps = self.target.overlaps_launches
            functions = [CudaFunction(launch, modules[launch.name], overlaps) for launch in plan.launches]
            return CudaSequence(functions, tensors, modules[FETCH])
