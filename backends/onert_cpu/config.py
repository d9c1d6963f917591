"""The backend's identity."""

from __future__ import annotations

import numpy as np

from onert_cpu.kernel_generator import CpuKernelGenerator
from onert_py.backend.contract import Config, Device, KernelGenerator


class CpuConfig(Config):
    id = "cpu"
    supports_dynamic_shapes = True

    def initialize(self) -> str | None:
        self.device = Device(f"NumPy {np.__version__}")
        return None

    def kernel_generator(self) -> KernelGenerator:
        return CpuKernelGenerator()
