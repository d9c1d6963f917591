"""The arena planner."""

import itertools

import numpy as np
import pytest

from onert_py.backend.planner import PLANNERS, Lifetime, peak_bytes, plan_arena


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("seed", range(20))
def test_tensors_alive_together_never_overlap(seed, planner):
    rng = np.random.default_rng(seed)
    lifetimes = {
        k: Lifetime(int(rng.integers(500)), *sorted(rng.integers(30 if seed % 2 else 3000, size=2).tolist()))
        for k in range(40)
    }
    offsets, size = plan_arena(lifetimes, 16, planner)
    assert size >= peak_bytes(lifetimes.values())
    assert all(offsets[k] % 16 == 0 and offsets[k] + life.nbytes <= size for k, life in lifetimes.items())
    for (j, a), (k, b) in itertools.combinations(lifetimes.items(), 2):
        if a.first <= b.last and b.first <= a.last:
            assert offsets[j] + a.nbytes <= offsets[k] or offsets[k] + b.nbytes <= offsets[j]


def test_memory_is_used_again():
    assert plan_arena({k: Lifetime(64, k, k + 1) for k in range(100)}, 64)[1] == 128
    assert plan_arena({}, 64) == ({}, 0)


def test_the_planners_differ():
    lifetimes = {"a": Lifetime(1, 0, 1), "b": Lifetime(2, 1, 2), "c": Lifetime(3, 2, 3), "d": Lifetime(1, 3, 3)}
    assert [plan_arena(lifetimes, 1, name)[1] for name in ("WIC", "FirstFit", "Bump")] == [5, 6, 7]
    assert peak_bytes(lifetimes.values()) == 5


def test_the_default_reaches_the_peak_where_largest_first_does_not():
    chain = {k: Lifetime(nbytes, k, k + 1) for k, nbytes in enumerate([5, 4, 4, 5])}
    assert plan_arena(chain, 1)[1] == peak_bytes(chain.values()) == 9


def test_a_gap_is_filled():
    lifetimes = {"early": Lifetime(8, 0, 0), "long": Lifetime(6, 0, 2), "late": Lifetime(4, 1, 2)}
    assert plan_arena(lifetimes, 1) == ({"early": 0, "long": 8, "late": 0}, 14)
