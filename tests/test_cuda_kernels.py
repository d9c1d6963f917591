"""The CUDA kernels give right results, on the real GPU or on the stand-in."""

from typing import get_args

import pytest

from cuda_standin.fixtures import (
    PRECISIONS,
    assert_as_on_cpu,
    contraction,
    cuda_generator,
    made_up_inputs,
    on_archs,
    session,
    wrong_tiles,
)
from gpu_cases import CASES, convolution, product, trials
from kernels_cl.contract import Core, Feed
from kernels_cl.target import typical_cuda_target
from kernels_cl.trial import Trial
from networks import NETWORKS, build_model
from onert_py.selftest import all_cases, on_backend, run_cases

# fp16 changes nothing in an integer model.
VARIANTS = [(name, fp16) for name in CASES for fp16 in (False, True) if not (fp16 and "int8" in name)]
MATRIX_ARCHS = [75, 80, 90, 90, 90, 120]  # each stand-in takes one share of the cases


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
    generator = cuda_generator(fp16)
    for trial in trials(CASES[name]().graphs[0], generator.target, 1):
        assert len(trial.tiles) > 1
        assert not wrong_tiles(generator, trial)


def wide_convolution(precision):
    """Large enough for the largest tiles, with more rounds than any has stages."""
    dtype, depth = {"float32": ("float32", 16), "fp16": ("float32", 64), "int8": ("int8", 128)}[precision]
    return convolution(dtype, (1, 11, 12, depth), 132, 3)


@on_archs(75, 90)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_largest_tile_of_every_core_and_feed_agrees(gpu, precision):
    generator = cuda_generator(fp16=precision == "fp16")
    kernel, setting, kinds = contraction(wide_convolution(precision), generator.target)
    largest = [max(kind, key=lambda tile: tile.rows * tile.columns) for kind in kinds.values()]
    assert not wrong_tiles(generator, Trial(kernel, setting, sorted(largest, key=lambda tile: not tile.portable)))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_no_core_or_feed_is_left_out(precision):
    targets = [typical_cuda_target(arch, precision == "fp16") for arch in (75, 90)]
    cores, feeds = zip(*(kind for target in targets for kind in contraction(wide_convolution(precision), target)[2]))
    if precision == "float32":  # tensor cores would round it
        assert (set(cores), set(feeds)) == ({"scalar"}, {"direct", "local"})
    else:
        assert (set(cores), set(feeds)) == (set(get_args(Core)), set(get_args(Feed)))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 1), (3, 3, 3), (2, 2, 8), (16, 4, 1), (1, 40, 2)])
def test_products_smaller_than_a_warp(gpu, dtype, rows, depth, columns):
    model = product(dtype, (2, rows, depth), (2, depth, columns))
    inputs = made_up_inputs(model)
    assert_as_on_cpu(session(model).run(inputs), model, inputs)


@pytest.mark.parametrize(("gpu", "part"), [(arch, k) for k, arch in enumerate(MATRIX_ARCHS)], indirect=["gpu"])
def test_the_core_of_the_matrix(gpu, part, caplog):
    cases = [case for case in all_cases() if case.core and case.lowered][part :: len(MATRIX_ARCHS)]
    results = list(run_cases(cases, on_backend("cuda")))
    assert len(results) == len(cases) > 0
    assert not [f"{result.case}: {result.detail}" for result in results if result.status != "passed"]
    assert not caplog.records


@on_archs(90)
@pytest.mark.parametrize(("name", "precision"), [(n, p) for n in NETWORKS for p in NETWORKS[n].precisions])
def test_small_networks_match_cpu(gpu, name, precision, caplog):
    (model, sample), fp16 = build_model(name, precision, 1, small=True), precision == "fp16"
    assert_as_on_cpu(session(model, fp16=fp16).run(sample), model, [sample], fp16)
    assert not caplog.records
