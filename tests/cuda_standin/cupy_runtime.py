"""Stands in for cupy.cuda.runtime."""

import ctypes

from cuda_standin import machine
from cuda_standin.machine import require

memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice, memcpyDefault = 1, 2, 3, 4
hostAllocPortable, hostAllocMapped = 1, 2
# Whether the destination and the source are on a device.
_SIDES = {memcpyHostToDevice: [True, False], memcpyDeviceToHost: [False, True], memcpyDeviceToDevice: [True, True]}


class CUDARuntimeError(RuntimeError):
    pass


def getDevice():
    return machine.current.device


def setDevice(device):
    require(0 <= device < len(machine.cards), "there is no such device")
    machine.current.device, machine.current.has_context = device, True


def _write(queue, to, blocks, action):
    def run(queue):
        action()
        if to:
            to.writers.add(queue.handle)

    queue.submit(machine.Work(run, tuple(filter(None, blocks))))


def memcpyAsync(dst, src, size, kind, stream):
    if size == 0:
        return
    queue, blocks = machine.queue_of(stream), [machine.block_at(address, size) for address in (dst, src)]
    sides = [block is not None and block.device is not None for block in blocks]
    require(any(blocks), "neither side of a copy is memory that CUDA knows")
    require(kind == memcpyDefault or sides == _SIDES[kind], "a copy's kind does not match its memory")
    if None in blocks:
        queue.refuse_capture("a copy of pageable memory")
    # A pageable source is staged before the call returns, and a pageable destination is filled by then.
    source = src if blocks[1] else ctypes.string_at(src, size)
    _write(queue, blocks[0], blocks, lambda: ctypes.memmove(dst, source, size))
    if not blocks[0]:
        queue.synchronize()


def memsetAsync(ptr, value, size, stream):
    block = machine.block_at(ptr, size)
    require(block, "memset of memory that CUDA does not know")
    _write(machine.queue_of(stream), block, [block], lambda: ctypes.memset(ptr, value, size))
