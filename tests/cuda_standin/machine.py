"""The simulated GPUs: their memory, their streams, and each thread's current device.

Work is done as late as CUDA allows: when the host waits for it. So a missing wait always shows.
"""

import collections
import itertools
import threading
import weakref
from typing import NamedTuple

import numpy as np

POISON = 0xFF  # NaN, as floats or halves
ALIGNMENT = 256  # all that cudaMalloc promises


class Fault(BaseException):
    """A broken rule, whether CUDA would report it or misbehave in silence. No `except Exception` can swallow it."""


def require(condition, message):
    if not condition:
        raise Fault(message)


class Card(NamedTuple):
    name: str
    arch: int
    units: int
    shared_bytes: int
    memory_bytes: int = 1 << 30


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.has_context = False  # the runtime's calls make one current; the driver's need one
        self.streams = collections.defaultdict(list)  # CuPy's stack of current streams, by device


cards, default_queues, current = [], [], _Current()
lock = threading.RLock()
handles = itertools.count(100)
_blocks, _queues = {}, weakref.WeakValueDictionary()


def power_on(installed):
    global current
    cards[:], current = installed, _Current()
    default_queues[:] = [Queue(device) for device in range(len(cards))]


def runtime_device():
    current.has_context = True
    return current.device


class Block:
    """An allocation. `device` is None for pinned host memory; `pool` is the queue whose memory pool it is from."""

    def __init__(self, size, device, pool=None):
        raw = np.full(size + 2 * ALIGNMENT, POISON, np.uint8)
        skip = (ALIGNMENT - raw.ctypes.data) % (2 * ALIGNMENT)
        self.bytes = raw[skip : skip + size]
        self.start, self.size, self.device, self.pool = raw.ctypes.data + skip, size, device, pool
        self.freed, self.writers = False, set()  # the handles of queues, or "kernel"
        _blocks[self.start] = self

    def free(self):
        self.freed = True
        del _blocks[self.start]

    def check_use(self, queue):
        """Freeing waits for the device, but a pool hands its memory out again at once, in the order of one stream."""
        require(not self.freed or self.pool in (None, queue), "an array was freed while another stream still used it")


def live_blocks():
    return list(_blocks.copy().values())


def block_at(address, size=0):
    """The allocation that holds these bytes, or None for pageable host memory."""
    block = next((b for b in live_blocks() if b.start <= address <= b.start + b.size), None)
    require(block is None or address + size <= block.start + block.size, "out of bounds: a copy overruns its memory")
    return block


class Work(NamedTuple):
    action: object  # called with the queue
    needs: tuple = ()  # blocks and modules, which a graph does not keep alive


class Queue:
    """A stream. Every one is non-blocking: none waits for the default stream."""

    def __init__(self, device):
        self.device, self.handle = device, next(handles)
        self.captured = None  # a list of work, during a capture
        self.submitted = self.finished = 0
        self._work = collections.deque()
        _queues[self.handle] = self

    def submit(self, work):
        require(not any(item.freed for item in work.needs), "work uses memory or a module that was freed")
        with lock:
            if self.captured is None:
                self._work.append(work)
                self.submitted += 1
            else:
                self.captured.append(work)

    def run_until(self, count):
        with lock:
            while self.finished < count:
                work = self._work.popleft()
                self.finished += 1
                for item in work.needs:
                    item.check_use(self)
                work.action(self)

    def synchronize(self):
        self.refuse_capture("synchronizing")
        self.run_until(self.submitted)

    def refuse_capture(self, what):
        require(self.captured is None, f"{what} is not permitted during a capture")

    def wait_for(self, other, count):
        self.submit(Work(lambda _: other.run_until(count)))


def queue_of(handle):
    if handle in (0, 1):  # 1 is the default stream's name in DLPack
        return default_queues[current.device]
    require(handle in _queues, "the stream was destroyed")
    return _queues[handle]
