"""From a partition to its kernels, and from a kernel to the tiles that can run it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from kernels_cl.contract_choice import contract_tiles
from kernels_cl.contract_hooks import with_weight_sums
from kernels_cl.elementwise import LONGEST_UNROLLED_WINDOW, map_tiles, written_out
from kernels_cl.foreign import ForeignTile
from kernels_cl.reduce import reduce_tiles
from kernels_cl.register import schedule as register
from kernels_cl.register.contract import with_packed_weights
from kernels_cl.source import Setting
from kernels_cl.splitting import with_partial_reductions, with_unfolded_source
from kernels_cl.target import Target
from kernels_cl.tile import Tile
from onert_py.ir.graph import Graph
from onert_py.lowering.expr import FLOAT32, walk
from onert_py.lowering.foreign import Foreign
from onert_py.lowering.forms import Contract, Depthwise, Kernel, Reduce, Template, Tensor, View
from onert_py.lowering.fusion import FusionPolicy, cost
from onert_py.lowering.program import Program, lower

# In the time of one launch, a multiprocessor does about this many instructions' worth of useful work.
LAUNCH_COST_PER_UNIT = 20_000
# A thread loads many elements one after another, so much arithmetic in a load hook takes longer than a launch.
COSTLIEST_LOAD = 160


def _can_load(kernel: Template, view: View) -> bool:
    """Scattered loads cost less than a kernel that gathers them only if few tiles repeat them."""
    repeats = kernel.shape[3] if view is kernel.source else kernel.shape[1] * kernel.shape[2]
    if cost(view.value) > COSTLIEST_LOAD:
        return False
    return view.tensor is not None or view.is_contiguous(4) or (isinstance(kernel, Contract) and repeats <= 128)


def _halves(program: Program) -> set[Tensor]:
    """What templates read and write carries most of the traffic. What a reduction sums up stays exact."""
    operands, results, summed = set(), set(), set()
    for kernel in program.kernels:
        operands |= {e.attr.tensor for e in walk(*(view.value for view in kernel.views)) if e.op == "load"}
        if isinstance(kernel, Template):
            results.add(kernel.out.tensor)
        elif isinstance(kernel, Reduce):
            summed.update(kernel.reads)
    foreign = {t for k in program.kernels if isinstance(k, Foreign) for t in (*k.reads, k.out.tensor)}
    inner = (operands | (results - summed)) - {*program.inputs, *program.outputs, *foreign}
    return {tensor for tensor in inner if tensor.dtype == FLOAT32 and tensor.data is None}


def _split(kernel: Kernel, target: Target) -> list[Kernel]:
    """The launches that a fused kernel takes."""
    if isinstance(kernel, Contract):
        if target.family == "register":
            return with_packed_weights(kernel, target)
        return with_weight_sums(kernel) if kernel.weights.data is None else with_unfolded_source(kernel, target)
    if isinstance(kernel, Depthwise) and math.prod(kernel.window.size) > LONGEST_UNROLLED_WINDOW:
        return [written_out(kernel, target)]
    return with_partial_reductions(kernel, target) if isinstance(kernel, Reduce) and not target.is_cpu else [kernel]


def schedule(graph: Graph, target: Target) -> tuple[Program, Setting]:
    """The program with one kernel for each launch."""
    policy = FusionPolicy(LAUNCH_COST_PER_UNIT * target.units, _can_load, joins_siblings=True)
    program = lower(graph, register.POLICY if target.family == "register" else policy)
    program = replace(program, kernels=[part for kernel in program.kernels for part in _split(kernel, target)])
    return program, Setting(target, _halves(program) if target.fp16 else (), program.faults)


def tiles(kernel: Kernel, setting: Setting) -> Iterable[Tile]:
    """All that can run the kernel on the target, the likely best first."""
    if isinstance(kernel, Foreign):
        return [ForeignTile(min(64, setting.target.max_threads))]
    if setting.target.family == "register":
        return register.tiles(kernel, setting)
    if isinstance(kernel, Contract):
        return contract_tiles(kernel, setting)
    if isinstance(kernel, Reduce):
        return reduce_tiles(kernel, setting)
    return map_tiles(kernel, setting)


def portable_tile(kernel: Kernel, setting: Setting) -> Tile:
    return next(tile for tile in tiles(kernel, setting) if tile.portable)
