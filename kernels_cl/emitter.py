"""Kernels as files that compile alone, made with no device present."""

from __future__ import annotations

from kernels_cl.generator import default_plan
from kernels_cl.source import prelude
from kernels_cl.target import Target
from onert_py.backend.contract import Emitted, Emitter, Partition
from onert_py.ir.graph import Operation
from onert_py.lowering.program import why_not_lowered


class GpuEmitter(Emitter):
    def __init__(self, target: Target) -> None:
        self.target = target

    def why_unsupported(self, operation: Operation) -> str | None:
        return why_not_lowered(operation, self.target.dialect)

    def emit(self, partition: Partition) -> list[Emitted]:
        plan, head = default_plan(partition.graph, self.target), prelude(self.target)
        suffix = ".cu" if self.target.dialect == "cuda" else ".cl"
        return [
            Emitted(
                launch.name + suffix,
                f"{head}\n{plan.sources[launch.name]}",
                f"{launch.blocks} x {launch.threads} threads",
                launch.operations,
            )
            for launch in plan.launches
        ]
