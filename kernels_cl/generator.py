"""What the opencl and cuda kernel generators share: all but the calls to their drivers."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from kernels_cl.plan import Plan, make_plan
from kernels_cl.schedule import portable_tile, schedule, tiles
from kernels_cl.target import Target
from kernels_cl.trial import Trial
from kernels_cl.tuner import tune
from kernels_cl.winners import Winners, kernel_key
from onert_py.backend.contract import FunctionSequence, KernelGenerator, Partition, Tuned
from onert_py.cache import cached, source_digest
from onert_py.ir.graph import Graph, Operation
from onert_py.lowering.program import why_not_lowered

_log = logging.getLogger("onert_py")


def default_plan(graph: Graph, target: Target) -> Plan:
    """The untuned plan, which needs no device."""
    program, setting = schedule(graph, target)
    codes = [next(iter(tiles(kernel, setting))).generate(kernel, setting) for kernel in program.kernels]
    return make_plan(program, codes, setting)


class GpuKernelGenerator(KernelGenerator):
    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def compile(self, sources: dict[str, str]) -> Any:
        """The device's binaries for these kernels, as data that can be pickled."""

    @abstractmethod
    def load(self, plan: Plan, binaries: Any) -> FunctionSequence:
        """Puts the binaries and the constants on the device."""

    def why_unsupported(self, operation: Operation) -> str | None:
        return why_not_lowered(operation, self.target.dialect)

    def generate(self, partition: Partition) -> FunctionSequence:
        winners = Winners(self.target)
        code = source_digest("kernels_cl", type(self).__module__.partition(".")[0])
        key = (self.target, partition.key, code, winners.tiles)
        return self.load(*cached(key, lambda: self._build(partition, winners)))

    def tune(self, partition: Partition, candidates: int) -> Iterator[Tuned]:
        return tune(self, partition.graph, candidates)

    def _build(self, partition: Partition, winners: Winners) -> tuple[Plan, Any]:
        program, setting = schedule(partition.graph, self.target)
        chosen = [winners.choose(kernel, setting) for kernel in program.kernels]
        codes = [tile.generate(kernel, setting) for kernel, tile in zip(program.kernels, chosen)]
        sources = {code.name: code.text for code in codes}

        # Kernels that only this device runs have met none of the checks on other devices.
        trials = {
            code.name: Trial(kernel, setting, [portable_tile(kernel, setting), tile])
            for kernel, tile, code in zip(program.kernels, chosen, codes)
            if not tile.portable
        }
        everything = dict(sources)
        for trial in trials.values():
            everything |= trial.plan.sources
        binaries = self.compile(everything)
        wrong = {name for name, trial in trials.items() if not all(trial.agreement(self.load(trial.plan, binaries)))}
        for step, kernel in enumerate(program.kernels):
            if codes[step].name in wrong:
                _log.warning(
                    "%s: %s gives other results than the portable kernel for %s, and is not used",
                    self.target.name,
                    chosen[step],
                    kernel_key(kernel, setting),
                )
                codes[step] = portable_tile(kernel, setting).generate(kernel, setting)
        plan = make_plan(program, codes, setting, partition.planner)
        return plan, self.compile(plan.sources) if wrong else binaries
