"""Finds the run-time checks that fusion would lose.

A tensor that is folded into its readers is computed only where they read it. A bad index elsewhere in it would then
be an error on `cpu` and go unnoticed in generated code.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onert_py.lowering.build import Defined
from onert_py.lowering.expr import Expr, walk
from onert_py.lowering.forms import Template, Tensor
from onert_py.lowering.index import Axis


def partly_read_checks(tensors: Sequence[Defined], outputs: Sequence[Tensor]) -> list[Tensor]:
    """The tensors to store, of those given in running order, so that every check runs on every element."""
    checked = {tensor for tensor in tensors if any(expr.op == "check" for expr in tensor.kernel.nodes)}
    whole = set(outputs)
    stored: list[Tensor] = []
    for tensor in reversed(tensors) if checked else ():
        if tensor in checked and tensor not in whole:
            stored.append(tensor)
        if tensor in whole or tensor in checked or isinstance(tensor.kernel, Template):
            whole.update(_read_whole(tensor))
    return stored


def _read_whole(tensor: Defined) -> Iterator[Tensor]:
    kernel = tensor.kernel
    if tensor.joined:
        yield from tensor.joined[1]
    elif isinstance(kernel, Template):
        if kernel.window.stride == kernel.window.dilation == (1, 1):
            yield from (view.tensor for view in kernel.views if view.tensor)
    else:
        sides = [side for expr in kernel.nodes if expr.op in ("select", "guard") for side in expr.args[1:]]
        optional = set(walk(*sides))
        yield from (x.attr.tensor for x in kernel.nodes if x.op == "load" and x not in optional and _covers(x))


def _covers(load: Expr) -> bool:
    """Whether its axes, in some order, count through the whole tensor."""
    offset, reached = load.attr.offset, 1
    for atom, step in reversed(offset.ordered_terms()):
        if step != reached or not isinstance(atom, Axis):
            return False
        reached *= atom.extent
    return reached == load.attr.tensor.size
