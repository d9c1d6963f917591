"""Runs one kernel by itself in several tiles, on made-up inputs, to compare and to time them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernels_cl.plan import Plan, Port, make_plan
from kernels_cl.schedule import tiles as tiles_for
from kernels_cl.source import HALF, Setting
from kernels_cl.tile import Tile
from onert_py.backend.contract import Context, FunctionSequence
from onert_py.lowering.expr import const
from onert_py.lowering.forms import Kernel, Map, Reduce, Template
from onert_py.lowering.program import Program

# Large inputs repeat after this many elements; a prime, so that no two rows or channels come out alike.
_PERIOD = 65521
_COMPARED = 1 << 18  # elements at each end of a large output, where the partly filled tiles are
_POISON = 85


class Trial:
    """The first tile is the one that the others are held to."""

    def __init__(self, kernel: Kernel, setting: Setting, tiles: Sequence[Tile]) -> None:
        self.kernel, self.setting, self.tiles = kernel, setting, tiles

    @cached_property
    def plan(self) -> Plan:
        """One launch per tile, all with the same output; then one that overwrites that output."""
        kernel, setting = self.kernel, self.setting
        poison = Map(kernel.axes, const(_POISON, kernel.out.tensor.dtype), kernel.out, ())
        codes = [tile.generate(kernel, setting) for tile in self.tiles]
        codes.append(next(iter(tiles_for(poison, setting))).generate(poison, setting))
        inputs = [tensor for tensor in kernel.reads if tensor.data is None]
        plan = make_plan(Program(inputs, [kernel.out.tensor], [kernel] * len(codes)), codes, setting)
        return replace(plan, faults=())  # made-up indices are mostly out of range, and harmless

    def context(self, sequence: FunctionSequence) -> Context:
        context = sequence.tensors.new_context()
        context.copy_in([_made_up(port, seed) for seed, port in enumerate(self.plan.inputs)])
        return context

    def agreement(self, sequence: FunctionSequence, context: Context | None = None) -> list[bool]:
        """For each tile, whether its output is the first's."""
        context, (*functions, poison) = context or self.context(sequence), sequence.functions
        results = []
        for function in functions:
            poison.run(context)
            function.run(context)
            flat = context.copy_out()[0].ravel()
            results.append(np.concatenate([flat[:_COMPARED], flat[_COMPARED:][-_COMPARED:]]))
        return [self._agrees(result, results[0]) for result in results]

    def _agrees(self, got: np.ndarray, expected: np.ndarray) -> bool:
        kernel = self.kernel
        sums = [kernel.sum] if isinstance(kernel, Template) else kernel.reductions if isinstance(kernel, Reduce) else []
        if all(total.dtype.kind != "f" for total in sums):
            return bool(np.array_equal(got, expected, equal_nan=got.dtype.kind == "f"))
        # Tiles add floats in different orders, which can also flip a rounding to an integer.
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        share = 2e-2 if self.setting.target.fp16 else 1e-3
        slack = share * peak + (kernel.out.tensor.dtype.kind != "f")
        return bool(np.allclose(got, expected, rtol=0, atol=slack, equal_nan=True))


def _made_up(port: Port, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    values: np.ndarray
    if port.dtype.kind == "f":
        values = rng.uniform(-1, 1, _PERIOD).astype(HALF)  # exact in either precision
    else:
        values = rng.integers(0, 2 if port.dtype.kind == "b" else 256, _PERIOD)
    return np.resize(values.astype(port.dtype), port.shape)
