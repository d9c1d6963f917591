"""NVIDIA's own compiler builds the kernels, which needs no GPU, and the default tiles stay in registers."""

import re

import pytest

from cuda_standin.fixtures import PRECISIONS, contraction
from gpu_cases import convolution
from kernels_cl.generator import default_plan
from kernels_cl.target import typical_cuda_target
from onert_py.dry_run import dry_run
from onert_py.lowering.program import why_not_lowered
from onert_py.selftest import all_cases, merge

pytest.importorskip("cuda.bindings.nvrtc", reason="needs the cuda12 or cuda13 extra")

ARCHS = [75, 80, 90, 120]
_SPILLS = re.compile(r"properties for (\w+)\n.* (\d+) bytes spill stores, (\d+) bytes spill loads")


def spilling(sources, arch):
    """Builds the kernels. Returns the bytes that each spills, for those that do."""
    from onert_cuda.compiler import compile_kernels

    spills = {}
    for cubin in compile_kernels(sources, arch, ["--no-cache"]):
        assert "Potential Performance Loss" not in cubin.log  # such as wgmma instructions that were serialized
        found = {name: int(stores) + int(loads) for name, stores, loads in _SPILLS.findall(cubin.log)}
        spills |= {name: found[name] for name in cubin.names}
    assert spills.keys() == sources.keys()
    return {name: size for name, size in spills.items() if size}


def default_sources(model, arch, fp16=False):
    parts = dry_run(model, "cuda", why_not_lowered, fallback=True).partitions
    plans = [default_plan(part.graph, typical_cuda_target(arch, fp16)) for part in parts]
    return {name: text for plan in plans for name, text in plan.sources.items()}


def test_a_spill_is_noticed():
    greedy = """ENTRY(1024) greedy(float* x, int rounds) {
        float held[100];
        UNROLL for (int k = 0; k < 100; k++) held[k] = x[k * THREAD];
        for (int round = 0; round < rounds; round++)
            UNROLL for (int k = 0; k < 100; k++) held[k] *= held[(k + 1) % 100];
        UNROLL for (int k = 0; k < 100; k++) x[k * THREAD] = held[k];
    }"""
    assert spilling({"greedy": greedy}, 90)["greedy"] > 0


@pytest.mark.parametrize("arch", ARCHS)
def test_every_core_and_feed_builds(arch):
    sources = {}
    for dtype, fp16 in [("float32", False), ("float32", True), ("int8", False), ("uint8", False)]:
        model, target = convolution(dtype, (1, 5, 7, 48), 20, 3), typical_cuda_target(arch, fp16)
        kernel, setting, kinds = contraction(model, target)
        codes = [best.generate(kernel, setting) for best, *_ in kinds.values()]
        sources |= {code.name: code.text for code in codes}
    assert not spilling(sources, arch)


@pytest.mark.parametrize("arch", ARCHS)
def test_the_core_of_the_matrix_builds_without_spills(arch):
    """Each architecture takes its share, since only the contractions' text differs among them."""
    cases = [case for case in all_cases() if case.core and case.lowered][ARCHS.index(arch) :: len(ARCHS)]
    assert not spilling(default_sources(merge(cases)[0], arch), arch)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_default_tiles_of_large_layers_do_not_spill(arch, precision):
    dtype, sources = "int8" if precision == "int8" else "float32", {}
    for source, channels, size in [((64, 28, 28, 128), 512, 1), ((64, 14, 14, 256), 256, 3), ((1, 7, 7, 512), 512, 3)]:
        sources |= default_sources(convolution(dtype, source, channels, size, residual=True), arch, precision == "fp16")
    assert not spilling(sources, arch)


@pytest.mark.parametrize("arch", [75, 90])
@pytest.mark.parametrize("half", [0, 1])
def test_the_speed_set_builds_without_spills(shared, arch, half):
    sources = {}
    for name in (shared / "models" / "speed.txt").read_text().split()[half::2]:
        sources |= default_sources(shared / "models" / name, arch)
    assert sources
    assert not spilling(sources, arch)
