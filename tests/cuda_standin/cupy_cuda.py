"""Stands in for cupy.cuda, and for cupy.cuda.memory within it."""

import ctypes
import time
import weakref

from cuda_standin import cupy_runtime as runtime
from cuda_standin import machine
from cuda_standin.machine import require


class memory:
    class OutOfMemoryError(MemoryError):
        pass


class Device:
    def __init__(self, device=None):
        self.id, self._previous = runtime.getDevice() if device is None else device, []

    def __enter__(self):
        self._previous.append(runtime.getDevice())
        runtime.setDevice(self.id)
        return self

    def __exit__(self, *_):
        runtime.setDevice(self._previous.pop())


class _Allocation:
    def __init__(self, size, device, pool=None):
        self._block = machine.Block(size, device, pool)
        self.ptr, self.size = self._block.start, size
        weakref.finalize(self, self._block.free)


class Memory(_Allocation):
    def __init__(self, size):
        device = machine.runtime_device()
        used = sum(block.size for block in machine.live_blocks() if block.device == device)
        if used + size > machine.cards[device].memory_bytes:
            raise runtime.CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        super().__init__(size, device)


class PinnedMemory(_Allocation):
    def __init__(self, size, flags=0):
        machine.runtime_device()
        super().__init__(size, None)


class PinnedMemoryPointer:
    def __new__(cls, mem, offset):
        # Before Python 3.12 a class cannot offer a buffer by itself.
        view = (ctypes.c_char * (mem.size - offset)).from_address(mem.ptr + offset)
        view.mem, view.ptr = mem, mem.ptr + offset
        return view


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._device, self._timed = machine.runtime_device(), not disable_timing
        self._place, self._time = None, None

    def synchronize(self):
        queue, count = self._place
        queue.run_until(count)


def get_elapsed_time(start_event, end_event):
    require(all(event._timed and event._time for event in (start_event, end_event)), "an event has no time yet")
    return 1000 * (end_event._time - start_event._time)


class Graph:
    """As in CuPy, it keeps neither memory nor modules alive."""

    def launch(self, stream=None):
        queue = (stream or get_current_stream())._queue
        require(queue.device == self._device, "the graph is another device's")
        for work in self._work:
            queue.submit(work)


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        require(null or non_blocking, "streams that wait for the default one are not simulated")
        self.device_id = machine.runtime_device()
        self._queue = machine.default_queues[self.device_id] if null else machine.Queue(self.device_id)
        self.ptr = 0 if null else self._queue.handle

    def __enter__(self):
        require(self.device_id == runtime.getDevice(), "the stream is not the current device's")
        machine.current.streams[self.device_id].append(self)
        return self

    def __exit__(self, *_):
        machine.current.streams[self.device_id].pop()

    def synchronize(self):
        self._queue.synchronize()

    def record(self, event=None):
        event, queue = event or Event(disable_timing=True), self._queue
        require(event._device == queue.device, "the event is not of the stream's device")
        queue.refuse_capture("an event (which is not simulated there)")
        event._time = None
        queue.submit(machine.Work(lambda _: setattr(event, "_time", time.perf_counter())))
        event._place = queue, queue.submitted
        return event

    def wait_event(self, event):
        self._queue.refuse_capture("waiting for work outside the graph")
        self._queue.wait_for(*event._place)

    def begin_capture(self, mode=None):
        require(self.ptr, "the default stream cannot be captured")
        self._queue.refuse_capture("a second capture")
        self._queue.captured = []

    def end_capture(self):
        require(self._queue.captured is not None, "no capture has begun")
        graph = Graph()
        graph._device, graph._work, self._queue.captured = self.device_id, self._queue.captured, None
        return graph


def get_current_stream(device_id=-1):
    with Device(runtime.getDevice() if device_id == -1 else device_id) as device:
        stack = machine.current.streams[device.id]
        return stack[-1] if stack else Stream(null=True)
