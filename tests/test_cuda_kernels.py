"""The CUDA kernels give right results, on the real GPU or on the stand-in."""

import pytest

from cuda_standin.fixtures import assert_as_on_cpu, made_up_inputs, on_archs, session, wrong_tiles
from gpu_cases import CASES
from networks import NETWORKS, build_model

# fp16 changes nothing in an integer model.
VARIANTS = [(name, fp16) for name in CASES for fp16 in (False, True) if not (fp16 and "int8" in name)]


@on_archs(75, 90)
@pytest.mark.parametrize(("name", "fp16"), VARIANTS)
def test_default_kernels_match_cpu(gpu, name, fp16, caplog):
    model = CASES[name]()
    inputs = made_up_inputs(model)
    assert_as_on_cpu(session(model, fp16=fp16).run(inputs), model, inputs, fp16)
    assert not caplog.records  # no kernel was dropped


@on_archs(75, 90)
@pytest.mark.parametrize(("name", "fp16"), VARIANTS)
def test_tiles_of_every_kind_agree(gpu, name, fp16):
    tried, wrong = wrong_tiles(CASES[name](), 2, fp16)
    assert len(tried) > 1
    assert not wrong


@on_archs(90)
@pytest.mark.parametrize(("name", "precision"), [(n, p) for n in NETWORKS for p in NETWORKS[n].precisions])
def test_small_networks_match_cpu(gpu, name, precision, caplog):
    (model, sample), fp16 = build_model(name, precision, 1, small=True), precision == "fp16"
    assert_as_on_cpu(session(model, fp16=fp16).run(sample), model, [sample], fp16)
    assert not caplog.records
