"""Compiles partitions, or takes them from the disk cache."""

from __future__ import annotations

import ctypes
import functools
import gc
from collections.abc import Callable, Sequence
from typing import NoReturn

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

LARGE_WEIGHTS = 16 << 20  # bytes


class JitFunction(Function[JitContext]):
    """A kernel, or a chain of them that runs strip by strip."""

    def __init__(self, stage: StageInfo, table: np.ndarray) -> None:
        self.stage, self.name, self.operations, self._table = stage, stage.name, stage.operations, table

    @functools.cached_property
    def _own_table(self) -> ctypes.Array:
        words = self._table[self.stage.words].tolist()
        words = words if self.stage.is_shared else [1, 0, 3, *words, 0]
        return (ctypes.c_int64 * len(words))(*words)

    def run(self, context: JitContext) -> None:
        runtime().run_stage(context.words, self._own_table)


class JitSequence(FunctionSequence[JitContext]):
    def bind(self, context: JitContext) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        def fail(code: int) -> NoReturn:
            raise context.fault(code)

        return runtime().bound(ctypes.addressof(context.words), np.empty, tuple(context.tensors.outputs), fail)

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

            executable = compile_graph(partition.graph, *settings, partition.planner)
            if executable.constant_bytes > LARGE_WEIGHTS:
                gc.collect()  # the generator's cycles would keep the weights alive while they are copied
            return executable

        key = "jit", source_digest("onert_jit"), native.compiler_version(), settings, partition.key
        executable = cached(key, compiled)
        tensors = JitTensorBuilder(executable, partition.graph)
        return JitSequence([JitFunction(stage, tensors.table) for stage in executable.stages], tensors)
