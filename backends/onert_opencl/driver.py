"""What all calls to the driver share: its contexts, its errors and building a program."""

from __future__ import annotations

import warnings

import pyopencl as cl

from kernels_cl.devices import refuse_fork
from onert_opencl.devices import nvidia_arch
from onert_py.errors import BackendError
from onert_py.locks import once


class _DriverErrors:
    """Turns the driver's errors into ours, and keeps a forked process out."""

    def __enter__(self) -> None:
        refuse_fork("opencl")

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, cl.Error):
            raise BackendError(f"OpenCL failed: {str(error)[:2000]}") from error


driver_errors = _DriverErrors()


@once
def driver_context(device: cl.Device) -> cl.Context:
    return cl.Context([device])


def build_options(device: cl.Device) -> list[str]:
    options = ["-w"]
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if arch := nvidia_arch(device):
        if arch >= 61:
            options.append("-DHAS_DP4A")
    elif "cl_khr_integer_dot_product" in device.extensions and device.version.startswith("OpenCL 3"):
        options.append("-cl-std=CL3.0")
    return options


def build(device: cl.Device, code: str | bytes) -> cl.Program:
    """From source text, or from a binary that this device made."""
    context = driver_context(device)
    program = cl.Program(context, code) if isinstance(code, str) else cl.Program(context, [device], [code])
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return program.build(build_options(device), cache_dir=False)
