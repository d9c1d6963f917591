"""Fixtures and helpers for the cuda backend's tests."""

import contextlib
import importlib
import re
from collections import defaultdict

import numpy as np
import pytest

import cuda_standin
import onert_py
from kernels_cl.schedule import schedule, tiles
from onert_py.backend.contract import Options
from onert_py.backend.discovery import load_backend
from onert_py.lowering.forms import Contract

HAS_GPU = not isinstance(load_backend("cuda", Options()), str)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")

PRECISIONS = ["float32", "fp16", "int8"]


def on_archs(*archs):
    """Runs a test on a stand-in of each architecture, or once on the real GPU."""
    return pytest.mark.parametrize("gpu", ["real"] if HAS_GPU else archs, indirect=True)


@pytest.fixture
def standin(monkeypatch, tmp_path):
    """Call it with the cards that the test should find."""
    monkeypatch.setenv("ONERT_CACHE_DIR", str(tmp_path))
    with contextlib.ExitStack() as stack:

        def install(*cards):
            if not cuda_standin.AVAILABLE:
                pytest.skip("the CUDA stand-in needs Linux and g++")
            stack.enter_context(cuda_standin.installed(*cards))

        yield install


@pytest.fixture
def gpu(request, standin):
    """CuPy, for the real GPU if there is one and otherwise for the stand-in."""
    if not HAS_GPU:
        standin(cuda_standin.card(getattr(request, "param", 90)))
    return importlib.import_module("cupy")


@pytest.fixture
def plant(monkeypatch):
    """Call it with a pattern and its replacement, to spoil all CUDA text on its way to the compiler."""
    counts = []

    def spoil(pattern, replacement):
        from cuda.bindings import nvrtc

        def create(source, *rest, original=nvrtc.nvrtcCreateProgram):
            text, count = re.subn(pattern, replacement, source.decode())
            counts.append(count)
            return original(text.encode(), *rest)

        monkeypatch.setattr(nvrtc, "nvrtcCreateProgram", create)

    yield spoil
    assert not counts or any(counts), "the pattern is no longer in the kernels"


def session(model, backend="cuda", **options):
    return onert_py.Session(model, backends=backend, fallback=False, **options)


def made_up_inputs(model, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (rng.standard_normal(x.shape) if x.dtype.kind == "f" else rng.integers(0, 256, x.shape)).astype(x.dtype)
        for x in model.graphs[0].inputs
    ]


def assert_as_on_cpu(outputs, model, inputs, fp16=False):
    for got, expected in zip(outputs, session(model, "cpu").run(inputs), strict=True):
        if expected.dtype.kind == "f":
            slack = (4e-3 if fp16 else 1e-5) * np.abs(expected).max()  # a few roundings of the largest value
            np.testing.assert_allclose(got, expected, rtol=0, atol=slack, strict=True)
        else:
            np.testing.assert_array_equal(got, expected, strict=True)


def cuda_generator(fp16=False):
    return load_backend("cuda", Options(fp16=fp16)).generator


def wrong_tiles(generator, trial):
    """Those whose results differ from the first's."""
    agreement = trial.agreement(generator.load(trial.plan, generator.compile(trial.plan.sources)))
    return [tile for tile, agrees in zip(trial.tiles, agreement, strict=True) if not agrees]


def contraction(model, target):
    """(the model's one Contract kernel, its setting, its tiles by core and feed, the likely best first)."""
    program, setting = schedule(model.graphs[0], target)
    [kernel] = [kernel for kernel in program.kernels if isinstance(kernel, Contract)]
    kinds = defaultdict(list)
    for tile in tiles(kernel, setting):
        kinds[tile.core, tile.feed].append(tile)
    return kernel, setting, dict(kinds)
