"""A partition as a list of fused kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand
from onert_py.lowering.build import Defined, define, require_countable
from onert_py.lowering.checked import partly_read_checks
from onert_py.lowering.complex import COMPLEX64, Complex
from onert_py.lowering.expr import FLOAT32, walk
from onert_py.lowering.foreign import Foreign
from onert_py.lowering.forms import Kernel, Tensor
from onert_py.lowering.fusion import FusionPolicy, fuse
from onert_py.lowering.ordering import in_storage_order
from onert_py.lowering.siblings import join_siblings

STORAGE_TYPES = frozenset(np.dtype(name) for name in ("float32", "int8", "uint8", "int16", "int32", "int64", "bool"))


@dataclass(frozen=True, eq=False)
class Program:
    """Kernels in running order. Inputs and outputs are distinct tensors, in the graph's order and shapes."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    kernels: list[Kernel]
    complex_edges: frozenset[Tensor] = frozenset()  # these are float32, with a last axis for the two parts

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
    if operand.dtype != COMPLEX64:
        return Tensor(operand.shape, operand.dtype, operand.data)
    if operand.data is not None:
        return Complex.from_array(operand.data)
    return Complex.from_pairs(Tensor((*operand.shape, 2), FLOAT32))


def _lower_parts(operation: Operation, inputs: list[Tensor | None]) -> list[Tensor]:
    def real(operand: Any) -> Any:
        return replace(operand, dtype=FLOAT32, data=None) if operand and operand.dtype == COMPLEX64 else operand

    node = replace(operation, inputs=list(map(real, operation.inputs)), outputs=list(map(real, operation.outputs)))
    parts = (node.op.lower(node, *(x.parts[k] if isinstance(x, Complex) else x for x in inputs)) for k in (0, 1))
    return list(map(Complex.of, *(part if isinstance(part, list) else [part] for part in parts)))


@np.errstate(all="ignore")  # a model's scales and options can be any number
def _lower(operation: Operation, tensors: dict[Operand, Tensor]) -> list[Tensor]:
    operands = list(filter(None, (*operation.inputs, *operation.outputs)))
    for operand in operands:
        require_countable(operand.shape)
        if operand.data is None:
            if operand.dtype not in STORAGE_TYPES and operand.dtype != COMPLEX64:
                raise UnsupportedError(f"generated code has no {operand.dtype} tensors")
            if operand.size == 0:
                raise UnsupportedError("generated code has no empty tensors")
    inputs = [(tensors.get(operand) or _stored(operand)) if operand else None for operand in operation.inputs]
    if all(operand.dtype != COMPLEX64 for operand in operands):
        results = operation.op.lower(operation, *inputs)
    elif operation.op.partwise:
        results = _lower_parts(operation, inputs)
    else:
        results = operation.op.lower_complex(operation, *inputs)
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
    inputs = [x.source if isinstance(x, Complex) and x.source else x for x in tensors.values()]
    defined: dict[Defined, None] = {}  # in an order in which they can be computed

    def collect(tensor: Tensor, operations: tuple[int, ...]) -> None:
        for part in tensor.parts if isinstance(tensor, Complex) else ():
            collect(part, operations)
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
        if isinstance(tensor, Complex):
            tensor = tensor.pairs()
            collect(tensor, ())
        if not isinstance(tensor, Defined) or tensor in outputs:  # an operation that changes nothing
            tensor = define(tensor.shape, tensor.dtype, tensor.__getitem__)
            collect(tensor, ())
        outputs.append(tensor)
    ordered = in_storage_order(list(defined))
    stored = [*outputs, *partly_read_checks(ordered, outputs)]
    kernels = fuse(ordered, stored, policy)
    if policy.joins_siblings and len(joined := join_siblings(ordered)) > len(ordered):
        kernels = min(kernels, fuse(joined, stored, policy), key=len)  # joining can cost the siblings their epilogues
    edges = zip([*inputs, *outputs], [*graph.inputs, *graph.outputs])
    return Program(inputs, outputs, kernels, frozenset(tensor for tensor, x in edges if x.dtype == COMPLEX64))
