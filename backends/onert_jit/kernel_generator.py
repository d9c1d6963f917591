"""Compiles partitions, or takes them from the disk cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from onert_jit import native, repeat
from onert_jit.executable import Executable, StageInfo
from onert_jit.runtime import runtime
from onert_jit.target import Target
from onert_jit.tensor_builder import JitContext, JitTensorBuilder
from onert_py.backend.contract import Function, FunctionSequence, KernelGenerator, Partition, Repetition
from onert_py.cache import cached, source_digest
from onert_py.ir.graph import Operation
from onert_py.lowering.program import why_not_lowered


class JitFunction(Function[JitContext]):
    """A kernel, or a chain of them that runs strip by strip."""

    def __init__(self, stage: StageInfo, table_address: int) -> None:
        self.stage, self.name, self.operations = stage, stage.name, stage.operations
        self._address = table_address + 8 * stage.start

    def run(self, context: JitContext) -> None:
        runtime().run_stage(context.words, self._address)


class JitSequence(FunctionSequence[JitContext]):
    def bind(self, context: JitContext) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        enter, words, specs, empty = runtime().run, context.words, context.tensors.outputs, np.empty

        def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            outputs = [empty(shape, dtype) for shape, dtype in specs]
            if code := enter(words, (*inputs, *outputs)):
                raise context.fault(code)
            return outputs

        return run

    def bind_loop(self, context: JitContext, repetition: Repetition) -> Callable[[Sequence[np.ndarray]], list]:
        return repeat.bind_loop(context, repetition)


class JitKernelGenerator(KernelGenerator):
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads

    def why_unsupported(self, operation: Operation) -> str | None:
        return why_not_lowered(operation)

    def generate(self, partition: Partition) -> JitSequence:
        settings = self.target, self.threads, native.host_triple()

        def compiled() -> Executable:
            from onert_jit.compiler import compile_graph  # a warm start does without it

            return compile_graph(partition.graph, *settings)

        key = "jit", source_digest("onert_jit"), native.compiler_version(), settings, partition.key
        executable = cached(key, compiled)
        tensors = JitTensorBuilder(executable, partition.graph)
        address = tensors.table.ctypes.data
        return JitSequence([JitFunction(stage, address) for stage in executable.stages], tensors)
