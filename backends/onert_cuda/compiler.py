"""CUDA text to cubins, by NVRTC. It needs no GPU."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from cuda.bindings import nvrtc

from kernels_cl.source import template
from onert_py.errors import BackendError

_SPILLING = re.compile(r"properties for (\w+)\n.* [1-9]\d* bytes spill stores")


class Cubin(NamedTuple):
    names: list[str]
    image: bytes
    log: str


def version(arch: int) -> str:
    """Raises BackendError unless there is an NVRTC that knows this architecture."""
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise BackendError("NVRTC is not installed") from error
    if arch not in nvrtc.nvrtcGetSupportedArchs()[1]:
        raise BackendError(f"NVRTC {major}.{minor} cannot build for sm_{arch}")
    return f"{major}.{minor}"


def compile_kernels(sources: dict[str, str], arch: int, options: Sequence[str] = ()) -> list[Cubin]:
    """A few cubins that hold all the kernels, built side by side."""
    cubins = _compile_batches(sources, arch, options)
    # To fit one more block on a multiprocessor, ptxas spills from about one kernel in a hundred. Only those are given
    # all the registers that they want: given to every kernel, that would cost occupancy.
    spilling = {name for cubin in cubins for name in _SPILLING.findall(cubin.log)} & sources.keys()
    if not spilling:
        return cubins
    kept = [cubin._replace(names=[name for name in cubin.names if name not in spilling]) for cubin in cubins]
    return kept + _compile_batches({name: sources[name] for name in spilling}, arch, [*options, "-DALL_REGISTERS"])


def _compile_batches(sources: dict[str, str], arch: int, options: Sequence[str]) -> list[Cubin]:
    count = min(len(sources), os.cpu_count() or 1)
    names = sorted(sources, key=lambda name: len(sources[name]))
    batches = [{name: sources[name] for name in names[k::count]} for k in range(count)]
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda batch: _compile(batch, arch, options), batches))


def _compile(sources: dict[str, str], arch: int, options: Sequence[str]) -> Cubin:
    text = "\n".join([template("prelude.cu"), *sources.values()])
    # wgmma exists only in sm_90a. Multiply-adds are fused only where the kernels ask for it.
    flags = [
        f"-arch=sm_{arch}{'a' * (arch == 90)}",
        "--fmad=false",
        "--disable-warnings",
        "--ptxas-options=-v",
        *options,
    ]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        raw_log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, raw_log)
        log = raw_log.rstrip(b"\0").decode()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise BackendError(f"NVRTC failed with {status.name}: {log[:2000]}")
        image = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, image)
        return Cubin(list(sources), bytes(image), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
