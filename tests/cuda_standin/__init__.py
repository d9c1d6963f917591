"""A stand-in for NVIDIA's GPUs, CuPy and cuda.bindings, on which the cuda backend runs unchanged.

The very CUDA text is built by g++ (ptx.py, native.py) and run on the CPU (simulator.cpp, instructions.h). A broken
rule raises Fault. To add a PTX instruction: a row in ptx.INSTRUCTIONS, a function in instructions.h, and its
declaration in device.h.
"""

import contextlib
import shutil
import sys
from types import SimpleNamespace

from cuda_standin import cupy, cupy_cuda, cupy_runtime, driver, machine, nvrtc
from cuda_standin.machine import Card, Fault
from kernels_cl.target import TYPICAL_CARDS

MODULES = {
    "cupy": cupy,
    "cupy.cuda": cupy_cuda,
    "cupy.cuda.runtime": cupy_runtime,
    "cuda.bindings.driver": driver,
    "cuda.bindings.nvrtc": nvrtc,
}
AVAILABLE = sys.platform == "linux" and shutil.which("g++") is not None


def card(arch, **changes):
    units, kibibytes = TYPICAL_CARDS.get(arch, TYPICAL_CARDS[75])
    return Card(f"Stand-in sm_{arch}", arch, units, kibibytes << 10)._replace(**changes)


def _take_modules():
    names = [name for name in sys.modules if name.startswith(("cupy", "cuda.bindings", "onert_cuda"))]
    return {name: sys.modules.pop(name) for name in names}


@contextlib.contextmanager
def installed(*cards):
    """Within the block, onert_cuda is imported afresh and finds these cards."""
    real = _take_modules()
    sys.modules.update(MODULES)
    sys.modules["cuda.bindings"] = SimpleNamespace(driver=driver, nvrtc=nvrtc)
    machine.power_on(cards)
    try:
        yield
    finally:
        _take_modules()
        sys.modules.update(real)
