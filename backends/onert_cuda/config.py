"""Finds the NVIDIA GPU."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

from kernels_cl.devices import choose_device, forked_after_start
from kernels_cl.target import OLDEST_ARCH, TYPICAL_CARDS, cuda_target, typical_cuda_target
from onert_py.backend.contract import Config, Device, Emitter, Speed
from onert_py.errors import BackendError, ConfigError

if TYPE_CHECKING:
    from onert_cuda.kernel_generator import CudaKernelGenerator

_INSTALL = 'pip install "onert-py[cuda13]" (or [cuda12], for a driver older than 580)'


class CudaConfig(Config):
    id = "cuda"
    supports_sub_tensors = True
    supports_fp16 = True
    supports_tuning = True
    dlpack_device_type = 2  # kDLCUDA

    def initialize(self) -> str | None:
        if importlib.util.find_spec("cupy") is None:
            return f"CuPy is not installed: {_INSTALL}"
        if reason := forked_after_start(self.id):
            return reason
        try:
            from onert_cuda import compiler, driver

            self._cards = driver.cards()
        except ImportError as error:
            return f"{error}: {_INSTALL}"
        except RuntimeError as error:
            return f"no NVIDIA GPU can be used ({error}); it needs a GPU and NVIDIA's driver"
        # Among several, the newest and then the largest.
        best = max(self._cards, key=lambda card: (card.arch, card.units))
        number = choose_device([card.name for card in self._cards], self.options.device, self._cards.index(best))
        if isinstance(number, str):
            return number
        self.card = self._cards[number]
        if self.card.arch < OLDEST_ARCH:
            return f"{self.card.name} is sm_{self.card.arch}, older than sm_{OLDEST_ARCH}; opencl can run on it"
        try:
            self._compiler = compiler.version(self.card.arch)
        except BackendError as error:
            return f"{error}: {_INSTALL}"
        self.device = self.devices()[number]
        return None

    def devices(self) -> list[Device]:
        return [Device(card.name, is_gpu=True) for card in self._cards]

    def speed(self) -> Speed:
        """Measured on an H100, which has 132 multiprocessors."""
        share = self.card.units / 132 if hasattr(self, "card") else 1.0
        floats = 50e12 if self.options.fp16 else 13e12
        return Speed(25e-6, 2.2e-6, floats * share, 85e12 * share, 2.5e12 * share, 16e9, start=1.0, fuses=True)

    def emitter(self, architecture: str | None) -> Emitter:
        from kernels_cl.emitter import GpuEmitter

        # The default is the oldest, whose text builds for all.
        known, wanted = {f"sm_{arch}": arch for arch in TYPICAL_CARDS}, architecture or f"sm_{OLDEST_ARCH}"
        if wanted not in known:
            raise ConfigError(f"unknown architecture {wanted!r}; cuda has {', '.join(known)}")
        return GpuEmitter(typical_cuda_target(known[wanted], self.options.fp16))

    def kernel_generator(self) -> CudaKernelGenerator:
        from onert_cuda.kernel_generator import CudaKernelGenerator

        card, name = self.card, f"{self.card.name}, NVRTC {self._compiler}"
        target = cuda_target(card.arch, card.units, card.shared_bytes, name, self.options.fp16)
        return CudaKernelGenerator(target, card.ordinal)
