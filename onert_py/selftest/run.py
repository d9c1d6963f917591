"""Runs cases on a backend, many to a model so that they compile together, and compares with `cpu`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from onert_py.errors import OnertError, UnsupportedError
from onert_py.ir.graph import Graph, Model
from onert_py.selftest.sample import Case
from onert_py.session import Session

TOLERANCE = 1e-4  # of a float result, as a share of its largest magnitude
Run = Callable[[Model, list[np.ndarray]], list[np.ndarray]]


class Result(NamedTuple):
    case: Case
    status: Literal["passed", "failed", "unsupported"]
    detail: str = ""


def difference(got: np.ndarray, wanted: np.ndarray, tolerance: float = TOLERANCE) -> str | None:
    """None if `got` is right, else what is wrong with it. Only floats may differ at all."""
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return f"{got.dtype}{list(got.shape)} in place of {wanted.dtype}{list(wanted.shape)}"
    if wanted.dtype.kind in "fc":
        peak = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        allowed = max(tolerance, 2 * float(np.finfo(wanted.dtype).eps)) * peak + 1e-7
        wrong = ~np.isclose(got, wanted, rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = np.asarray(got != wanted)
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {wrong.size} values differ; at {list(first)}, {got[first]} in place of {wanted[first]}"


def merge(cases: Sequence[Case]) -> tuple[Model, list[np.ndarray], list[int]]:
    """One model that holds the cases side by side, its inputs, and the case that each output belongs to."""
    whole, inputs, owners = Graph([], [], []), [], []
    for number, case in enumerate(cases):
        model, arrays = case.build()
        graph = model.graphs[0]
        whole.inputs += graph.inputs
        whole.outputs += graph.outputs
        whole.operations += graph.operations
        inputs += arrays
        owners += [number] * len(graph.outputs)
    for index, operation in enumerate(whole.operations):
        operation.index = index
    for index, operand in enumerate((*whole.inputs, *whole.outputs)):
        operand.name = f"edge{index}"
    return Model([whole]), inputs, owners


def on_backend(backend: str, **options: Any) -> Run:
    def run(model: Model, inputs: list[np.ndarray]) -> list[np.ndarray]:
        with Session(model, backends=backend, fallback=False, **options) as session:
            session.run(inputs)  # the second run finds the first one's leftovers in its memory
            return list(session.run(inputs))

    return run


def batches(cases: Sequence[Case], size: int = 40) -> list[Sequence[Case]]:
    """Shares of the cases that are worth a model each."""
    return [cases[start : start + size] for start in range(0, len(cases), size)]


def run_cases(cases: Sequence[Case], run: Run, tolerance: float = TOLERANCE) -> Iterator[Result]:
    """All the cases as one model. If that is refused, each half is tried, down to the case that is the cause."""
    if not cases:
        return
    model, inputs, owners = merge(cases)
    try:
        outputs = run(model, inputs)
    except OnertError as error:
        if len(cases) == 1:
            yield Result(cases[0], "unsupported" if isinstance(error, UnsupportedError) else "failed", str(error))
        else:
            for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]):
                yield from run_cases(half, run, tolerance)
        return
    with Session(model, backends="cpu") as reference:
        problems = [difference(got, wanted, tolerance) for got, wanted in zip(outputs, reference.run(inputs))]
    for number, case in enumerate(cases):
        own = [problem for problem, owner in zip(problems, owners, strict=True) if owner == number]
        found = [f"output {position}: {problem}" for position, problem in enumerate(own) if problem]
        yield Result(case, "failed" if found else "passed", "; ".join(found))
