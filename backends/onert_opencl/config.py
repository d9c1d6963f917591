"""Finds the OpenCL device, and reads its limits."""

from __future__ import annotations

import os
import shutil
import sys
from typing import TYPE_CHECKING, Literal, cast

from kernels_cl.devices import choose_device, forked_after_start
from kernels_cl.target import Target
from onert_py.backend.contract import Config, Device
from onert_py.errors import ConfigError

if TYPE_CHECKING:
    import pyopencl as cl

    from onert_opencl.kernel_generator import OpenClKernelGenerator

_INSTALL = 'install your GPU\'s OpenCL driver, or pip install "onert-py[pocl]" for a CPU device'
# Their local memory is slow or is just the cache, so tiles stay in registers.
_REGISTER_TILE_GPUS = ("mali", "immortalis", "adreno", "powervr")


def _all_devices() -> list[cl.Device]:
    import pyopencl as cl

    if sys.platform == "linux" and "OCL_ICD_VENDORS" not in os.environ:
        # Containers get NVIDIA's library without the file that registers it. A missing library is skipped.
        os.environ.setdefault("OCL_ICD_FILENAMES", "libnvidia-opencl.so.1")
    try:
        platforms = {platform.int_ptr: platform for platform in cl.get_platforms()}  # one may be listed twice
        devices = [device for platform in platforms.values() for device in platform.get_devices()]
    except cl.Error:
        return []
    return [device for device in devices if device.available and device.compiler_available and device.endian_little]


def _is_gpu(device: cl.Device) -> bool:
    import pyopencl as cl

    return bool(device.type & cl.device_type.GPU)


def _is_pocl_cpu(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language" and not _is_gpu(device)


class OpenClConfig(Config):
    id = "opencl"
    supports_sub_tensors = True
    supports_fp16 = True

    def initialize(self) -> str | None:
        if reason := forked_after_start(self.id):
            return reason
        found = self._found = _all_devices()
        if not found:
            return f"there is no OpenCL device: {_INSTALL}"
        # A GPU before a CPU, a discrete one before an integrated one, and then the largest.
        best = max(
            found, key=lambda device: (_is_gpu(device), not device.host_unified_memory, device.max_compute_units)
        )
        number = choose_device([device.name.strip() for device in found], self.options.device, found.index(best))
        if isinstance(number, str):
            return number
        self.cl_device, self.device = found[number], self.devices()[number]
        if _is_pocl_cpu(self.cl_device) and shutil.which("ld") is None:
            return "PoCL needs the linker `ld`: install binutils"  # without it, PoCL aborts the process
        return None

    def devices(self) -> list[Device]:
        return [Device(device.name.strip(), _is_gpu(device)) for device in self._found]

    def target(self) -> Target:
        device, is_cpu = self.cl_device, not self.device.is_gpu
        by_registers = is_cpu or any(name in device.name.lower() for name in _REGISTER_TILE_GPUS)
        return Target(
            "opencl",
            f"{self.device.name}, {device.platform.version}, driver {device.driver_version}",
            family=tile_family("register" if by_registers else "local"),
            units=device.max_compute_units,
            # Drivers report more, but allow it only to kernels with few registers.
            max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0], 256),
            local_bytes=min(device.local_mem_size, 16 << 10 if is_cpu else 64 << 10) - 16,  # NVIDIA keeps a few
            alignment=max(device.mem_base_addr_align // 8, 64),
            vector_bytes=max(4 * device.native_vector_width_float, 16),
            is_cpu=is_cpu,
            fp16=self.options.fp16,
        )

    def kernel_generator(self) -> OpenClKernelGenerator:
        from onert_opencl.kernel_generator import OpenClKernelGenerator, PoclKernelGenerator

        kind = PoclKernelGenerator if _is_pocl_cpu(self.cl_device) else OpenClKernelGenerator
        return kind(self.target(), self.cl_device)


def tile_family(default: Literal["local", "register"]) -> Literal["local", "register"]:
    family = os.environ.get("ONERT_OPENCL_TILES", "").strip() or default
    if family not in ("local", "register"):
        raise ConfigError(f"ONERT_OPENCL_TILES is {family!r}; it must be local or register")
    return cast(Literal["local", "register"], family)
