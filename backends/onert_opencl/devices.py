"""Finds the OpenCL devices."""

from __future__ import annotations

import contextlib
import os
import sys

import pyopencl as cl

from onert_py.locks import once

NVIDIA_LIBRARY = "libnvidia-opencl.so.1"


def all_devices() -> list[cl.Device]:
    if sys.platform == "linux" and "OCL_ICD_VENDORS" not in os.environ:
        # Containers get NVIDIA's library without the file that registers it. A missing library is skipped.
        os.environ.setdefault("OCL_ICD_FILENAMES", NVIDIA_LIBRARY)
    platforms, devices = [], list[cl.Device]()
    with contextlib.suppress(cl.Error):  # there is no driver
        platforms = cl.get_platforms()
    for platform in dict.fromkeys(platforms):  # a library that is also registered is listed twice
        with contextlib.suppress(cl.Error):  # a driver without its hardware must not hide the others
            devices += filter(_is_usable, platform.get_devices())
    return devices


def _is_usable(device: cl.Device) -> bool:
    return bool(device.available and device.compiler_available and device.endian_little)


def is_gpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.GPU)


def shares_host_memory(device: cl.Device) -> bool:
    return bool(device.host_unified_memory)


def nvidia_arch(device: cl.Device) -> int:
    """The compute capability, such as 90; 0 for another maker's device."""
    if "cl_nv_device_attribute_query" not in device.extensions:
        return 0
    return 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv


def preference(device: cl.Device) -> tuple[bool, bool, int]:
    """A GPU before a CPU, a discrete one before an integrated one, and then the largest."""
    return is_gpu(device), not shares_host_memory(device), device.max_compute_units


@once
def with_cores(device: cl.Device, cores: int) -> cl.Device:
    """That many of a CPU's cores as a device, or all of them if the driver cannot divide it."""
    equally = cl.device_partition_property.EQUALLY
    if cores >= device.max_compute_units or equally not in device.partition_properties:
        return device
    return device.create_sub_devices([equally, cores])[0]
