"""Which elements share a vector, and what it takes to load them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onert_jit.functions import FUNCTIONS
from onert_jit.target import Target
from onert_py.lowering.expr import FLOAT32, Access, Expr, walk
from onert_py.lowering.index import Axis, Division, Index, Quotient
from onert_py.lowering.quantized import COMPOUND_OPS

SHUFFLED_STRIDE = 4  # up to here, one wide load and a shuffle beat a load per lane
USUAL_LANES = 8  # for estimates
MOST_LANES = 64


class Patch(NamedTuple):
    """A vector that spans two axes: so many `steps` of `outer`, each with `width` of `inner`."""

    outer: Axis
    steps: int
    inner: Axis
    width: int
    is_interleaved: bool = False  # each step of `inner` is computed by itself, and the results are shuffled together


def accesses(*roots: Expr) -> list[Access]:
    return [node.attr for node in walk(*roots) if node.op == "load"]


def _by_lane(index: Index, lane: Axis) -> np.ndarray | None:
    total = np.full(lane.extent, index.constant)
    for atom, factor in index.terms.items():
        if atom is lane:
            total += factor * np.arange(lane.extent)
        elif isinstance(atom, Division) and (inner := _by_lane(atom.inner, lane)) is not None:
            total += factor * (inner // atom.divisor if isinstance(atom, Quotient) else inner % atom.divisor)
        else:
            return None
    return total


def lane_places(offset: Index, lane: Axis) -> np.ndarray | None:
    """How far each lane's element lies from the first lane's, if that is always the same."""
    places = _by_lane(Index({atom: factor for atom, factor in offset.terms.items() if atom.axes}), lane)
    return None if places is None else places - places[0]


def covering_spans(places: np.ndarray) -> list[range]:
    """A few ranges to load, which hold all the places. None if there would be about one for each."""
    first, *others = sorted(set(places.tolist()))
    if not others or others[-1] - first < SHUFFLED_STRIDE * len(others) + 1:
        return [range(first, max([first, *others]) + 1)]
    spans = [range(first, first + 1)]
    for place in others:
        start = spans.pop().start if place - spans[-1].start < USUAL_LANES else place
        spans.append(range(start, place + 1))
    return spans if 2 * len(spans) <= len(places) else []


def _axis_cost(axis: Axis, nodes: list[Expr], out: Access | None) -> float:
    lanes = min(axis.extent, USUAL_LANES)
    steps = [node.attr.offset.step(axis) for node in nodes if node.op == "load"]
    total = sum(1 if step in (0, 1) else 4 if step and abs(step) <= SHUFFLED_STRIDE else 2 * lanes for step in steps)
    return (total + len(nodes) / 2 + (2 * lanes if out and out.offset.step(axis) != 1 else 1)) / lanes


def vector_axis(axes: tuple[Axis, ...], value: Expr, out: Access | None = None) -> Axis:
    """The axis along which vectors cost least per element; the last of equals."""
    nodes = list(walk(value))
    return min(reversed(axes), key=lambda axis: _axis_cost(axis, nodes, out))


def _patch_cost(patch: Patch, nodes: list[Expr], out: Access) -> float:
    lanes = patch.steps * patch.width
    vectors = lanes / USUAL_LANES
    total = len(nodes) / 2 * vectors
    for access in (out, *(node.attr for node in nodes if node.op == "load")):
        coarse, fine = access.offset.step(patch.outer), access.offset.step(patch.inner)
        if coarse is None or fine is None:
            return np.inf
        if not coarse or (fine == 1 and (coarse == patch.width or patch.width == USUAL_LANES)):
            total += vectors
        elif access is out:
            total += 3 * patch.steps
        else:
            spans = covering_spans((np.arange(patch.steps)[:, None] * coarse + np.arange(patch.width) * fine).ravel())
            total += 2 * (len(spans) + vectors) if spans else 2 * lanes
    return total / lanes


def better_patch(axes: tuple[Axis, ...], along: Axis, value: Expr, out: Access, target: Target) -> Patch | None:
    """For a short last axis, or for a transposition: a patch that costs less than vectors along one axis."""
    nodes, inner = list(walk(value)), next((axis for axis in axes if out.offset.step(axis) == 1), None)
    if inner is None or any(node.op == "reduce" for node in nodes):
        return None
    if guards := [node for node in nodes if node.op == "guard"]:  # as where single channels are concatenated
        outer = next((axis for axis in axes if out.offset.step(axis) == inner.extent), None)
        if not outer or inner.extent > USUAL_LANES or all(guard.args[0].axes != {inner} for guard in guards):
            return None
        return Patch(outer, target.lanes, inner, inner.extent, True) if outer.extent >= USUAL_LANES else None
    width = min(inner.extent, USUAL_LANES)
    count = 4 if width == USUAL_LANES else min(target.lanes, 1 << (MOST_LANES // width).bit_length() - 1)
    patches = [Patch(outer, count, inner, width) for outer in axes if outer is not inner and outer.extent >= count]
    best = min(patches, key=lambda patch: _patch_cost(patch, nodes, out), default=None)
    return best if best and 1.3 * _patch_cost(best, nodes, out) < _axis_cost(along, nodes, out) else None


def widest(target: Target, extent: int, value: Expr) -> int:
    """How many lanes to compute at once. Several registers' worth hide latency, but multiply the code."""
    nodes = list(walk(value))
    weight = sum(12 if node.op in FUNCTIONS or node.op in COMPOUND_OPS or node.op == "guard" else 1 for node in nodes)
    is_light = weight <= 16 and all(node.op != "load" or not node.operands for node in nodes)
    vectors = 4 if is_light else 2 if weight <= 48 or value.dtype == FLOAT32 else 1
    while vectors > 1 and extent % (vectors * target.lanes) and extent < 4 * vectors * target.lanes:
        vectors //= 2
    return vectors * target.lanes
