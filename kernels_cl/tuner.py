"""Times the likely tiles of each kernel on the device, and keeps the fastest that gives right results."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kernels_cl.schedule import portable_tile, schedule, tiles
from kernels_cl.trial import Trial
from kernels_cl.winners import MOST_CANDIDATES, Winners, kernel_key
from onert_py.backend.contract import Tuned
from onert_py.ir.graph import Graph
from onert_py.lowering.foreign import Foreign

if TYPE_CHECKING:
    from kernels_cl.generator import GpuKernelGenerator


def tune(generator: GpuKernelGenerator, graph: Graph, candidates: int) -> Iterator[Tuned]:
    """Yields each distinct kernel's outcome once it is kept, so an interrupted run loses nothing."""
    program, setting = schedule(graph, generator.target)
    winners = Winners(generator.target)
    ours = [kernel for kernel in program.kernels if not isinstance(kernel, Foreign)]
    for key, kernel in {kernel_key(kernel, setting): kernel for kernel in ours}.items():
        ranking = list(itertools.islice(tiles(kernel, setting), min(candidates, MOST_CANDIDATES)))
        tried = list(dict.fromkeys([portable_tile(kernel, setting), *ranking, winners.choose(kernel, setting)]))
        trial = Trial(kernel, setting, tried)
        sequence = generator.load(trial.plan, generator.compile(trial.plan.sources))
        context = trial.context(sequence)
        right = trial.agreement(sequence, context)
        times = {
            tile: min(function.run_sync(context) for _ in range(3))
            for tile, function, agrees in zip(tried, sequence.functions, right)
            if agrees
        }
        winner = min(times, key=times.__getitem__)
        winners.keep(key, winner)
        default = times.get(ranking[0], times[tried[0]])
        yield Tuned(key, winner, default, times[winner], [tile for tile in tried if tile not in times])
