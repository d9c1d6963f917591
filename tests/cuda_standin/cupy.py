"""Stands in for cupy: just enough of its arrays to hand them in and out."""

from types import SimpleNamespace

import numpy as np

from cuda_standin import cupy_cuda as cuda
from cuda_standin import machine
from cuda_standin.machine import require

_DL_CPU, _DL_CUDA = 1, 2


class ndarray:
    @classmethod
    def _over(cls, memory, view):
        array = cls()
        array._memory, array._view = memory, view
        array.shape, array.dtype, array.nbytes, array.flags = view.shape, view.dtype, view.nbytes, view.flags
        array.data, array.device = SimpleNamespace(ptr=view.ctypes.data), cuda.Device(memory._block.device)
        return array

    def __getitem__(self, key):
        return self._over(self._memory, self._view[key])

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def copy(self, order="C"):
        copied = empty(self.shape, self.dtype)
        copyto(copied, self)
        return copied

    def get(self, stream=None):
        with self.device:
            (stream or cuda.get_current_stream()).synchronize()
        return self._view.copy()

    def __dlpack_device__(self):
        return _DL_CUDA, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The consumer's stream waits for whichever stream is current: an array does not know which one wrote it."""
        if dl_device == (_DL_CPU, 0):
            return self.get().__dlpack__(max_version=max_version)
        producer, consumer = cuda.get_current_stream()._queue, machine.queue_of(stream or 1)
        if consumer is not producer:
            consumer.wait_for(producer, producer.submitted)
        return self[...]


def empty(shape, dtype=float):
    size, stream = int(np.prod(shape)) * np.dtype(dtype).itemsize, cuda.get_current_stream()
    memory = cuda._Allocation(size, stream.device_id, pool=stream._queue)
    return ndarray._over(memory, memory._block.bytes.view(dtype).reshape(shape))


def _assign(to, values, *sources):
    view, blocks = to._view, tuple(array._memory._block for array in (to, *sources))
    require(all(block.device == cuda.runtime.getDevice() for block in blocks), "an array is on another device")
    cuda.get_current_stream()._queue.submit(machine.Work(lambda _: np.copyto(view, values), blocks))


def copyto(dst, src):
    _assign(dst, src._view, src)


def asarray(a):
    array = empty(a.shape, a.dtype)
    _assign(array, a.copy())
    return array


def from_dlpack(array):
    """The result is ready on the current stream of its own device, which need not be the current device."""
    kind, device = array.__dlpack_device__()
    if kind != _DL_CUDA:
        raise TypeError(f"Unsupported array type: {kind}")
    with cuda.Device(device):
        return array.__dlpack__(stream=cuda.get_current_stream().ptr or 1, max_version=(1, 0), copy=None)
