"""Made-up devices, which compute as cpu does."""

import time
from dataclasses import dataclass, field

import pytest

from onert_cpu.config import CpuConfig
from onert_cpu.kernel_generator import CpuKernelGenerator, NumPySequence
from onert_py.backend import discovery
from onert_py.backend.contract import Device, Function, FunctionSequence, Speed

JIT = Speed(1e-6, 5e-8, 80e9, 320e9, 50e9, fuses=True)
GPU = Speed(25e-6, 2.2e-6, 13e12, 85e12, 2.5e12, 16e9, start=1.0, fuses=True)


class Hooked(Function):
    def __init__(self, function, plugin):
        self.name, self.operations, self.function, self.plugin = function.name, function.operations, function, plugin

    def run(self, context):
        self.plugin.hook("run")
        if seconds := self.plugin.delays.get(self.function.operation.op.name):
            time.sleep(seconds)
        self.function.run(context)


@dataclass
class Plugin:
    """An entry point. `hook` is told of each "start", "generate", "context" and "run", and may raise."""

    refuses: list = field(default_factory=list)
    missing: str | None = None
    is_gpu: bool = False
    speed: Speed = JIT
    speed_once_started: Speed | None = None
    delays: dict = field(default_factory=dict)  # seconds by operator
    hook: object = lambda event: None

    def load(plugin):
        class Generator(CpuKernelGenerator):
            def why_unsupported(self, operation):
                return "it is refused" if operation.op.name in plugin.refuses else None

            def generate(self, partition):
                plugin.hook("generate")
                plain: NumPySequence = super().generate(partition)
                new_context = plain.tensors.new_context
                plain.tensors.new_context = lambda: plugin.hook("context") or new_context()
                return FunctionSequence([Hooked(function, plugin) for function in plain.functions], plain.tensors)

        class Config(CpuConfig):
            def initialize(self):
                plugin.hook("start")
                self.device = Device("made up", plugin.is_gpu)
                return plugin.missing

            def speed(self):
                return (hasattr(self, "device") and plugin.speed_once_started) or plugin.speed

            def kernel_generator(self):
                return Generator()

        return Config


@pytest.fixture
def plugins(monkeypatch, tmp_path):
    """The installed backends, which a test may change. It runs in an empty folder, with an empty cache."""
    found = {
        "cuda": Plugin(missing="install a driver", speed=GPU),
        "opencl": Plugin(["ABS"], speed=GPU),
        "jit": Plugin(),
        "cpu": Plugin(speed=Speed()),
    }
    monkeypatch.setattr(discovery, "plugins", lambda: found)
    monkeypatch.setenv("ONERT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return found
