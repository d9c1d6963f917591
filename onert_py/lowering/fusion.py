"""Fusion: decides which tensors are stored, and folds the others into the kernels that use them.

Tensors are visited last to first, so the kernels that read one already have their final form. Then:
an elementwise tensor is recomputed inside its readers if that is cheaper than storing it; a reduction
joins a reader that works on the same rows; a template takes its only reader as its epilogue.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onert_py.lowering.build import Defined, elementwise_kernel
from onert_py.lowering.expr import Access, Expr, Rewriter, substitute, walk
from onert_py.lowering.foreign import Foreign
from onert_py.lowering.forms import (
    Kernel,
    Map,
    Reduce,
    Template,
    Tensor,
    View,
    leading_rank,
    position,
    reads_in_order,
)
from onert_py.lowering.index import Axis, indices, new_axes, unravel

# Costs are in plain arithmetic instructions per element.
_COSTS = {
    **dict.fromkeys(["const", "index", "nonnegative", "sum"], 0),
    **dict.fromkeys(["load", "lookup"], 2),
    **dict.fromkeys(["div", "rem", "sqrt", "requantize"], 6),
    **dict.fromkeys(["exp", "log", "tanh", "erf", "sin", "cos", "pow", "quantized_add"], 16),
}
STORING_COST = 8
LARGEST_EXPRESSION = 160  # nodes; bounds compile time and register use
DEEPEST_EXPRESSION = 120  # rewriters and printers recurse, at up to four Python frames a level
# What a node counts for, once it is expanded. A load is only nested through its index, which takes more frames.
_LEVELS = {"load": 4, **dict.fromkeys(["requantize", "quantized_add", "exp", "log", "tanh", "erf", "sin", "cos"], 12)}
LONGEST_ROW = 8192  # a longer one is worth spreading over the device in a kernel of its own


def only_reshaped(kernel: Template, view: View) -> bool:
    return view.tensor is not None


@dataclass(frozen=True)
class FusionPolicy:
    """What a backend tells fusion about itself."""

    launch_cost: int = 0  # of one more kernel
    # Whether the template can read this source or these weights through its load hook.
    can_load: Callable[[Template, View], bool] = only_reshaped
    joins_siblings: bool = False  # where that saves kernels; see siblings.py


def cost(value: Expr) -> int:
    return sum(_COSTS.get(expr.op, 1) for expr in walk(value))


def _depth(kernel: Kernel) -> int:
    """Or the number of guards as they are printed, if that is more: each side by itself, whatever they share."""
    depths: dict[Expr, int] = {}
    guards: dict[Expr, int] = {}
    for expr in walk(*kernel.roots):
        depths[expr] = _LEVELS.get(expr.op, 1) + max((depths[x] for x in expr.operands), default=0)
        below = [0, *(guards[x] for x in expr.operands)]
        guards[expr] = 1 + sum(below) if expr.op == "guard" else max(below)
    return max(*depths.values(), *guards.values())


def _loads(value: Expr, tensor: Tensor) -> list[Expr]:
    return [expr for expr in walk(value) if expr.op == "load" and expr.attr.tensor is tensor]


def _extent(axes: Sequence[Axis] | frozenset[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def fuse(tensors: list[Defined], outputs: Sequence[Tensor], policy: FusionPolicy) -> list[Kernel]:
    """The kernels that compute `outputs`, from tensors given in running order."""
    return _Fusion(tensors, outputs, policy).run()


class _Fusion:
    def __init__(self, tensors: list[Defined], outputs: Sequence[Tensor], policy: FusionPolicy) -> None:
        self.tensors, self.outputs, self.policy = tensors, set(outputs), policy
        self.kernels: list[Kernel] = []  # last to first
        self.readers: dict[Tensor, set[int]] = defaultdict(set)  # positions in `kernels`

        # Facts about the unfused program, which stand in for the fusion that is still to come upstream.
        uses: dict[Tensor, int] = defaultdict(int, dict.fromkeys(outputs, 1))
        for tensor in reversed(tensors):
            for read in tensor.kernel.reads if uses[tensor] else ():
                uses[read] += 1
        self.epilogues: set[Tensor] = set()  # tensors that a template can store directly
        self.row_values: set[Tensor] = set()  # a reduction's results, and elementwise functions of them
        self.normalized: set[Tensor] = set()  # whole rows that a reduction's kernel can store, as a softmax does
        for tensor in tensors:
            kernel = tensor.kernel
            in_order = [expr.attr.tensor for expr in kernel.nodes if reads_in_order(expr, kernel.axes)]
            follows_template = any(read in self.epilogues and uses[read] == 1 for read in in_order)
            if isinstance(kernel, Template) or (isinstance(kernel, Map) and follows_template):
                self.epilogues.add(tensor)
            elif isinstance(kernel, Reduce) or not self.row_values.isdisjoint(in_order):
                self.row_values.add(tensor)
            elif isinstance(kernel, Map) and (
                any(read in self.normalized and uses[read] == 1 for read in in_order)
                or any(self._shares_rows(kernel, read) for read in self.row_values.intersection(kernel.reads))
            ):
                self.normalized.add(tensor)
        self.uses = uses

    def run(self) -> list[Kernel]:
        for tensor in reversed(self.tensors):
            if tensor in self.outputs or self.readers[tensor]:
                self._place(tensor)
        return self.kernels[::-1]

    def _place(self, tensor: Defined) -> None:
        if parts := self._written_in_parts(tensor):
            for part in reversed(parts):
                self._put(len(self.kernels), part)
            return
        absorb = self._take_epilogue if isinstance(tensor.kernel, Template) else self._inline
        touching = [tensor.kernel, *(self.kernels[slot] for slot in self.readers[tensor])]
        is_stored = tensor in self.outputs or any(isinstance(kernel, Foreign) for kernel in touching)
        fused = None if is_stored else absorb(tensor)
        for slot, kernel in (fused or {len(self.kernels): tensor.kernel}).items():
            operations = tuple(sorted({*kernel.operations, *tensor.kernel.operations}))
            self._put(slot, replace(kernel, operations=operations))

    def _put(self, slot: int, kernel: Kernel) -> None:
        for read in self.kernels[slot].reads if slot < len(self.kernels) else ():
            self.readers[read].discard(slot)
        self.kernels[slot : slot + 1] = [kernel]
        for read in kernel.reads:
            self.readers[read].add(slot)

    def _written_in_parts(self, tensor: Defined) -> list[Kernel]:
        """A concatenation as one copy per part, if nearly all of the copies will vanish into epilogues."""
        if tensor.joined is None:
            return []
        axis, parts = tensor.joined
        copies = sum(part not in self.epilogues or self.uses[part] > 1 or parts.count(part) > 1 for part in parts)
        if copies > 1 or copies == len(parts):
            return []
        kernels: list[Kernel] = []
        for part, start in zip(parts, itertools.accumulate((part.shape[axis] for part in parts), initial=0)):
            axes = new_axes(part.shape)
            at = indices(axes)
            out = Access(tensor, (*at[:axis], at[axis] + start, *at[axis + 1 :]))
            kernels.append(Map(axes, part[at], out, tensor.kernel.operations))
        return kernels

    def _take_epilogue(self, tensor: Defined) -> dict[int, Kernel] | None:
        """The template in the place of its only reader, if that reads each element once and in order."""
        template, (slot, *others) = tensor.kernel, self.readers[tensor]
        reader = self.kernels[slot]
        if others or not isinstance(reader, Map):
            return None
        if not all(reads_in_order(load, reader.axes) for load in _loads(reader.value, tensor)):
            return None
        moved = Rewriter(
            dict(zip(reader.axes, unravel(position(template.axes), reader.shape))),
            lambda expr: template.value if expr.op == "load" and expr.attr.tensor is tensor else expr,
        )
        out = Access(reader.out.tensor, tuple(map(moved.index, reader.out.at)))
        return {slot: replace(template, value=moved(reader.value), out=out, operations=reader.operations)}

    def _inline(self, tensor: Defined) -> dict[int, Kernel] | None:
        """The tensor's readers with its expression in place of their loads, if that is possible and pays."""
        kernel = tensor.kernel
        readers = {slot: self.kernels[slot] for slot in self.readers[tensor]}
        by_rows = tensor in self.row_values and all(self._shares_rows(r, tensor) for r in readers.values())
        if isinstance(kernel, Reduce) and not (by_rows and len(readers) == 1):
            return None
        if not by_rows and not self._worth_recomputing(tensor, list(readers.values())):
            return None

        def inlined(expr: Expr) -> Expr:
            if expr.op == "load" and expr.attr.tensor is tensor:
                return substitute(kernel.value, dict(zip(kernel.axes, expr.attr.at)))
            return expr

        fused: dict[int, Kernel] = {}
        for slot, reader in readers.items():
            merged = reader.rewritten(Rewriter({}, inlined))
            if isinstance(merged, Template):
                changed = [new for new, old in zip(merged.views, reader.views) if new.value is not old.value]
                if not all(self.policy.can_load(merged, view) for view in changed):
                    return None
            else:
                merged = elementwise_kernel(merged.axes, merged.value, merged.out, merged.operations)
            if len(merged.nodes) > max(LARGEST_EXPRESSION, len(reader.nodes)):
                return None
            if (depth := _depth(merged)) > DEEPEST_EXPRESSION and depth > _depth(reader):
                return None
            fused[slot] = merged
        return fused

    def _worth_recomputing(self, tensor: Defined, readers: list[Kernel]) -> bool:
        value = tensor.kernel.value
        if value.op == "load" and not value.operands:  # a view
            return True
        if all(read.data is not None for read in tensor.kernel.reads) and all(r.views for r in readers):
            return True  # weights that are being widened, which the template would copy once more
        in_template = any(_loads(view.value, tensor) for reader in readers for view in reader.views)
        if in_template and tensor in self.normalized:  # that would leave each of its reductions a kernel
            return False
        evaluations = sum(self._evaluations(reader, tensor) for reader in readers)
        if tensor in self.epilogues:  # storing it takes no kernel of its own
            return evaluations <= tensor.size and not in_template
        extra = cost(value) * (evaluations - tensor.size)
        return extra <= STORING_COST * tensor.size + self.policy.launch_cost

    @staticmethod
    def _evaluations(reader: Kernel, tensor: Tensor) -> int:
        """How many elements of `tensor` the reader loads in all."""
        rows = _extent(reader.axes[: reader.row_rank]) if isinstance(reader, Reduce) else 0
        total = 0
        for load in _loads(reader.value, tensor):
            reduced = load.axes - set(reader.axes)
            total += rows * _extent(reduced) if reduced else reader.size
        if isinstance(reader, Template):  # a tile of outputs shares each load
            loads = sum(len(_loads(view.value, tensor)) for view in reader.views)
            total += loads * reader.size * math.prod(reader.weights.shape[2:]) // 32
        return total

    @staticmethod
    def _shares_rows(reader: Kernel, tensor: Tensor) -> bool:
        """Whether the reader needs one element of `tensor` per row, so that it can compute that once, up front."""
        if isinstance(reader, Template):
            return False
        load, *others = _loads(reader.value, tensor)
        if others or not load.axes <= set(reader.axes) or load.operands:
            return False
        if any(expr.op == "guard" and _loads(expr, tensor) for expr in reader.nodes):
            return False
        rank = leading_rank(reader.axes, load.axes)
        rows = _extent(reader.axes[:rank])
        if isinstance(reader, Reduce) and rows != _extent(reader.axes[: reader.row_rank]):
            return False
        return rows == tensor.size and reader.size <= rows * LONGEST_ROW
