"""Fixtures for the cuda backend's tests, which name this module in `pytest_plugins`. PYTEST_DONT_REWRITE"""

import contextlib
import importlib

import numpy as np
import pytest

import cuda_standin
import onert_py
from gpu_cases import trials
from onert_py.backend.contract import Options
from onert_py.backend.discovery import load_backend

HAS_GPU = not isinstance(load_backend("cuda", Options()), str)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")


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


def wrong_tiles(model, per_kind, fp16=False):
    """Tries some tiles of every kind on each kernel. Returns (all that were tried, those whose results differ)."""
    generator, tried, wrong = load_backend("cuda", Options(fp16=fp16)).generator, [], []
    for trial in trials(model.graphs[0], generator.target, per_kind):
        agreement = trial.agreement(generator.load(trial.plan, generator.compile(trial.plan.sources)))
        tried += trial.tiles
        wrong += [tile for tile, agrees in zip(trial.tiles, agreement) if not agrees]
    return tried, wrong
