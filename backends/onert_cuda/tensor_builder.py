"""A partition's memory on the GPU, and the copies to and from it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from kernels_cl.devices import refuse_fork
from kernels_cl.plan import Place, Plan, Port
from onert_py.backend.contract import Context, TensorBuilder
from onert_py.errors import BackendError, InputError

# Outputs up to this size are written straight to the host's memory, which is quicker than starting a copy.
LARGEST_DIRECT_OUTPUT = 8 << 10
# One core copies slower than the bus does, so large arrays are staged in pieces of this size, by several.
PIECE = 2 << 20
_copiers = ThreadPoolExecutor(6, "onert-copy")


class OnDevice(threading.local):
    """Makes a device current for a block, and turns CUDA's errors into ours."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._previous = ordinal, list[int]()

    def __enter__(self) -> None:
        refuse_fork("cuda")
        self._previous.append(runtime.getDevice())
        runtime.setDevice(self.ordinal)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if (previous := self._previous.pop()) != self.ordinal:
            runtime.setDevice(previous)
        if isinstance(error, runtime.CUDARuntimeError | cupy.cuda.memory.OutOfMemoryError):
            raise BackendError(f"CUDA failed: {error}") from error


def _pinned(nbytes: int) -> np.ndarray:
    memory = cupy.cuda.PinnedMemory(max(nbytes, 1), runtime.hostAllocPortable | runtime.hostAllocMapped)
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, nbytes)


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _pieces(nbytes: int) -> list[slice]:
    return [slice(start, min(start + PIECE, nbytes)) for start in range(0, nbytes, PIECE)]


class CudaTensorBuilder(TensorBuilder["CudaContext"]):
    def __init__(self, plan: Plan, ordinal: int) -> None:
        self.plan, self.ordinal, self.arena_bytes = plan.without_data(), ordinal, plan.sizes["arena"]
        self.constants = cupy.cuda.Memory(max(plan.sizes["constants"], 1))
        stream = cupy.cuda.Stream(non_blocking=True)
        for place, data in plan.constants.items():
            start = self.constants.ptr + place.offset
            runtime.memcpyAsync(start, data.ctypes.data, data.nbytes, runtime.memcpyHostToDevice, stream.ptr)
        stream.synchronize()

    def new_context(self) -> CudaContext:
        return CudaContext(self)


class CudaContext(Context):
    def __init__(self, tensors: CudaTensorBuilder) -> None:
        plan = self._plan = tensors.plan
        self.on_device = OnDevice(tensors.ordinal)
        self.graph: cupy.cuda.Graph | None = None
        self._direct = plan.sizes["outputs"] <= LARGEST_DIRECT_OUTPUT and not plan.reads_outputs
        self._borrowed: list[cupy.ndarray] = []  # the caller's device arrays, until they have been copied
        with self.on_device:
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._staged = {space: _pinned(plan.sizes[space]) for space in ("inputs", "outputs")}
            self._memory = {
                space: cupy.cuda.Memory(max(plan.sizes[space], 1)) for space in ("inputs", "outputs", "arena")
            }
            self._memory["constants"] = tensors.constants
            self._bases = {space: memory.ptr for space, memory in self._memory.items()}
            self._host = {space: block.ctypes.data for space, block in self._staged.items()}
            if self._direct:
                self._bases["outputs"] = self._host["outputs"]
            self._clear_status()
        self.staged_inputs = [port.view(self._staged["inputs"]) for port in plan.inputs]
        self._outputs = [port.view(self._staged["outputs"]) for port in plan.outputs]
        self._status = plan.status.view(self._staged["outputs"])

    def address(self, place: Place) -> int:
        return self._bases[place.space] + place.offset

    def addresses(self, space: str) -> tuple[int, int]:
        """Of the space on the device, and of its staging area."""
        return self._bases[space], self._host[space]

    def _copy(self, to: int, source: int, nbytes: int) -> None:
        runtime.memcpyAsync(to, source, nbytes, runtime.memcpyDefault, self.stream.ptr)

    def _clear_status(self) -> None:
        runtime.memsetAsync(self.address(self._plan.status.place), 0, 4, self.stream.ptr)

    def copy_in(self, inputs: Sequence[Any]) -> None:
        with self.on_device:
            for array, staged, port in zip(inputs, self.staged_inputs, self._plan.inputs):
                to, source = self.address(port.place), self._host["inputs"] + port.place.offset
                if not isinstance(array, np.ndarray):
                    self._copy(to, self._borrow(array, port).data.ptr, staged.nbytes)
                elif staged.nbytes <= PIECE:
                    np.copyto(staged, array)
                    self._copy(to, source, staged.nbytes)
                else:
                    for piece in _copy_in_pieces(staged, array):
                        self._copy(to + piece.start, source + piece.start, piece.stop - piece.start)

    def _borrow(self, array: Any, port: Port) -> cupy.ndarray:
        # DLPack readies the array on the current stream of its device. That must still be the caller's stream, which
        # is the only record of what is writing a CuPy array.
        try:
            borrowed = cupy.from_dlpack(array)
        except (BufferError, RuntimeError, TypeError) as error:
            raise InputError(f"this {type(array).__name__} cannot be read on the GPU: {error}") from error
        if (borrowed.shape, borrowed.dtype) != (port.shape, port.dtype):
            given = f"{borrowed.dtype}{list(borrowed.shape)}"
            raise InputError(f"a GPU array is {given}, but the model takes {port.dtype}{list(port.shape)}")
        with borrowed.device:
            self._borrowed += [borrowed, borrowed if borrowed.flags.c_contiguous else borrowed.copy()]
            ready = cupy.cuda.get_current_stream().record()
        self.stream.wait_event(ready)
        return self._borrowed[-1]

    def _finish(self, nbytes: int) -> None:
        """Brings the first bytes of the outputs' space, which begin with the status word, to the host."""
        if not self._direct:
            self._copy(self._host["outputs"], self._bases["outputs"], nbytes)
        self.stream.synchronize()
        self._borrowed.clear()
        if code := self._status[0]:
            self._clear_status()
            self._plan.raise_fault(code)

    def copy_out(self) -> list[Any]:
        with self.on_device:
            return self.fetch_outputs()

    def fetch_outputs(self) -> list[Any]:
        """`copy_out`, for a caller that has made the device current."""
        self._finish(self._plan.sizes["outputs"])
        return [staged.copy() if staged.nbytes <= PIECE else _large_copy(staged) for staged in self._outputs]

    def copy_out_on_device(self) -> list[Any]:
        with self.on_device:
            self._finish(4)
            # CuPy's pool orders the reuse of memory by the caller's stream, so that is the one to write it on.
            stream = cupy.cuda.get_current_stream()
            arrays = [cupy.empty(port.shape, port.dtype) for port in self._plan.outputs]
            for array, port in zip(arrays, self._plan.outputs):
                runtime.memcpyAsync(
                    array.data.ptr, self.address(port.place), array.nbytes, runtime.memcpyDefault, stream.ptr
                )
            stream.synchronize()
            return arrays

    def synchronize(self) -> None:
        with self.on_device:
            self.stream.synchronize()


def _copy_in_pieces(to: np.ndarray, source: np.ndarray) -> Iterator[slice]:
    """Yields each range of bytes once it is copied."""
    to, source = _bytes(to), _bytes(source)

    def copy(piece: slice) -> slice:
        np.copyto(to[piece], source[piece])
        return piece

    return _copiers.map(copy, _pieces(to.nbytes))


def _large_copy(staged: np.ndarray) -> np.ndarray:
    array = np.empty_like(staged)
    list(_copy_in_pieces(array, staged))
    return array
