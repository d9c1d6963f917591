"""Joins products that read the same source, such as a transformer's queries, keys and values, into one wider one."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from onert_py.lowering.build import Defined, contract
from onert_py.lowering.expr import FLOAT32
from onert_py.lowering.forms import Contract, Kernel, Map, Tensor, constant, reads_in_order
from onert_py.lowering.index import indices


def _unreshaped(tensor: Tensor | None) -> Tensor | None:
    while isinstance(tensor, Defined) and reads_in_order(tensor.kernel.value, tensor.kernel.axes):
        tensor = tensor.kernel.value.attr.tensor
    return tensor


def _family(kernel: Kernel) -> Hashable:
    """Equal for kernels that differ only in their weights and bias; None for those that cannot be joined."""
    if not isinstance(kernel, Contract) or kernel.value.axes or kernel.value.dtype != FLOAT32:
        return None
    weights, source = kernel.weights, _unreshaped(kernel.source.tensor)
    if source is None or weights.dtype != FLOAT32 or weights.shape[0] > 1 or weights.data is None:
        return None
    return source, kernel.source.shape, kernel.window, kernel.shape, kernel.value


def join_siblings(tensors: Sequence[Defined]) -> list[Defined]:
    """The tensors, in running order, with the joined ones added. Each sibling is changed into a slice of one."""
    families: dict[Hashable, list[Defined]] = defaultdict(list)
    for tensor in tensors:
        if (key := _family(tensor.kernel)) is not None:
            families[key].append(tensor)
    ahead = {siblings[0]: [_join(siblings)] for siblings in families.values() if len(siblings) > 1}
    return list(itertools.chain.from_iterable([*ahead.get(tensor, ()), tensor] for tensor in tensors))


def _join(siblings: Sequence[Defined]) -> Defined:
    kernels = [tensor.kernel for tensor in siblings if isinstance(tensor.kernel, Contract)]
    first, columns = kernels[0], kernels[0].shape[3]
    weights = constant(np.concatenate([np.asarray(kernel.weights.data) for kernel in kernels], axis=1))
    shape, bias = (*first.shape[:3], columns * len(kernels)), np.concatenate([kernel.bias for kernel in kernels])
    assert first.source.tensor
    joined = contract(first.source.tensor, weights, first.window, shape, FLOAT32, lambda *_: first.value, bias=bias)
    assert isinstance(joined, Defined)
    joined.kernel = replace(joined.kernel, operations=tuple(k for kernel in kernels for k in kernel.operations))
    for number, (tensor, kernel) in enumerate(zip(siblings, kernels)):
        *pixel, channel = indices(kernel.axes)
        tensor.kernel = Map(kernel.axes, joined[(*pixel, channel + number * columns)], kernel.out, ())
    return joined
