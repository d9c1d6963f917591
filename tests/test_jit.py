"""The jit backend's tiles, layouts and schedules on every target, against the `cpu` backend."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import onert_py
from jit_cases import Chain, chain, checked_on_jit, compiled_for, guarded
from onert_jit import adders, config, items, kernel_generator, native, schedule, tables, tensor_builder, tiles, winograd
from onert_jit.runtime import runtime
from onert_jit.target import AVX2, AVX512_VBMI, NEON_DOT, PLAIN, TARGETS, choose_target
from onert_py.selftest import all_cases, batches, on_backend, run_cases

HOST = choose_target(*native.host_processor())
EVERY_TARGET = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)


def is_native(target):
    return native.host_processor()[1].issuperset(target.features)


@pytest.fixture(autouse=True)
def guard_pages(monkeypatch):
    """A kernel that strays from its inputs, outputs, constants or arena is stopped. Arenas start full of NaN."""

    def bind(sequence, context):
        turns, tensors = itertools.cycle([True, False]), context.tensors
        context.arena[4:] = 255

        def run(inputs):
            at_end = next(turns)
            arrays = [guarded(*spec, at_end) for spec in (*tensors.inputs, *tensors.outputs)]
            for array, given in zip(arrays, inputs):
                array[...] = given
            context._arrays = tuple(arrays)
            runtime().attach(context.words, context._arrays)
            sequence.run(context)
            return context.copy_out()

        return run

    monkeypatch.setattr(tensor_builder, "_allocate", lambda nbytes: guarded([nbytes // 64 * 64], np.uint8))
    monkeypatch.setattr(kernel_generator.JitSequence, "bind", bind)


@pytest.fixture
def use(monkeypatch):
    """Selects a target, which is emulated if this processor lacks it."""

    def select(target, **changes):
        chosen = replace(target if is_native(target) else target.emulated_on(HOST), **changes)
        monkeypatch.setattr(config, "choose_target", lambda *host: chosen)

    monkeypatch.setattr(kernel_generator, "cached", lambda key, make: make())  # no key shows what a test patches
    monkeypatch.setattr(schedule, "SMALLEST_TASK", 100)
    return select


@EVERY_TARGET
def test_chains_of_layers(target, use):
    use(target)
    first = 100 * list(TARGETS).index(target)
    for seed in range(first, first + (27 if target.name == HOST.name else 9)):
        checked_on_jit(*chain(seed), threads=1 + seed // 3 % 3)


def test_chains_strip_by_strip(use, monkeypatch):
    use(HOST, level2_bytes=8192)
    monkeypatch.setattr(schedule, "CALL", -1e6)  # so that each strip looks like a gain
    stages = [stage for seed in range(1000, 1036) for stage in checked_on_jit(*chain(seed), 1 + seed // 3 % 3)]
    assert sum(" + " in stage.name for stage in stages) > 15


@pytest.mark.parametrize(
    ("size", "stride", "depth"),
    [((3, 3), 1, 19), ((5, 5), 2, 3), ((7, 7), 2, 3), ((3, 3), 2, 20), ((3, 9), 1, 8), ((5, 1), 1, 16), ((5, 4), 3, 2)],
)
def test_winograd(size, stride, depth, use, monkeypatch):
    use(HOST)
    monkeypatch.setattr(winograd, "LEAST_GAIN", 0)
    monkeypatch.setattr(winograd, "_best", winograd._best.__wrapped__)
    layers = Chain(depth, "float32")
    x = layers.builder.input("x", (2, 23, 30, depth), "float32")
    y = layers.weighted("CONV_2D", x, (21, *size, depth), 0, stride_h=stride, stride_w=stride)
    stages = checked_on_jit(layers.builder.build([y]), layers.random(x.shape), threads=2)
    assert any("winograd" in stage.name for stage in stages)


@pytest.mark.parametrize("target", [target for target in TARGETS if target.byte_dot], ids=lambda target: target.name)
@pytest.mark.parametrize(
    ("dtype", "size", "stride", "dilation", "shape"),
    [("int8", 3, 1, 1, (9, 19, 40)), ("uint8", 3, 2, 1, (8, 13, 64)), ("int8", 5, 1, 2, (7, 6, 21))],
)
def test_byte_depthwise(target, dtype, size, stride, dilation, shape, use):
    use(target)
    layers = Chain(size + stride, dtype)
    x = layers.builder.input("x", (2, *shape), dtype, *layers.quantization())
    options = {"stride_h": stride, "stride_w": stride, "dilation_w_factor": dilation}
    y = layers.weighted("CONV_2D", x, (shape[2], 1, 1, shape[2]), 0)
    y = layers.weighted("DEPTHWISE_CONV_2D", y, (1, size, size, shape[2]), 3, **options)
    stages = checked_on_jit(layers.builder.build([y]), layers.random(x.shape), threads=2)
    assert not any(stage.float_products for stage in stages)


@EVERY_TARGET
@pytest.mark.parametrize(("dtype", "zero"), [("int8", -128), ("uint8", 0)])
def test_activations_of_several_operations(target, dtype, zero, use):
    use(target)
    layers = Chain(2, dtype)
    builder, x = layers.builder, layers.builder.input("x", (1, 9, 9, 8), dtype, *layers.quantization())
    y = layers.weighted("CONV_2D", x, (69, 1, 1, 8), 0)
    y = builder.add("MUL", [y, builder.add("LOGISTIC", [y], builder.operand(dtype, 1 / 256, zero))], layers.result())
    model = builder.build([layers.depthwise(y)])
    assert tables.with_tables(model.graphs[0]).operations[2].op.name == "table"
    checked_on_jit(model, layers.random(x.shape))


@pytest.fixture
def use_adders(use, monkeypatch):
    """Sends all the products that can go that way through the adders, and gives a list of their plans."""
    plans, generate = [], adders.AdderPlan.generate
    monkeypatch.setattr(adders.AdderPlan, "generate", lambda plan, writer: plans.append(plan) or generate(plan, writer))
    monkeypatch.setattr(adders, "LEAST_GAIN", 0)
    monkeypatch.setattr(adders, "better_tile", adders.better_tile.__wrapped__)

    def select(target=HOST, **changes):
        use(target, has_spare_adders=True, **changes)
        return plans

    return select


@pytest.mark.parametrize(("target", "level2_bytes"), [(AVX512_VBMI, 1 << 20), (AVX512_VBMI, 8192), (AVX2, 1 << 15)])
def test_chains_on_the_adders(target, level2_bytes, use_adders):
    plans = use_adders(target, level2_bytes=level2_bytes)
    for seed in range(level2_bytes, level2_bytes + 12):
        checked_on_jit(*Chain(seed, "float32").build(), threads=1 + seed % 3)
    assert len(plans) > 4


def dense_layer(x, weights):
    builder = onert_py.ModelBuilder()
    y = builder.add("FULLY_CONNECTED", [builder.input("x", x.shape, "float32"), weights])
    return onert_py.Session(builder.build([y]), backends="jit", threads=1).run(x)[0]


@pytest.mark.parametrize("depth", [47, 700])
def test_the_adders_are_accurate_at_any_scale(depth, use_adders):
    """Each row, channel and term has its own size."""
    plans, rng = use_adders(), np.random.default_rng(depth)
    rows, channels, terms = (10.0 ** rng.uniform(-4, 4, shape) for shape in ((50, 1), (40, 1), depth))
    x = (rng.normal(1, 1, (50, depth)) * rows / terms).astype(np.float32)
    weights = (rng.normal(0, 1, (40, depth)) * channels * terms).astype(np.float32)
    weights[7] = 0
    error = np.abs(dense_layer(x, weights) - x.astype(float) @ weights.T.astype(float))
    assert plans and (error <= 3e-6 * (np.abs(x) @ np.abs(weights.T))).all()


@pytest.mark.parametrize("odd", [0, 1e-30, 1e30, np.inf, np.nan])
def test_rows_without_a_size_are_multiplied_plainly(odd, use_adders):
    plans, rng = use_adders(), np.random.default_rng(0)
    x, weights = rng.uniform(1, 2, (2, 40, 50)).astype(np.float32)
    x[17], x[17, 4] = 0, odd
    np.testing.assert_allclose(dense_layer(x, weights), x.astype(float) @ weights.T, rtol=1e-5)
    assert plans


def test_sparse_weights_stay_off_the_adders(use_adders):
    plans, x = use_adders(), np.float32(10) ** np.random.default_rng(0).uniform(-8, 8, (40, 64)).astype(np.float32)
    np.testing.assert_array_equal(dense_layer(x, np.eye(64, dtype=np.float32)), x)
    assert not plans


@EVERY_TARGET
@pytest.mark.parametrize(("spread", "zero_point"), [(4, 120), (10, 100), (30, 128)])
def test_extreme_bytes_overflow_nothing(target, spread, zero_point, use):
    """Each channel meets the source that gives its greatest sum, and the one that gives its least."""
    use(target)
    rng, builder, (channels, depth) = np.random.default_rng(spread), onert_py.ModelBuilder(), (35, 150)
    weights = np.clip(rng.normal(zero_point, spread, (channels, depth)), 0, 255).astype(np.uint8)
    weights[3, 8:12], weights[20, -2:] = 255, 0
    x = builder.input("x", (2 * channels, depth), "uint8", 1, 7)
    result = builder.operand("uint8", 120 * spread, 128)
    y = builder.add("FULLY_CONNECTED", [x, builder.constant(weights, 1, zero_point)], result)
    extremes = np.concatenate([weights > zero_point, weights < zero_point]).astype(np.uint8) * 255
    checked_on_jit(builder.build([y]), extremes)


@pytest.mark.parametrize(("spread", "spans"), [(3, {16, 32}), (14, {2, 4, 8}), (90, {None})])
def test_smaller_weights_share_longer_16_bit_sums(spread, spans):
    weights = np.clip(np.random.default_rng(0).normal(0, spread, (32, 1, 256)), -127, 127).astype(np.int8)
    found = tiles.pairs.best_span(tiles.pairs.Tensor(weights.shape, weights.dtype), weights, 0, 8)
    assert (found and found[0]) in spans


@EVERY_TARGET
@pytest.mark.parametrize(("rows", "block"), [(1, 32), (5, 128)])
def test_blockwise_4_bit_weights(target, rows, block, use):
    use(target)
    rng, builder = np.random.default_rng(block), onert_py.ModelBuilder()
    weights = builder.constant(rng.integers(-8, 8, (171, 384), np.int8), 1, 0)
    scales = rng.uniform(0.1, 1, weights.size // block).astype(np.float32)
    weights.quantization = replace(
        weights.quantization, scales=scales, zero_points=np.zeros(len(scales), int), block=block
    )
    y = builder.add("FULLY_CONNECTED", [builder.input("x", (rows, 384), "float32"), weights])
    checked_on_jit(builder.build([y]), rng.standard_normal((rows, 384), np.float32))


@pytest.mark.parametrize(("count", "threads"), [(4, 1), (4, 2), (3, 2), (17, 2)])
@pytest.mark.parametrize("mixes_items", [False, True])
def test_a_large_batch_runs_in_parts_unless_its_items_mix(count, threads, mixes_items, use):
    use(HOST, level2_bytes=1 << 14)
    layers = Chain(count, "float32")
    builder, x = layers.builder, layers.builder.input("x", (count, 12, 12, 16), "float32")
    y = builder.add("RESHAPE", [layers.bottleneck(x), [count, -1]])
    y = builder.add("ADD", [y, layers.random(y.shape if mixes_items else y.shape[1:])])
    model = builder.build([y])
    assert items.in_parts(model.graphs[0], replace(HOST, level2_bytes=1 << 14))[1] == (1 if mixes_items else count)
    checked_on_jit(model, layers.random(x.shape), threads)


@EVERY_TARGET
def test_every_target_compiles(target):
    triple = "x86_64-unknown-linux-gnu" if target.is_x86 else "aarch64-unknown-linux-gnu"
    for seed in (3, 4, 5):
        objects = compiled_for(chain(seed)[0], target, triple).code
        assert {code[18] for code in objects} == {62 if target.is_x86 else 183}  # the ELF header's machine


@pytest.mark.parametrize(("name", "target"), [("native", HOST), ("haswell", AVX2), ("generic", PLAIN)])
@pytest.mark.parametrize("part", range(4))
def test_matrix_on_a_named_target(name, target, part, monkeypatch):
    if (target is not HOST and target.name == HOST.name) or not is_native(target):
        pytest.skip(f"{name} is not below this processor")
    monkeypatch.setenv("ONERT_JIT_CPU", name)
    for batch in batches([case for case in all_cases() if case.lowered])[part::4]:
        assert not [(str(r.case), r.detail) for r in run_cases(batch, on_backend("jit")) if r.status != "passed"]


def test_the_best_target_is_chosen():
    for target in TARGETS:
        assert choose_target("some", set(target.features)).name == target.name


@pytest.mark.parametrize(
    ("value", "problem"), [("icelake-server", "needs avx512f"), ("cortex-a76", "needs neon"), ("z80", "not a known")]
)
def test_a_target_that_cannot_run_is_refused(value, problem, monkeypatch):
    monkeypatch.setenv("ONERT_JIT_CPU", value)
    monkeypatch.setattr(native, "host_processor", lambda: ("haswell", set(AVX2.features)))
    with pytest.raises(onert_py.OnertError, match=problem):
        onert_py.Session(chain(0)[0], backends="jit")


def test_a_target_is_named_as_people_type_it(monkeypatch):
    monkeypatch.setenv("ONERT_JIT_CPU", " Cortex-A76\r\n")
    assert choose_target("neoverse-v2", set(NEON_DOT.features)).name == "neon-dot"
