"""A partition as a list of fused kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand
from onert_py.lowering.build import Defined, define
from onert_py.lowering.expr import walk
from onert_py.lowering.foreign import Foreign
from onert_py.lowering.forms import Kernel, Tensor
from onert_py.lowering.fusion import FusionPolicy, fuse
from onert_py.lowering.siblings import join_siblings

STORAGE_TYPES = frozenset(np.dtype(name) for name in ("float32", "int8", "uint8", "int16", "int32", "int64", "bool"))


@dataclass(frozen=True, eq=False)
class Program:
    """Kernels in running order. Inputs and outputs are distinct tensors, in the graph's order and shapes."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    kernels: list[Kernel]

    @cached_property
    def faults(self) -> list[str]:
        """What a check can report: the status word holds 1 + the position here."""
        roots = [root for kernel in self.kernels for root in kernel.roots]
        return list(dict.fromkeys(expr.attr for expr in walk(*roots) if expr.op == "check"))

    def lifetimes(self) -> dict[Tensor, tuple[int, int]]:
        """The first and last kernel that touch each tensor, bar constants. Inputs and outputs span the whole run."""
        spans = dict.fromkeys([*self.inputs, *self.outputs], (0, len(self.kernels)))
        for step, kernel in enumerate(self.kernels):
            for tensor in (*kernel.reads, kernel.out.tensor):
                if tensor.data is None:
                    first, last = spans.get(tensor, (step, step))
                    spans[tensor] = first, max(last, step)
        return spans


def _stored(operand: Operand) -> Tensor:
    return Tensor(operand.shape, operand.dtype, operand.data)


def _lower(operation: Operation, tensors: dict[Operand, Tensor]) -> list[Tensor]:
    for operand in (*operation.inputs, *operation.outputs):
        if operand is not None and operand.data is None:
            if operand.dtype not in STORAGE_TYPES:
                raise UnsupportedError(f"generated code has no {operand.dtype} tensors")
            if operand.size == 0:
                raise UnsupportedError("generated code has no empty tensors")
    inputs = [operand and (tensors.get(operand) or _stored(operand)) for operand in operation.inputs]
    results = operation.op.lower(operation, *inputs)
    return results if isinstance(results, list) else [results]


def why_not_lowered(operation: Operation, dialect: str | None = None) -> str | None:
    """None if the operation has a lowering. Trying it keeps the answer from drifting apart from the code."""
    try:
        results = _lower(operation, {})
    except UnsupportedError as error:
        return str(error)
    kernels = [tensor.kernel for tensor in results if isinstance(tensor, Defined)]
    if any(isinstance(kernel, Foreign) and dialect not in kernel.texts for kernel in kernels):
        return "it was given no kernel for this backend"
    return None


def lower(graph: Graph, policy: FusionPolicy) -> Program:
    tensors = {operand: _stored(operand) for operand in graph.inputs}
    inputs = list(tensors.values())
    defined: dict[Defined, None] = {}  # in an order in which they can be computed

    def collect(tensor: Tensor, operations: tuple[int, ...]) -> None:
        if isinstance(tensor, Defined) and tensor not in defined:
            for read in tensor.kernel.reads:
                collect(read, operations)
            tensor.kernel = replace(tensor.kernel, operations=operations)
            defined[tensor] = None

    for operation in graph.operations:
        for operand, tensor in zip(operation.outputs, _lower(operation, tensors), strict=True):
            assert (tensor.shape, tensor.dtype) == (operand.shape, operand.dtype), f"{operation} lowered to {tensor}"
            collect(tensor, (operation.index,))
            tensors[operand] = tensor

    outputs: list[Tensor] = []
    for operand in graph.outputs:
        tensor = tensors[operand]
        if not isinstance(tensor, Defined) or tensor in outputs:  # an operation that changes nothing
            tensor = define(tensor.shape, tensor.dtype, tensor.__getitem__)
            collect(tensor, ())
        outputs.append(tensor)
    kernels = fuse(list(defined), outputs, policy)
    if policy.joins_siblings and len(joined := join_siblings(list(defined))) > len(defined):
        kernels = min(kernels, fuse(joined, outputs, policy), key=len)  # joining can cost the siblings their epilogues
    return Program(inputs, outputs, kernels)
