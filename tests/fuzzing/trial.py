"""Takes one mutant through load, prepare and run."""

import math
import random
from typing import NamedTuple

import numpy as np

import onert_py
from fuzzing import mutations
from onert_py import BackendError, InputError, OnertError
from onert_py.backend.deadline import Deadline
from onert_py.errors import RunTimeoutError

WAYS = [mutations.damage_tables] * 6 + [mutations.damage_package] * 2
WAYS += [lambda seed, rng: mutations.damage_bytes(seed.data, rng)] * 2
MOST_INPUT_VALUES = 1 << 24  # more would not fit under the cap beside the model
LOOP_SECONDS = 0.5  # a mutant may well loop for ever


class Mutant(NamedTuple):
    seed: object
    data: bytes
    rng: random.Random


def mutant(seeds, number):
    rng = random.Random(number)
    seed = rng.choice(seeds)
    return Mutant(seed, rng.choice(WAYS)(seed, rng), rng)


def inputs_for(session, seed, rng):
    """The seed's own values as far as they fit, now and then with a wild one among them."""
    arrays = []
    for position, info in enumerate(session.inputs):
        if info.dtype.kind in "OV":
            arrays.append(np.full(info.shape, b"a b c d", object))
            continue
        known = seed.inputs[position] if position < len(seed.inputs) else np.array([1, 0, 2])
        with np.errstate(all="ignore"):
            array = np.resize(
                (np.array([1, 0]) if known.dtype == object else known.real).astype(info.dtype), info.shape
            )
        arrays.append(mutations.damage_values(array, rng) if rng.random() < 0.2 else array)
    return arrays


def _run(session, inputs):
    """The outputs, or our error."""
    try:
        with Deadline(LOOP_SECONDS).in_force():
            return session.run(inputs)
    except BackendError:  # with no faulty device, that is a code generator's own exception
        raise
    except OnertError as error:
        return error


def _agree(got, wanted, exact):
    """Wild values make float results ill-conditioned, so the values of those are left to the other tests."""
    if isinstance(got, RunTimeoutError) or isinstance(wanted, RunTimeoutError):
        return
    if isinstance(got, OnertError) or isinstance(wanted, OnertError):
        assert isinstance(got, InputError) == isinstance(wanted, InputError), f"{got!r}, but on cpu {wanted!r}"
    else:
        assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted]
        assert not exact or all(map(np.array_equal, got, wanted)), "other integers than on cpu"


def attempt(seeds, shares, number):
    """The stages that the mutant passed. `shares` says which part of the mutants each other backend gets."""
    seed, data, rng = mutant(seeds, number)
    stages = []
    try:
        model = onert_py.formats.read_source(data)
        stages.append("loaded")
        session = onert_py.Session(model, backends="cpu")
        stages.append("prepared")
    except BackendError:
        raise
    except OnertError:
        return stages
    if sum(math.prod(info.shape) for info in session.inputs) > MOST_INPUT_VALUES:
        return stages
    inputs = inputs_for(session, seed, rng)
    wanted = _run(session, inputs)
    stages += [] if isinstance(wanted, OnertError) else ["cpu"]
    for backend, share in shares.items():
        if random.Random(f"{backend}{number}").random() < share:
            with onert_py.Session(model, backends=backend) as other:
                got = _run(other, inputs)
            _agree(got, wanted, _is_integer(model.model))
            stages.append(backend)
    return stages


def _is_integer(model):
    operations = [operation for graph in model.graphs for operation in graph.operations]
    return all(x.dtype.kind in "iub" for operation in operations for x in (*operation.inputs, *operation.outputs) if x)
