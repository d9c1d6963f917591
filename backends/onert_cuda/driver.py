"""The driver calls that CuPy lacks: finding cards without starting CuPy, and launches that may overlap."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver

from onert_py.errors import BackendError


def _checked(result: tuple) -> Any:
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise BackendError(f"CUDA failed with {status.name}")
    return values[0] if values else None


class Card(NamedTuple):
    ordinal: int
    name: str
    arch: int
    units: int
    shared_bytes: int


def cards() -> list[Card]:
    """At least one; otherwise a RuntimeError."""
    _checked(driver.cuInit(0))
    return [_card(ordinal) for ordinal in range(_checked(driver.cuDeviceGetCount()))]


def _card(ordinal: int) -> Card:
    device = _checked(driver.cuDeviceGet(ordinal))

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _checked(driver.cuDeviceGetAttribute(key, device))

    name = _checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
    arch = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    return Card(ordinal, name, arch, attribute("MULTIPROCESSOR_COUNT"), attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))


class Module:
    """A cubin on the current device. Whoever holds a graph of its kernels must keep it alive."""

    def __init__(self, cubin: bytes) -> None:
        self._handle = _checked(driver.cuModuleLoadData(cubin))
        weakref.finalize(self, driver.cuModuleUnload, self._handle).atexit = False

    def function(self, name: str, shared_bytes: int) -> Any:
        function = _checked(driver.cuModuleGetFunction(self._handle, name.encode()))
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(driver.cuFuncSetAttribute(function, limit, shared_bytes))
        return function


def launch(
    function: Any, blocks: int, threads: int, shared_bytes: int, arguments: Sequence[int], stream: int, overlaps: bool
) -> None:
    """Arguments are 64 bits wide. With `overlaps` it may start before the previous kernel ends: see AWAIT_INPUTS."""
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes, config.hStream = shared_bytes, stream
    if overlaps:
        attribute = driver.CUlaunchAttribute()
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [attribute], 1
    _checked(driver.cuLaunchKernelEx(config, function, (tuple(arguments), (ctypes.c_void_p,) * len(arguments)), 0))
