"""What all register tiles share: cutting an axis into vectors, and dealing steps out to work-items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernels_cl.register.printer import VectorPrinter, loop
from kernels_cl.register.quantized import expanded
from kernels_cl.source import Code, Signature, indented
from kernels_cl.target import Target
from kernels_cl.tile import Tile, ceil_div, elements
from onert_py.lowering.expr import as_index, index_value, minimum
from onert_py.lowering.forms import Kernel
from onert_py.lowering.index import Axis, Index

# A CPU's work-item should outweigh the driver's cost of calling it, and leave enough others to balance the cores.
CPU_STEPS = 128
CPU_ITEMS_PER_CORE = 8


def lanes_of(target: Target) -> int:
    return min(target.vector_bytes // 4, 16)


def group_sizes(target: Target) -> list[int]:
    """A CPU runs a group's items in a loop, which the kernel does better by itself."""
    return [1] if target.is_cpu else list(dict.fromkeys(min(size, target.max_threads) for size in (64, 32, 128)))


class Cut:
    """An axis in pieces of `width`. The last piece moves back to overlap its neighbour, so none is partly filled."""

    def __init__(self, length: int, width: int) -> None:
        self.lane, self.step = Axis(min(length, width)), Axis(ceil_div(length, width))
        self.start, last = self.step.index * width, length - self.lane.extent
        if self.start.high > last:
            self.start = as_index(minimum(index_value(self.start), last), last + 1)
        self.position = self.start + self.lane.index


def with_plain_arithmetic(kernel: Kernel) -> Kernel:
    return replace(kernel, value=expanded(kernel.value))


def store_at(printer: VectorPrinter, kernel: Kernel, point: Sequence[Index]) -> None:
    [place], [value] = elements(kernel, [point])
    printer.store_vector(place, value)


@dataclass(frozen=True)
class SweepTile(Tile):
    """A kernel as two nested loops, `outer` and `inner`, of which each work-item runs a block."""

    threads: int
    steps: int  # of the inner loop's body in a work-item, at most

    def code(self, kind: str, signature: Signature, outer: Axis, inner: Axis, lines: Sequence[str]) -> Code:
        c_type, inner_blocks = signature.index_type, ceil_div(inner.extent, self.steps)
        inner_span = ceil_div(inner.extent, inner_blocks)
        outer_span = min(self.steps // inner_span, outer.extent)
        items = ceil_div(outer.extent, outer_span) * inner_blocks
        for name, axis, span in (("inner", inner, inner_span), ("outer", outer, outer_span)):
            stop = f"{name}0 + {span}"
            stop = f"min({stop}, ({c_type}){axis.extent})" if axis.extent % span else stop
            lines = loop(name, stop, lines, c_type, f"{name}0")
        body = f"""ENTRY(THREADS) KERNEL(PARAMETERS) {{
    const {c_type} id = ({c_type})BLOCK * THREADS + THREAD;
    if (id >= {items}) return;
    const {c_type} outer0 = id / {inner_blocks} * {outer_span}, inner0 = id % {inner_blocks} * {inner_span};
{indented(lines)}
}}"""
        return signature.code(kind, body, {}, blocks=ceil_div(items, self.threads), threads=self.threads)


def sweeps(target: Target, count: int) -> list[tuple[int, int]]:
    """(threads, steps) for a kernel of `count` steps in all, the likely best first."""
    steps = min(ceil_div(count, target.units * CPU_ITEMS_PER_CORE), CPU_STEPS) if target.is_cpu else 1
    return [(threads, steps) for threads in group_sizes(target)]
