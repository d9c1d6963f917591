"""Stands in for cuda.bindings.driver."""

import ctypes
import enum
import math
import pickle
from dataclasses import dataclass, field
from types import SimpleNamespace

from cuda_standin import machine, native
from cuda_standin.machine import require

_MOST_BLOCKS, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
_DEFAULT_SHARED_BYTES = 48 << 10


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_NO_DEVICE = 100


class CUdevice_attribute(enum.IntEnum):
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


class CUfunction_attribute(enum.IntEnum):
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class CUlaunchAttributeID(enum.IntEnum):
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6


@dataclass(slots=True, kw_only=True)
class CUlaunchAttributeValue:
    programmaticStreamSerializationAllowed: int = 0


@dataclass(slots=True, kw_only=True)
class CUlaunchAttribute:
    id: int = 0
    value: CUlaunchAttributeValue = field(default_factory=CUlaunchAttributeValue)


@dataclass(slots=True, kw_only=True)
class CUlaunchConfig:
    gridDimX: int = 0
    gridDimY: int = 0
    gridDimZ: int = 0
    blockDimX: int = 0
    blockDimY: int = 0
    blockDimZ: int = 0
    sharedMemBytes: int = 0
    hStream: int = 0
    attrs: tuple = ()
    numAttrs: int = 0


_OK = CUresult.CUDA_SUCCESS


def cuInit(Flags):
    return (_OK if machine.cards else CUresult.CUDA_ERROR_NO_DEVICE,)


def cuDeviceGetCount():
    return _OK, len(machine.cards)


def cuDeviceGet(ordinal):
    return _OK, ordinal


def cuDeviceGetName(length, dev):
    return _OK, (machine.cards[dev].name.encode() + b"\0").ljust(length)


def cuDeviceGetAttribute(attrib, dev):
    card = machine.cards[dev]
    return _OK, dict(zip(CUdevice_attribute, (card.units, *divmod(card.arch, 10), card.shared_bytes)))[attrib]


class _Module:
    def __init__(self, cubin, device):
        self.device, self.freed, self.library = device, False, native.load(cubin.library)
        self.functions = {
            name: SimpleNamespace(name=name, entry=entry, module=self, shared_bytes=_DEFAULT_SHARED_BYTES)
            for name, entry in cubin.entries.items()
        }

    def check_use(self, queue):
        pass  # unloading waits for the device


def _context():
    require(machine.current.has_context, "this thread has no current context")
    return machine.current.device


def cuModuleLoadData(image):
    cubin, device = pickle.loads(image), _context()
    require(cubin.arch == machine.cards[device].arch, "the cubin is for another device")
    return _OK, _Module(cubin, device)


def cuModuleUnload(hmod):
    hmod.freed = True
    return (_OK,)


def cuModuleGetFunction(hmod, name):
    require(name.decode() in hmod.functions, "the module has no such kernel")
    return _OK, hmod.functions[name.decode()]


def cuFuncSetAttribute(hfunc, attrib, value):
    require(value <= machine.cards[hfunc.module.device].shared_bytes, "more shared memory than the device has")
    hfunc.shared_bytes = value
    return (_OK,)


def cuLaunchKernelEx(config, f, kernelParams, extra):
    device, queue = _context(), machine.queue_of(config.hStream)
    require(device == f.module.device == queue.device, "the kernel or the stream is not the current device's")
    grid = config.gridDimX, config.gridDimY, config.gridDimZ
    block = config.blockDimX, config.blockDimY, config.blockDimZ
    shared_bytes = config.sharedMemBytes
    require(
        all(1 <= n <= most for n, most in zip(grid + block, _MOST_BLOCKS + _MOST_THREADS)), "a size past the limits"
    )
    require(math.prod(block) <= min(f.entry.most_threads, 1024), "more threads than the kernel's launch bounds")
    require(shared_bytes <= f.shared_bytes, "more shared memory than the kernel was allowed")
    overlaps = any(item.value.programmaticStreamSerializationAllowed for item in config.attrs[: config.numAttrs])
    require(not overlaps or machine.cards[device].arch >= 90, "launches overlap only from sm_90 on")

    arguments = [kind(value) for value, kind in zip(*kernelParams, strict=True)]
    require(list(map(ctypes.sizeof, arguments)) == f.entry.widths, "wrong count or widths of arguments")
    slots = [int.from_bytes(bytes(argument), "little") for argument in arguments]
    blocks = list({machine.block_at(slot) for slot, kind in zip(slots, f.entry.parameters) if "*" in kind})
    require(None not in blocks, "a pointer is to memory that was freed, or that no GPU can reach")
    require(all(item.device in (device, None) for item in blocks), "a pointer is to another device's memory")

    def run(queue):
        # Constant is what neither the host nor anything earlier in this stream can be writing.
        constant = [item.device is not None and item.writers.isdisjoint(("kernel", queue.handle)) for item in blocks]
        regions = [native.Region(item.start, item.size, flag) for item, flag in zip(blocks, constant)]
        broken, written = native.run(f.module.library, f.name, slots, regions, grid, block, shared_bytes, overlaps)
        require(not broken, f"{f.name}: {broken}")
        for item, flag in zip(blocks, written):
            item.writers.update(["kernel"] * flag)

    queue.submit(machine.Work(run, (f.module, *blocks)))
    return (_OK,)
