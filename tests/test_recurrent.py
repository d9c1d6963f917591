"""Recurrent layers against LiteRT, and against their definition where it has none."""

import numpy as np
import pytest

from onert_py import InputError, ModelBuilder, ModelError, Session
from onert_py.formats import serialize
from oracle import litert
from small_models import floats, traced

DEPTH, CELLS, WIDTH, BATCH = 5, 8, 3, 2


class Layer:
    """A model of one layer with random weights, in float32 or int8."""

    def __init__(self, shape, int8=False, seed=0):
        self.b, self.rng, self.int8 = ModelBuilder(), np.random.default_rng(seed), int8
        self.x = self.b.input("x", shape, *self.kind(0.02))
        self.input = self.rng.integers(-128, 128, shape, np.int8) if int8 else floats(*shape, seed=seed)

    def scale(self, about):
        return about * self.rng.uniform(0.7, 1.3)

    def kind(self, scale):
        return ("int8", self.scale(scale), int(self.rng.integers(-20, 20))) if self.int8 else ("float32",)

    def weights(self, *shape, dtype=np.int8, reach=127):
        if self.int8:
            return self.b.constant(self.rng.integers(-reach, reach, shape, dtype), self.scale(0.5 / reach))
        return self.b.constant(self.rng.uniform(-0.5, 0.5, shape).astype(np.float32))

    def bias(self, size):
        return self.weights(size, dtype=np.int32, reach=5000)

    def lstm_weights(self, coupled=False, peepholes=False, projection=False):
        def gates(make, count=4):
            return [None if coupled else make(), *(make() for _ in range(count - 1))]

        return [
            *gates(lambda: self.weights(CELLS, DEPTH)),
            *gates(lambda: self.weights(CELLS, WIDTH if projection else CELLS)),
            *gates(lambda: self.short(CELLS) if peepholes else None, 3),
            *gates(lambda: self.bias(CELLS)),
            *([self.weights(WIDTH, CELLS), self.bias(WIDTH)] if projection else [None, None]),
        ]

    def short(self, *shape):
        return self.weights(*shape, dtype=np.int16, reach=20000)

    def finish(self, name, inputs, outputs=None, **options):
        return self.b.build(self.b.add(name, [self.x, *inputs], outputs, **options)), [self.input]


def sequence_shape(steps, time_major):
    return (steps, BATCH, DEPTH) if time_major else (BATCH, steps, DEPTH)


def lstm(steps, int8=False, seed=0, time_major=False, norms=False, clip=0.0, **parts):
    s = Layer(sequence_shape(steps, time_major), int8, seed)
    kind, cell_kind = s.kind(0.008), ("int16", 2**-12) if int8 else ()
    states = [s.b.variable((BATCH, WIDTH if "projection" in parts else CELLS), *kind)]
    states.append(s.b.variable((BATCH, CELLS), *cell_kind))
    scales = [s.short(CELLS) if norms and (k or "coupled" not in parts) else None for k in range(4)]
    inputs, options = [*s.lstm_weights(**parts), *states, *scales], {"cell_clip": clip, "proj_clip": clip}
    model, x = s.finish("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, s.b.operand(*kind), time_major=time_major, **options)
    if int8:
        hidden = s.b.operand(*(s.kind(0.008) if "projection" in parts else kind))
        model.graphs[0].operations[0].intermediates = [*(s.b.operand("int16", s.scale(3e-4)) for _ in range(4)), hidden]
    return model, x


def rnn(steps, time_major=False):
    s = Layer(sequence_shape(steps, time_major))
    inputs = [s.weights(CELLS, DEPTH), s.weights(CELLS, CELLS), s.bias(CELLS), s.b.variable((BATCH, CELLS))]
    return s.finish("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, time_major=time_major)


def bidirectional_rnn(merged):
    s = Layer(sequence_shape(3, False))
    sides = [
        [s.weights(CELLS, DEPTH), s.weights(CELLS, CELLS), s.bias(CELLS), s.b.variable((BATCH, CELLS))] for _ in "ab"
    ]
    return s.finish("BIDIRECTIONAL_SEQUENCE_RNN", [*sides[0], *sides[1]], merge_outputs=merged)


def bidirectional_lstm(merged):
    s = Layer(sequence_shape(3, True))
    inputs = [*s.lstm_weights(), *s.lstm_weights(peepholes=True), *(s.b.variable((BATCH, CELLS)) for _ in range(4))]
    return s.finish("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, merge_outputs=merged)


def svdf(int8, seed=0):
    s = Layer((BATCH, DEPTH), int8, seed)
    state = s.b.variable((BATCH, 6 * 4), *(("int16", s.scale(2e-4)) if int8 else ()))
    inputs = [s.weights(6, DEPTH), s.short(6, 4), s.bias(3), state]
    return s.finish("SVDF", inputs, s.b.operand(*s.kind(0.005)), rank=2, fused_activation_function="RELU")


def basic_lstm(integer):
    b, rng = ModelBuilder(), np.random.default_rng(0)
    level, cell, gate = (("uint8", 1 / 128, 128), ("int16", 2**-11), ("int16", 2**-12)) if integer else [("f4",)] * 3
    x, shape = b.input("x", (BATCH, DEPTH), *level), (4 * CELLS, DEPTH + CELLS)
    if integer:
        weights = b.constant(rng.integers(0, 256, shape, np.uint8), 0.02, 117)
        bias = b.constant(rng.integers(-9999, 9999, shape[0], np.int32), 0.02 / 128)
    else:
        weights, bias = floats(*shape), floats(shape[0])
    states = [b.input(name, (BATCH, CELLS), *kind) for name, kind in (("output", level), ("cell", cell))]
    outputs = [b.operand(*kind) for kind in (level, cell, level, gate)]
    b.add("LSTM", [x, states[0], weights, bias, states[1]], outputs, kernel_type="BASIC")
    reach = (250, 250, 30000) if integer else (1, 1, 1)
    return b.build(outputs[:2]), [(rng.random(x.shape) * n).astype(x.dtype) for x, n in zip([x, *states], reach)]


EVERYTHING = {"peepholes": True, "projection": True, "norms": True, "clip": 0.6}
# LiteRT's integer LSTM gives peepholes the projection's width in place of the number of cells, so not both at once.
INTEGER_PARTS = [{}, {"peepholes": True, "norms": True}, {"projection": True, "norms": True, "clip": 0.6}]
ON_ALL_BACKENDS = {
    "lstm": lambda: lstm(2),
    "lstm-int8": lambda: lstm(2, int8=True),
    "rnn-long": lambda: rnn(41),
    "svdf-int8": lambda: svdf(True),
}
OTHERS = {
    "lstm-coupled": lambda: lstm(3, coupled=True, time_major=True),
    "lstm-everything": lambda: lstm(2, **EVERYTHING),
    "lstm-int8-coupled": lambda: lstm(2, int8=True, coupled=True, time_major=True),
    "lstm-int8-peepholes": lambda: lstm(1, int8=True, **INTEGER_PARTS[1]),
    "lstm-int8-projection": lambda: lstm(1, int8=True, **INTEGER_PARTS[2]),
    "lstm-long": lambda: lstm(304),
    "lstm-int8-long": lambda: lstm(33, int8=True, time_major=True),
    "rnn": lambda: rnn(3, time_major=True),
    "rnn-both-ways": lambda: bidirectional_rnn(False),
    "lstm-both-ways": lambda: bidirectional_lstm(True),
    "lstm-basic": lambda: basic_lstm(False),
    "lstm-basic-uint8": lambda: basic_lstm(True),
    "svdf": lambda: svdf(False),
}


def assert_as_litert(model, inputs, backend):
    outputs = Session(model, backends=backend, fallback=False).run(inputs)
    for got, wanted in zip(outputs, litert(model, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5, strict=True)


@pytest.mark.parametrize("name", ON_ALL_BACKENDS)
def test_layers(name, backend):
    assert_as_litert(*ON_ALL_BACKENDS[name](), backend)


@pytest.mark.parametrize("backend", ["cpu", "jit"])
@pytest.mark.parametrize("name", OTHERS)
def test_variants(name, backend):
    assert_as_litert(*OTHERS[name](), backend)


@pytest.mark.parametrize("seed", range(10))
def test_integer_layers_are_exact_for_any_scales(seed):
    assert_as_litert(*lstm(30, int8=True, seed=seed, **INTEGER_PARTS[seed % 3]), "cpu")
    assert_as_litert(*svdf(True, seed), "cpu")


@pytest.mark.parametrize("steps", [1, 40])
def test_state_lasts_until_it_is_reset(backend, steps):
    model, [x] = rnn(steps)
    session, other = Session(model, backends=backend), Session(model, backends=backend)
    [first], [second] = session.run(x), session.run(x)
    [whole] = litert(rnn(2 * steps)[0], [np.concatenate([x, x], 1)])
    np.testing.assert_allclose(np.concatenate([first, second], 1), whole, atol=2e-5)
    session.reset_state()
    np.testing.assert_array_equal(session.run(x)[0], first)
    np.testing.assert_array_equal(other.run(x)[0], first)


@pytest.mark.parametrize("backend", ["cpu", "jit"])
@pytest.mark.parametrize(("steps", "sequences"), [(3, True), (34, True), (34, False)])
def test_gru(backend, steps, sequences):
    x, state = floats(1, steps, DEPTH), floats(1, CELLS)
    weights = [floats(3 * CELLS, DEPTH) / 3, floats(3 * CELLS), floats(3 * CELLS, CELLS) / 3, floats(3 * CELLS, seed=1)]
    model = traced(lambda b, x: b.add("GRU", [x, *weights, state], return_sequences=sequences), x)
    wanted = [state[0]]
    for step in x[0]:
        a, b = np.split(weights[2] @ wanted[-1] + weights[3], 3), np.split(weights[0] @ step + weights[1], 3)
        keep, reset = (1 / (1 + np.exp(-a[k] - b[k])) for k in (0, 1))
        wanted.append(keep * wanted[-1] + (1 - keep) * np.tanh(reset * a[2] + b[2]))
    [got] = Session(model, backends=backend, fallback=False).run(x)
    np.testing.assert_allclose(got, [wanted[1:] if sequences else wanted[-1:]], atol=2e-5)


def test_a_basic_lstm_keeps_the_state_that_nothing_gives_it():
    model, [x, output, cell] = basic_lstm(False)
    stepped, state = Session(model, backends="cpu"), [0 * output, 0 * cell]
    del model.graphs[0].inputs[1:]
    session = Session(serialize(model), backends="cpu")
    for _ in range(3):
        state = stepped.run([x, *state])
        np.testing.assert_array_equal(session.run(x), state)


@pytest.mark.parametrize("kept", [False, True], ids=["inputs", "variables"])
def test_attention_decodes_as_the_whole_sequence_would(backend, kept):
    steps, heads, depth, slots = 3, 2, 4, 32
    tokens, weights = floats(steps, heads * depth), [floats(heads * depth, heads * depth, seed=k) / 2 for k in range(4)]
    angles, shape = np.tile(floats(steps, 1, depth // 2), 2), (1, slots, heads, depth)

    def layer(b, x, cos, sin, mask, position, *caches):
        caches = caches or [b.variable(shape), b.variable(shape)]
        return b.add("ATTENTION", [x, *weights, cos, sin, mask, *caches, position])

    caches = [] if kept else [np.zeros(shape, np.float32)] * 2
    model = traced(layer, (1, 1, heads * depth), (1, depth), (1, depth), (slots,), np.int64([0]), *caches)
    session = Session(serialize(model, "circle"), backends=backend, fallback=False)
    q, k, v = ((tokens @ w.T).reshape(steps, heads, depth) for w in weights[:3])
    q, k = (x * np.cos(angles) + np.roll(x, depth // 2, 2) * [-1, -1, 1, 1] * np.sin(angles) for x in (q, k))
    for t in range(steps):
        mask = np.where(np.arange(slots) <= t, 0, -np.inf).astype(np.float32)
        inputs = [tokens[t][None, None], np.cos(angles[t]), np.sin(angles[t]), mask]
        got, *caches = session.run([*inputs, np.int64([t]), *caches])
        shares = np.exp(np.einsum("hd,shd->sh", q[t], k[: t + 1]) / depth**0.5)
        wanted = np.einsum("sh,shd->hd", shares / shares.sum(0), v[: t + 1]).ravel() @ weights[3].T
        np.testing.assert_allclose(got[0, 0], wanted, atol=1e-4)
    with pytest.raises(InputError, match="ATTENTION was given an index out of range"):
        session.run([*inputs, np.int64([slots]), *caches])


def test_weights_of_a_wrong_shape_are_named():
    s = Layer((BATCH, DEPTH))
    with pytest.raises(ModelError, match=r"RNN.*\[8, 4\]"):
        s.finish("RNN", [s.weights(CELLS, 4), s.weights(CELLS, CELLS), s.bias(CELLS), s.b.variable((BATCH, CELLS))])
