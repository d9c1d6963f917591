"""The search for a placement, on simulated devices."""

import itertools
import random

import pytest

from onert_py.backend.contract import Speed
from onert_py.scheduling.partitions import group, split_for_overlap
from onert_py.scheduling.problem import Edge, Problem
from onert_py.scheduling.search import best_placement, earliest_finish

MS = 1e-3


def random_problem(seed, count, overlaps):
    """A host, a fast device with slow transfers, and a middling one that lacks some operators."""
    rng = random.Random(seed)
    speeds = {
        "host": Speed(call=0),
        "fast": Speed(call=rng.uniform(0, 1) * MS, transfer_rate=10 ** rng.uniform(8, 9.5)),
        "partial": Speed(call=rng.uniform(0, 0.3) * MS, transfer_rate=10 ** rng.uniform(9, 10)),
    }
    edges, times = [Edge(None, [], rng.randrange(1 << 20))], []
    for k in range(count):
        for edge in rng.sample(edges[-4:], min(len(edges), rng.choice([1, 1, 2]))):
            edge.readers.append(k)
        edges.append(Edge(k, [], int(10 ** rng.uniform(3, 6.3))))
        host = 10 ** rng.uniform(-1.5, 1) * MS
        times.append({"host": host})
        for place, share, gain in (("fast", 0.85, 20), ("partial", 0.6, 5)):
            if rng.random() < share:
                times[-1][place] = host / rng.uniform(1, gain) + 0.05 * MS
    unfused = [{place: rng.choice([0, 0.2 * MS]) for place in own} for own in times]
    return Problem(times, unfused, [edge._replace(is_output=not edge.readers) for edge in edges], speeds, overlaps)


def excess(problem):
    return problem.cost(best_placement(problem)) / min(map(problem.cost, itertools.product(*problem.times))) - 1


@pytest.mark.parametrize("overlaps", [False, True])
def test_it_is_close_to_exhaustive_search(overlaps):
    assert max(excess(random_problem(seed, 4 + seed % 4, overlaps)) for seed in range(40)) <= 0.05


def chain(times, nbytes=1_000_000, unfused=None):
    edges = [
        Edge(k - 1 if k else None, [k] if k < len(times) else [], nbytes, k == len(times))
        for k in range(len(times) + 1)
    ]
    speeds = {"host": Speed(call=0), "gpu": Speed(call=0, transfer_rate=1e9)}
    return Problem(times, unfused or [{} for _ in times], edges, speeds)


@pytest.mark.parametrize(("saved", "place"), [(1.5 * MS, "host"), (3 * MS, "gpu")])
def test_an_island_must_pay_for_its_two_transfers(saved, place):
    heavy, on_host = {"host": 50 * MS, "gpu": MS}, {"host": MS}
    problem = chain([heavy, on_host, {"host": MS + saved, "gpu": MS}, on_host])
    assert best_placement(problem) == ["gpu", "host", place, "host"]


@pytest.mark.parametrize(("lost", "place"), [(0, "host"), (2 * MS, "gpu")])
def test_a_cut_must_pay_for_the_fusion_that_it_loses(lost, place):
    problem = chain([{"host": 50 * MS, "gpu": MS}, {"host": 0, "gpu": MS}], unfused=[{}, {"host": lost}])
    assert best_placement(problem) == ["gpu", place]


def test_earliest_finish_spreads_branches_only_if_they_overlap():
    edges = [Edge(None, [0, 1], 0), Edge(0, [], 0, True), Edge(1, [], 0, True)]
    arguments = [{"a": MS, "b": 1.2 * MS}] * 2, [{}, {}], edges, {"a": Speed(), "b": Speed()}
    assert earliest_finish(Problem(*arguments)) == ["a", "a"]
    assert earliest_finish(Problem(*arguments, overlaps=True)) == ["a", "b"]


def test_a_stem_is_cut_from_the_branch_that_another_backend_need_not_wait_for():
    producers, places = [[], [0], [1], [0], [2, 3]], "aaaba"
    assert group(producers, places) == [[0, 1, 2], [3], [4]]
    assert split_for_overlap(producers, places, group(producers, places)) == [[0], [1, 2], [3], [4]]


@pytest.mark.parametrize("seed", range(20))
def test_every_timeline_can_run_in_its_order(seed):
    problem, rng = random_problem(seed, 40, overlaps=seed % 2), random.Random(seed)
    places = [rng.choice(list(own)) for own in problem.times]
    groups = problem.timeline(places).groups
    order = [k for positions in groups for k in positions]
    assert sorted(order) == list(range(40)) and all(len({places[k] for k in positions}) == 1 for positions in groups)
    assert all(set(problem.producers[k]) <= set(order[:step]) for step, k in enumerate(order))
