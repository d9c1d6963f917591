"""What kernel generation knows about a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

OLDEST_ARCH = 75  # the first with tensor cores for bytes


@dataclass(frozen=True)
class Target:
    """The defaults are limits that every OpenCL 1.2 GPU we know of meets."""

    dialect: Literal["opencl", "cuda"] = "opencl"
    name: str = "generic"  # with the driver's version: compiled code and tuning are kept under it
    family: Literal["local", "register"] = "local"
    units: int = 16  # multiprocessors, or cores
    max_threads: int = 256  # in a work-group
    local_bytes: int = 16 << 10  # in a work-group
    alignment: int = 256  # of a tensor in the arena
    vector_bytes: int = 16  # of the register family's vectors
    is_cpu: bool = False
    arch: int = 0  # NVIDIA's compute capability, such as 90, where tensor cores are to be used
    fp16: bool = False  # whether tensors between layers are stored as halves

    @property
    def has_shuffles(self) -> bool:
        return self.dialect == "cuda"

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel starts while the one before it still runs: see AWAIT_INPUTS."""
        return self.dialect == "cuda" and self.arch >= 90


def cuda_target(arch: int, units: int, local_bytes: int, name: str, fp16: bool) -> Target:
    return Target("cuda", name, units=units, max_threads=1024, local_bytes=local_bytes, arch=arch, fp16=fp16)


# (multiprocessors, KiB of shared memory) of a typical card, for generating code with no device present.
TYPICAL_CARDS = {75: (40, 64), 80: (108, 163), 86: (68, 99), 89: (76, 99), 90: (132, 227), 120: (84, 99)}


def typical_cuda_target(arch: int, fp16: bool = False) -> Target:
    units, kibibytes = TYPICAL_CARDS[arch]
    return cuda_target(arch, units, kibibytes << 10, f"sm_{arch}", fp16)
