"""What PoCL, the OpenCL driver for CPUs, needs before it can build a kernel."""

from __future__ import annotations

import ctypes
import shutil
from pathlib import Path

import pyopencl as cl

from onert_opencl.devices import is_gpu

# What the PoCL from pip links each kernel with. Those from other sources depend on what they need.
_LINKED_LIBRARIES = (("lib*/gcc/*/*/libgcc.a",), ("lib*/libc.so", "lib/*-linux-gnu/libc.so"))
SYSTEM = Path("/usr")

# The one build that pip has, and where its device structure keeps `llvm_cpu`.
_PIP_BUILD = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_CPU_NAME_OFFSET = 640
# What its built-in functions were compiled for, by the floats in a vector. PoCL keeps a pointer to these bytes.
_LIBRARY_CPUS = {16: b"skylake-avx512", 8: b"haswell"}


def is_pocl_cpu(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language" and not is_gpu(device)


def _is_from_pip() -> bool:
    return (Path(cl.__file__).parent / ".libs" / "pocl.icd").exists()


def name_unknown_cpu(device: cl.Device) -> None:
    """The LLVM in pip's PoCL calls a newer processor, such as Zen 5, "generic", and then refuses to compile for that.

    Later releases choose by instruction set, as this does. That one has no setting for it, so its field is written.
    """
    is_unnamed = device.version.endswith("x86_64-unknown-linux-gnu-generic")
    if is_unnamed and device.platform.version == _PIP_BUILD and _is_from_pip():
        name = ctypes.c_char_p.from_address(device.int_ptr + _CPU_NAME_OFFSET)
        if name.value == b"generic":
            name.value = _LIBRARY_CPUS.get(device.native_vector_width_float, b"x86-64")


def why_cannot_link() -> str | None:
    """PoCL aborts the process when linking a kernel fails."""
    libraries = (any(any(SYSTEM.glob(pattern)) for pattern in patterns) for patterns in _LINKED_LIBRARIES)
    if shutil.which("ld") and (not _is_from_pip() or all(libraries)):
        return None
    return "PoCL links kernels with `ld` and the C libraries: install them, as by `apt install gcc libc6-dev`"
