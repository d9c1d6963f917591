"""Chooses the OpenCL device, and reads its limits."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Literal, cast

from kernels_cl.devices import choose_device, forked_after_start
from kernels_cl.target import OLDEST_ARCH, Target
from onert_py.backend.contract import Config, Device, Emitter, Speed
from onert_py.errors import ConfigError

if TYPE_CHECKING:
    from onert_opencl.kernel_generator import OpenClKernelGenerator

_INSTALL = 'install your GPU\'s OpenCL driver, or pip install "onert-py[pocl]" for a CPU device'
# Their local memory is slow or is just the cache, so tiles stay in registers.
_REGISTER_TILE_GPUS = ("mali", "immortalis", "adreno", "powervr")


class OpenClConfig(Config):
    id = "opencl"
    supports_sub_tensors = True
    supports_fp16 = True
    supports_tuning = True

    def initialize(self) -> str | None:
        if reason := forked_after_start(self.id):
            return reason
        from onert_opencl import devices, pocl

        found = devices.all_devices()
        if not found:
            return f"there is no OpenCL device: {_INSTALL}"
        self._devices = [Device(device.name.strip(), devices.is_gpu(device)) for device in found]
        best = found.index(max(found, key=devices.preference))
        number = choose_device([device.name for device in self._devices], self.options.device, best)
        if isinstance(number, str):
            return number
        self.cl_device, self.device = found[number], self._devices[number]
        self._is_pocl = pocl.is_pocl_cpu(self.cl_device)
        if self._is_pocl:
            pocl.name_unknown_cpu(self.cl_device)
        if self.options.threads and not self.device.is_gpu:
            self.cl_device = devices.with_cores(self.cl_device, self.options.threads)
        return pocl.why_cannot_link() if self._is_pocl else None

    def devices(self) -> list[Device]:
        return self._devices

    def speed(self) -> Speed:
        """From PoCL and an H100. The figures for integrated GPUs are a guess."""
        device = getattr(self, "cl_device", None)
        units = device.max_compute_units if device else 132
        if device and not self.device.is_gpu:
            return Speed(40e-6, 5e-6, 30e9 * units, 30e9 * units, 15e9 * units, 10e9, start=0.1, fuses=True)
        if device and device.host_unified_memory:  # their makers mean very different things by a unit
            return Speed(150e-6, 17e-6, 200e9, 200e9, 30e9, 10e9, start=0.3, fuses=True)
        return Speed(80e-6, 7e-6, 60e9 * units, 120e9 * units, 12e9 * units, 12e9, start=0.3, fuses=True)

    def target(self) -> Target:
        from onert_opencl.devices import nvidia_arch

        device, is_cpu = self.cl_device, not self.device.is_gpu
        by_registers = is_cpu or any(name in device.name.lower() for name in _REGISTER_TILE_GPUS)
        family, arch = tile_family("register" if by_registers else "local"), nvidia_arch(device)
        return Target(
            "opencl",
            f"{self.device.name}, {device.platform.version}, driver {device.driver_version}",
            family=family,
            units=device.max_compute_units,
            # Drivers report more, but allow it only to kernels with few registers.
            max_threads=power_of_two_below(min(device.max_work_group_size, device.max_work_item_sizes[0], 256)),
            local_bytes=min(device.local_mem_size, 16 << 10 if is_cpu else 64 << 10) - 16,  # NVIDIA keeps a few
            alignment=max(device.mem_base_addr_align // 8, 64),
            vector_bytes=max(4 * device.native_vector_width_float, 16) if is_cpu else 16,
            is_cpu=is_cpu,
            arch=arch if arch >= OLDEST_ARCH and family == "local" else 0,
            fp16=self.options.fp16,
        )

    def emitter(self, architecture: str | None) -> Emitter:
        from kernels_cl.emitter import GpuEmitter

        if architecture not in (None, "local", "register"):
            raise ConfigError(f"unknown architecture {architecture!r}; opencl has local and register")
        family = cast(Literal["local", "register"], architecture or tile_family("local"))
        return GpuEmitter(Target(family=family, fp16=self.options.fp16))

    def kernel_generator(self) -> OpenClKernelGenerator:
        from onert_opencl.kernel_generator import OpenClKernelGenerator, PoclKernelGenerator

        kind = PoclKernelGenerator if self._is_pocl else OpenClKernelGenerator
        return kind(self.target(), self.cl_device)


def power_of_two_below(value: int) -> int:
    """The greatest power of two that is at most `value`."""
    return 1 << (value.bit_length() - 1)


def tile_family(default: Literal["local", "register"]) -> Literal["local", "register"]:
    family = os.environ.get("ONERT_OPENCL_TILES", "").strip() or default
    if family not in ("local", "register"):
        raise ConfigError(f"ONERT_OPENCL_TILES is {family!r}; it must be local or register")
    return cast(Literal["local", "register"], family)
