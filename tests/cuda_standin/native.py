"""Builds kernels with the host's g++, and runs them in the simulator."""

import ctypes
import functools
import itertools
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from cuda_standin.ptx import CompileError, Entry, translate

_HERE = Path(__file__).parent
_LIBRARY = ["-x", "c++", "-std=c++17", "-w", "-pipe", "-shared", "-fPIC", "-fno-exceptions", "-fno-strict-aliasing"]
# A call to the simulator before each access through a pointer. Optimizing would drop or split some of them.
_KERNELS = [
    "-O0",
    "-nostdlib",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-ffp-contract=off",
    "-fsanitize=kernel-address",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
]
_folder = tempfile.TemporaryDirectory(prefix="cuda-standin-")
_numbers = itertools.count()
_building = threading.Lock()


class Cubin(NamedTuple):
    arch: int
    entries: dict[str, Entry]
    library: bytes


class Region(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("start", "size", "is_constant", "was_written")]


class _Launch(ctypes.Structure):
    _fields_ = [
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_uint64)),
        ("regions", ctypes.POINTER(Region)),
        ("region_count", ctypes.c_uint),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("overlaps", ctypes.c_uint),
    ]


def _new_path():
    return Path(_folder.name, f"{next(_numbers)}.so")


def _gxx(*arguments, text=None):
    result = subprocess.run(["g++", *arguments], input=text, capture_output=True, text=True)
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout


@functools.cache
def _simulator():
    path = _new_path()
    # Fortified longjmp refuses to change stacks.
    _gxx(*_LIBRARY, "-O2", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition", _HERE / "simulator.cpp", "-o", path)
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)  # the kernels find their callbacks in it
    library.run_grid.restype = ctypes.c_char_p
    return library


@functools.cache
def build(text, arch, defines):
    flags = [f"-D__CUDA_ARCH__={arch}0", *defines, "-include", _HERE / "device.h"]
    source, entries = translate(_gxx("-E", "-P", *flags, "-x", "c++", "-", text=text), arch)
    path = _new_path()
    _gxx(*_LIBRARY, *_KERNELS, "-", "-o", path, text=source)
    return Cubin(arch, entries, path.read_bytes())


@functools.cache
def load(library):
    with _building:
        _simulator()
    path = _new_path()
    path.write_bytes(library)
    return ctypes.CDLL(path)


def run(library, name, arguments, regions, grid, block, shared_bytes, overlaps):
    """(the first rule that the kernel broke or None, whether it wrote to each region). One at a time."""
    entry = ctypes.cast(library[f"run_{name}"], ctypes.c_void_p)
    arguments, regions = (ctypes.c_uint64 * len(arguments))(*arguments), (Region * len(regions))(*regions)
    launch = _Launch(entry, arguments, regions, len(regions), grid, block, shared_bytes, overlaps)
    message = _simulator().run_grid(ctypes.byref(launch))
    return message and message.decode(), [region.was_written for region in regions]
