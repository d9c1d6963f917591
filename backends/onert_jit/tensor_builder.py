"""A partition's memory: its code, constants and call table, which runs share, and the contexts that they do not."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
from collections.abc import Sequence

import numpy as np

from onert_jit import native
from onert_jit.executable import RUNTIME_FUNCTIONS, Executable
from onert_jit.runtime import runtime
from onert_py.backend.contract import Context, TensorBuilder
from onert_py.errors import InputError
from onert_py.ir.graph import Graph

HUGE_PAGE = 2 << 20


def _allocate(nbytes: int) -> np.ndarray:
    """Zeroed, aligned bytes. Large ones lie in huge pages where the system has them, which spreads them evenly over
    the caches and saves address translations."""
    unit = HUGE_PAGE if nbytes > HUGE_PAGE // 8 else mmap.PAGESIZE
    pages = mmap.mmap(-1, (nbytes // unit + 2) * unit, mmap.MAP_PRIVATE)
    if unit == HUGE_PAGE:
        with contextlib.suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return memory[-memory.ctypes.data % unit :][:nbytes]


class JitTensorBuilder(TensorBuilder["JitContext"]):
    def __init__(self, executable: Executable, graph: Graph) -> None:
        self.arena_bytes, self.faults = executable.arena_bytes, executable.faults
        self.input_count = len(graph.inputs)
        self.inputs = [(operand.shape, operand.dtype) for operand in graph.inputs]
        self.outputs = [(operand.shape, operand.dtype) for operand in graph.outputs]

        self.constants = _allocate(executable.constant_bytes)
        while executable.constants:  # each is let go once it is copied, so that weights are never held twice
            offset, data = executable.constants.pop()
            self.constants[offset : offset + data.nbytes] = data.reshape(-1).view(np.uint8)

        names = [f"kernel{k}" for k in range(executable.function_count)]
        self._library = native.load(executable.code, names)
        addresses = [runtime().library[name] for name in RUNTIME_FUNCTIONS] + [self._library[name] for name in names]
        self.table = executable.table.copy()
        self.table[executable.function_words] = np.take(addresses, self.table[executable.function_words])

    def new_context(self) -> JitContext:
        return JitContext(self)


class JitContext(Context):
    """Kernels read the caller's inputs and write fresh outputs where they lie; nothing is copied."""

    def __init__(self, tensors: JitTensorBuilder) -> None:
        self.tensors, self.arena = tensors, _allocate(tensors.arena_bytes)
        arrays = tensors.input_count + len(tensors.outputs)
        header = (
            tensors.table.ctypes.data,
            runtime().pool,
            arrays,
            self.arena.ctypes.data,
            tensors.constants.ctypes.data,
        )
        self.words = (ctypes.c_int64 * (len(header) + arrays))(*header)
        self._arrays: tuple[np.ndarray, ...] = ()

    def copy_in(self, inputs: Sequence[np.ndarray]) -> None:
        self._arrays = (*inputs, *(np.empty(shape, dtype) for shape, dtype in self.tensors.outputs))
        runtime().attach(self.words, self._arrays)

    def copy_out(self) -> list[np.ndarray]:
        status = self.arena[:4].view(np.int32)
        code, status[0] = int(status[0]), 0
        if code:
            raise self.fault(code)
        return [array.copy() for array in self._arrays[self.tensors.input_count :]]

    def fault(self, code: int) -> InputError:
        return InputError(self.tensors.faults[code - 1])
