"""Map and Reduce kernels: a loop nest with one axis in vectors."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from onert_jit.builder import Value
from onert_jit.lanes import Patch, accesses, better_patch, vector_axis, widest
from onert_jit.renderer import Renderer
from onert_jit.step import Step, Writer
from onert_py.lowering.expr import BOOL, Access, Expr, Reduction, Rewriter, node, substitute
from onert_py.lowering.forms import Kernel, Reduce
from onert_py.lowering.fusion import LONGEST_ROW, cost
from onert_py.lowering.index import Axis, Division, Index, indices, unravel

ENOUGH_ROWS = 16  # to share among threads; further axes get loops of their own, which need no division


def _indices(kernel: Kernel) -> list[Index]:
    conditions = [expr.attr for expr in kernel.nodes if expr.op in ("index", "nonnegative")]
    return [kernel.out.offset, *(access.offset for access in accesses(kernel.value)), *conditions]


def _over(kernel: Kernel, axes: Sequence[Axis], meaning: Mapping[Axis, Index]) -> Kernel:
    """The same kernel over other axes."""
    rewriter = Rewriter(meaning)
    out = Access(kernel.out.tensor, tuple(map(rewriter.index, kernel.out.at)))
    return replace(kernel, axes=tuple(axes), value=rewriter(kernel.value), out=out)


def _splits(kernel: Kernel) -> Iterator[tuple[Axis, int]]:
    """Axes with an extent by which some index divides them."""
    for index in _indices(kernel):
        for atom in index.terms:
            if isinstance(atom, Division):
                for axis in kernel.axes:
                    unit = atom.divisor // math.gcd(atom.divisor, atom.inner.terms.get(axis, 0))
                    if 1 < unit < axis.extent and axis.extent % unit == 0:
                        yield axis, unit


def _simplified(kernel: Kernel) -> Kernel:
    """Splits axes so that divisions vanish, then joins the innermost while all indices run on through them."""
    kernel = replace(kernel, axes=tuple(axis for axis in kernel.axes if axis.extent > 1))
    while split := next(_splits(kernel), None):
        axis, unit = split
        outer, inner, k = Axis(axis.extent // unit), Axis(unit), kernel.axes.index(axis)
        axes = (*kernel.axes[:k], outer, inner, *kernel.axes[k + 1 :])
        kernel = _over(kernel, axes, {axis: outer.index * unit + inner.index})
    row_rank = kernel.row_rank if isinstance(kernel, Reduce) else 0
    while len(kernel.axes) > 1 and len(kernel.axes) - 1 != row_rank:
        *others, outer, inner = kernel.axes
        steps = [(index.step(outer), index.step(inner)) for index in _indices(kernel)]
        if inner.extent >= 256 or not all(fine is not None and coarse == fine * inner.extent for coarse, fine in steps):
            break
        both = Axis(outer.extent * inner.extent)
        kernel = _over(kernel, (*others, both), dict(zip((outer, inner), unravel(both.index, kernel.shape[-2:]))))
        row_rank -= row_rank > len(kernel.axes)
    return kernel


def _cycles(kernel: Kernel, lanes: int) -> float:
    reductions = [expr for expr in kernel.nodes if expr.op == "reduce"]
    work = sum(
        math.prod(axis.extent for axis in expr.axes) * expr.attr.size * cost(expr.args[0]) for expr in reductions
    )
    return (kernel.size * (cost(kernel.value) + 2) + work) / lanes / 2


def _lines(kernel: Kernel, row_axes: Sequence[Axis]) -> int:
    """The number of image lines in the result, if the rows fill them one after the other."""
    tensor, at = kernel.out
    interior = getattr(tensor, "interior", tensor.shape)
    if len(interior) != 4 or math.prod(interior) != kernel.size:
        return 0
    lines, shape = interior[0] * interior[1], [axis.extent for axis in row_axes]
    if math.prod(shape) % lines:
        return 0
    row = sum((index * math.prod(shape[k + 1 :]) for k, index in enumerate(indices(row_axes))), Index.of(0))
    line = at[0] * interior[1] + at[1] - at[1].low
    return lines if line == row // (math.prod(shape) // lines) else 0


def _reducing_along(kernel: Kernel, along: Axis) -> Kernel:
    """Reductions over a row take the row's own axis, which shows what they share with each other and the result."""

    def renamed(expr: Expr) -> Expr:
        if expr.op != "reduce" or [axis.extent for axis in expr.attr.axes] != [along.extent]:
            return expr
        body = substitute(expr.args[0], {expr.attr.axes[0]: along.index})
        return node("reduce", expr.dtype, (body,), Reduction(expr.attr.kind, (along,)))

    return kernel.rewritten(Rewriter({}, renamed))


def _worth_keeping(kernel: Kernel, along: Axis) -> Iterator[Expr]:
    """Terms of reductions that are needed again and are costly, as the exponentials of a softmax are."""
    uses = Counter(arg for expr in kernel.nodes for arg in expr.operands)
    for expr in kernel.nodes:
        if expr.op == "reduce" and expr.attr.axes == (along,) and uses[term := expr.args[0]] > 1:
            is_scattered = any(access.offset.step(along) not in (0, 1) for access in accesses(term))
            if term.dtype != BOOL and along in term.axes and (is_scattered or cost(term) > 6):
                yield term


def _interleaved(renderer: Renderer, value: Expr, patch: Patch, first: Index, size: int) -> Value:
    writer, lane = renderer.writer, Axis(size)
    places = ({patch.outer: first + lane.index, patch.inner: Index.of(k)} for k in range(patch.width))
    parts = [writer.splat(renderer.inside(at, lane).value(value), size) for at in places]
    return writer.shuffle(writer.joined(parts), [k * size + step for step in range(size) for k in range(patch.width)])


def generate_loops(kernel: Kernel, writer: Writer) -> Step:
    kernel = _simplified(kernel)
    axes = kernel.axes or (Axis(1),)
    row_rank = kernel.row_rank if isinstance(kernel, Reduce) else 0
    reductions = [expr for expr in kernel.nodes if expr.op == "reduce"]
    along = vector_axis(axes[row_rank:] or axes, kernel.value, kernel.out)
    if reductions and row_rank == len(axes):  # one result per reduction: vectors may run across them or within
        inner = tuple(axis for expr in reductions for axis in expr.attr.axes)
        if vector_axis((*inner, along), kernel.value) is not along:
            along = Axis(1)
    patch = better_patch(axes, along, kernel.value, kernel.out, writer.target)
    patch = patch or Patch(along, widest(writer.target, along.extent, kernel.value), Axis(1), 1)
    along, width = patch.outer, patch.steps
    outer = [axis for axis in axes if axis not in (along, patch.inner)]
    per_row = bool(reductions) and along not in axes[:row_rank]
    kept: list[Expr] = []
    if per_row and 1 < along.extent <= LONGEST_ROW:
        kernel = _reducing_along(kernel, along)
        reductions, kept = [expr for expr in kernel.nodes if expr.op == "reduce"], list(_worth_keeping(kernel, along))

    shared = 0
    while shared < (min(row_rank, len(outer)) if per_row else len(outer)):
        if math.prod(axis.extent for axis in outer[:shared]) >= ENOUGH_ROWS and (shared > 1 or len(outer) > 1):
            break
        shared += 1
    shape = [axis.extent for axis in outer[:shared]]
    rows = math.prod(shape)
    shares_blocks = rows < ENOUGH_ROWS and not per_row and along.extent >= 2 * width

    with ExitStack() as loops:
        renderer = Renderer(writer, dict(zip(outer, unravel(loops.enter_context(writer.rows(rows)), shape))))
        for term in kept[:2]:
            renderer.keep(term, along)
        for depth in range(shared, len(outer) + 1):
            if per_row and depth == row_rank:
                for reduction in reductions:
                    renderer.value(reduction)
            for axis in outer[depth : depth + 1]:
                renderer.bound[axis] = loops.enter_context(writer.loop(0, axis.extent, axis.extent))
        for block, size in writer.blocks(along.extent, width, shares_blocks):
            for part, part_size in writer.blocks(patch.inner.extent, patch.width, False):
                lane = Axis(size * part_size)
                at = block * width + lane.index // part_size, part * patch.width + lane.index % part_size
                body = renderer.inside(dict(zip((along, patch.inner), at)), lane)
                for reduction in reductions:
                    body.value(reduction)
                if patch.is_interleaved:
                    body.known[kernel.value] = _interleaved(renderer, kernel.value, patch, block * width, size)
                body.store(kernel.out, body.value(kernel.value))
    return writer.finished(
        name=f"{type(kernel).__name__.lower()} {'x'.join(map(str, kernel.shape))}",
        result=kernel.out.tensor,
        rows=rows,
        blocks=-(-along.extent // width) if shares_blocks else 1,
        cycles=_cycles(kernel, writer.target.lanes),
        lines=_lines(kernel, outer[:shared]),
    )
