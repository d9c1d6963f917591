"""Turns a graph into a Problem, with measured times where there are any and estimates elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from onert_py.backend.contract import Speed
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand
from onert_py.scheduling.problem import Edge, Problem
from onert_py.scheduling.profiles import signature
from onert_py.scheduling.work import Work, work_of

if TYPE_CHECKING:
    from onert_py.scheduling.automatic import Contender
    from onert_py.scheduling.exec_times import ExecTimes

_LOOP_SECONDS = 1e-4  # only a run tells how many trips a loop makes


def estimate(work: Work, speed: Speed, has_sub_tensors: bool, has_producer: bool) -> tuple[float, float]:
    """An operation's seconds beside its producer, and the further seconds without it."""
    alone = work.seconds(speed, is_fused=False)
    if not (speed.fuses and has_producer and work.fused_nbytes is not None and (has_sub_tensors or not work.has_parts)):
        return alone, 0
    fused = work.seconds(speed, is_fused=True)
    return fused, max(alone - fused, 0)


def problem_of(
    graph: Graph,
    choices: Sequence[Iterable[str]],
    contenders: Mapping[str, Contender],
    exec_times: ExecTimes | None,
    overlaps: bool,
) -> Problem:
    """`choices` has the places for each operation. One that is no contender stands for a loop."""
    makers = {x: position for position, operation in enumerate(graph.operations) for x in operation.outputs}
    readers: dict[Operand, list[int]] = {x: [] for x in (*graph.inputs, *makers)}
    speeds = {id: contender.speed for id, contender in contenders.items()}
    for id in contenders:
        if exec_times and (rate := exec_times.transfer_rate(id)):
            speeds[id] = speeds[id]._replace(transfer_rate=rate)

    def seconds(operation: Operation, work: Work, has_producer: bool, id: str) -> tuple[float, float]:
        if id not in contenders:
            speeds[id] = Speed()
            return _LOOP_SECONDS, 0
        contender = contenders[id]
        estimated, unfused = estimate(work, speeds[id], contender.has_sub_tensors, has_producer)
        measured = contender.profile.seconds
        if not (measured or exec_times):
            return estimated, unfused
        known = (
            exec_times and exec_times.recorded(id, operation),
            measured.get(signature(operation)) if measured else None,
            exec_times and exec_times.interpolated(id, operation),
        )
        return next((time for time in known if isinstance(time, float)), estimated), unfused

    times, unfused = [], []
    for position, (operation, ids) in enumerate(zip(graph.operations, choices)):
        for x in dict.fromkeys(operation.inputs):
            if x in readers:
                readers[x].append(position)
        facts = operation, work_of(operation), any(x in makers for x in operation.inputs)
        pairs = {id: seconds(*facts, id) for id in ids}
        times.append({id: pair[0] for id, pair in pairs.items()})
        unfused.append({id: pair[1] for id, pair in pairs.items()})
    outputs = set(graph.outputs)
    edges = [Edge(makers.get(x), positions, x.nbytes, x in outputs) for x, positions in readers.items()]
    return Problem(times, unfused, edges, speeds, overlaps)
