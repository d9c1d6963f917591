"""Both tile families on the OpenCL device, shaped as they would be for other devices.

test_matrix.py covers the device's own default.
"""

from dataclasses import replace

import pytest

from gpu_cases import CASES, trials
from onert_opencl.config import OpenClConfig
from onert_py.backend.contract import Options
from onert_py.selftest import all_cases, batches, on_backend, run_cases

SMALL_GPU = {"is_cpu": False, "units": 4, "max_threads": 128, "local_bytes": 16 << 10, "vector_bytes": 16}
TARGETS = {
    "local": {**SMALL_GPU, "family": "local"},
    "register": {**SMALL_GPU, "family": "register"},
    "avx512": {"is_cpu": True, "family": "register", "vector_bytes": 64},
}
LOWERED = [case for case in all_cases() if case.lowered]
CORE = [case for case in LOWERED if case.core]
PRODUCTS = [case for case in CORE if case.group in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")]


@pytest.fixture(autouse=True)
def shape_as(backends, monkeypatch):
    if "opencl" not in backends:
        pytest.skip("opencl is not among the backends")
    own = OpenClConfig.target
    return lambda name: monkeypatch.setattr(OpenClConfig, "target", lambda self: replace(own(self), **TARGETS[name]))


def assert_pass(cases, tolerance=1e-4, **options):
    results = run_cases(cases, on_backend("opencl", **options), tolerance)
    assert not [f"{result.case}: {result.detail}" for result in results if result.status != "passed"]


@pytest.mark.parametrize("family", ["local", "register"])
@pytest.mark.parametrize("batch", batches(LOWERED, 60), ids=lambda batch: batch[0].group)
def test_matrix_under_the_limits_of_a_small_gpu(family, batch, shape_as):
    shape_as(family)
    assert_pass(batch)


def test_products_in_the_widest_vectors(shape_as):
    shape_as("avx512")
    assert_pass(PRODUCTS)


@pytest.mark.parametrize("family", ["local", "register"])
def test_half_storage(family, shape_as):
    shape_as(family)
    chains = [case for case in CORE if case.kind == "float32" and len(case.build()[0].graphs[0].operations) > 1]
    assert_pass(chains, 1e-2, fp16=True)


@pytest.mark.parametrize(
    "name", ["conv float stem", "conv int8 deep", "matmul float", "matmul int8", "depthwise uint8"]
)
def test_other_register_tiles_agree_with_the_default(name, monkeypatch):
    monkeypatch.setenv("ONERT_OPENCL_TILES", "register")
    config = OpenClConfig(Options())
    assert config.initialize() is None
    generator = config.kernel_generator()
    for trial in trials(CASES[name]().graphs[0], generator.target, per_kind=4):
        assert all(trial.agreement(generator.load(trial.plan, generator.compile(trial.plan.sources)))), trial.tiles
