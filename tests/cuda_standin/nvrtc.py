"""Stands in for cuda.bindings.nvrtc."""

import enum
import pickle
import re
from types import SimpleNamespace

from cuda_standin import machine, native, ptx


class nvrtcResult(enum.IntEnum):
    NVRTC_SUCCESS = 0
    NVRTC_ERROR_COMPILATION = 6


_OK = nvrtcResult.NVRTC_SUCCESS


def nvrtcVersion():
    return _OK, 13, 0


def nvrtcGetSupportedArchs():
    return _OK, [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121]


def nvrtcCreateProgram(src, name, numHeaders, headers, includeNames):
    return _OK, SimpleNamespace(text=src.decode(), log=b"\0", cubin=b"")


def nvrtcCompileProgram(prog, numOptions, options):
    options = [option.decode() for option in options[:numOptions]]
    machine.require("--fmad=false" in options, "only the multiply-adds that a kernel asks for are fused here")
    arch, suffix = re.search(r"-arch=sm_(\d+)(a?)", " ".join(options)).groups()
    try:
        if "wgmma." in prog.text and arch + suffix != "90a":
            raise ptx.CompileError("wgmma needs sm_90a")
        defines = tuple(option for option in options if option.startswith("-D"))
        prog.cubin = pickle.dumps(native.build(prog.text, int(arch), defines))
    except ptx.CompileError as error:
        prog.log = f"{error}\0".encode()
        return (nvrtcResult.NVRTC_ERROR_COMPILATION,)
    return (_OK,)


def _fill(buffer, data):
    machine.require(len(buffer) >= len(data), "the buffer is too small")
    buffer[: len(data)] = data
    return (_OK,)


def nvrtcGetProgramLogSize(prog):
    return _OK, len(prog.log)


def nvrtcGetProgramLog(prog, log):
    return _fill(log, prog.log)


def nvrtcGetCUBINSize(prog):
    return _OK, len(prog.cubin)


def nvrtcGetCUBIN(prog, cubin):
    return _fill(cubin, prog.cubin)


def nvrtcDestroyProgram(prog):
    vars(prog).clear()
    return (_OK,)
