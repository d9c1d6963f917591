"""A tile record: one way to spread a kernel over a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kernels_cl.source import Code, Setting
from onert_py.lowering.expr import Access, Expr, Rewriter
from onert_py.lowering.forms import Kernel
from onert_py.lowering.index import Index
from onert_py.lowering.quantized import expander


@dataclass(frozen=True)
class Tile(ABC):
    """Plain data, whose repr identifies it in tuning files."""

    @property
    def portable(self) -> bool:
        """Whether OpenCL devices run the same text, which is what the others are checked against."""
        return True

    @abstractmethod
    def generate(self, kernel: Any, setting: Setting) -> Code: ...


def ceil_div(value: int, unit: int) -> int:
    return -(-value // unit)


def power_of_two_above(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << max(value - 1, 0).bit_length()


def elements(kernel: Kernel, points: Iterable[Sequence[Index]]) -> tuple[list[Access], list[Expr]]:
    """Where the kernel stores, and what, at each of these points of its axes."""
    places, values, value = [], [], expander()(kernel.value)
    for point in points:
        moved = Rewriter(dict(zip(kernel.axes, point, strict=True)))
        places.append(Access(kernel.out.tensor, tuple(map(moved.index, kernel.out.at))))
        values.append(moved(value))
    return places, values


def with_sum(epilogue: Expr, total: Expr) -> Expr:
    """A template's epilogue with `total` in the place of its accumulator."""
    return Rewriter({}, lambda expr: total if expr.op == "sum" else expr)(epilogue)
