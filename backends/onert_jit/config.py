"""The `jit` backend: native code for the CPU, generated through LLVM."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

from onert_jit.target import AVX512_VNNI, choose_target
from onert_py.backend.contract import Config, Device, KernelGenerator, Speed

# More threads than this seldom help one inference, and each costs every meeting some time.
MOST_DEFAULT_THREADS = 8
_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1


def usable_cores() -> int:
    """What the affinity mask and a container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no such files, or a quota of "max"
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


class JitConfig(Config):
    id = "jit"
    supports_sub_tensors = True
    target = AVX512_VNNI  # until `initialize` has looked

    def initialize(self) -> str | None:
        if os.name != "posix":
            return "it runs only on Linux and macOS"
        try:
            from onert_jit import native
        except (ImportError, OSError) as error:
            return f"llvmlite cannot be loaded ({error}); install it with `pip install llvmlite`"
        if native.architecture(native.host_triple()) not in ("x86_64", "aarch64"):
            return "it runs only on x86-64 and AArch64"
        name, features = native.host_processor()
        self.target = choose_target(name, features)
        self.device = Device(f"{name} ({self.target.name})")
        return None

    def kernel_generator(self) -> KernelGenerator:
        from onert_jit.kernel_generator import JitKernelGenerator
        from onert_jit.runtime import MOST_THREADS

        return JitKernelGenerator(self.target, min(self._threads(), MOST_THREADS))

    def speed(self) -> Speed:
        floats = 5e9 * self.target.lanes
        return Speed(
            call=1e-6,
            kernel=5e-8,
            float_rate=floats,
            integer_rate=floats * (4 if self.target.byte_dot else 1.5),
            memory_rate=100e9,
            parallel=self._threads() ** 0.75,
            fuses=True,
        )

    def _threads(self) -> int:
        """Threads beyond the cores would only take turns."""
        return min(self.options.threads or MOST_DEFAULT_THREADS, usable_cores())
