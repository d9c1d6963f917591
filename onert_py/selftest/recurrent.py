"""Cases for recurrent layers. Their state is an input here, so that each run gives the same results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onert_py.selftest.sample import Case, data, fixed, given, in_kinds, weights

BATCH, STEPS, DEPTH, UNITS = 3, 2, 7, 17
STEP, SEQUENCE, STATE = data(BATCH, DEPTH), data(BATCH, STEPS, DEPTH), data(BATCH, UNITS, low=-1, high=1)
OWN, RECURRENT, OFFSETS = weights(UNITS, DEPTH), weights(UNITS, UNITS), fixed(UNITS, low=-1, high=1)
LSTM = [*[OWN] * 4, *[RECURRENT] * 4, None, None, None, *[OFFSETS] * 4, None, None]
RNN = [OWN, RECURRENT, OFFSETS, STATE]


def _layer(operator: str, kinds: str, *specs: Any, **options: Any) -> Iterator[Case]:
    return in_kinds(operator, kinds, "", lambda sample: sample.op(operator, *specs, **options))


def cases() -> Iterator[Case]:
    yield from _layer("LSTM", "| float32", STEP, *LSTM, STATE, STATE)
    yield from _layer("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32 | hybrid", SEQUENCE, *LSTM, STATE, STATE)
    yield from _layer("BIDIRECTIONAL_SEQUENCE_LSTM", "| float32", SEQUENCE, *LSTM * 2, *[STATE] * 4, time_major=False)
    yield from _layer("RNN", "| float32", STEP, *RNN)
    yield from _layer("UNIDIRECTIONAL_SEQUENCE_RNN", "| float32", SEQUENCE, *RNN)
    yield from _layer("BIDIRECTIONAL_SEQUENCE_RNN", "| float32", SEQUENCE, *RNN * 2)
    gates = weights(3 * UNITS, DEPTH), fixed(3 * UNITS), weights(3 * UNITS, UNITS), None
    yield from _layer("GRU", "| float32", SEQUENCE, *gates, STATE, return_sequences=True)
    cache, width = data(1, 40, 3, 6), 18
    others = data(1, 1, 6), data(1, 1, 6), data(1, 1, 1, 40), cache, cache, given([33], "int64")
    yield from _layer("ATTENTION", "| float32", data(1, 1, width), *[weights(width, width)] * 4, *others)
    filters = weights(2 * UNITS, DEPTH), weights(2 * UNITS, 5), OFFSETS
    yield from _layer("SVDF", "float32", STEP, *filters, data(BATCH, 10 * UNITS), rank=2)
