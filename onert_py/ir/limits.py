"""How large a model may be. Past these, it is refused before any memory or time is spent on it."""

from __future__ import annotations

import math

from onert_py.errors import ModelError
from onert_py.ir.operand import Operand

LARGEST_TENSOR = 16 << 30  # bytes
HIGHEST_RANK = 16
MOST_OPERATIONS = 250_000  # those of a subgraph count once for each call
DEEPEST_NESTING = 32  # of subgraphs
# A file's parts may be shared, packed or sparse. Reading may make this many times its size, or this many bytes.
MOST_EXPANSION, ALWAYS_EXPANDED = 32, 256 << 20


def require_within_limits(operand: Operand) -> None:
    shape = operand.shape
    if len(shape) > HIGHEST_RANK:
        raise ModelError(f"{operand.name!r} has rank {len(shape)}, past the limit of {HIGHEST_RANK}")
    if shape and min(shape) < 0:
        raise ModelError(f"{operand} has a negative size")
    # The other axes of an empty tensor count too: operators loop over them, and NumPy multiplies them.
    if (math.prod(shape) or math.prod(filter(None, shape))) * operand.dtype.itemsize > LARGEST_TENSOR:
        raise ModelError(f"{operand} is past the limit of {LARGEST_TENSOR >> 30} GiB for a tensor")


def require_few_operations(count: int) -> None:
    if count > MOST_OPERATIONS:
        raise ModelError(f"the model is past the limit of {MOST_OPERATIONS} operators")


def require_shallow(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise ModelError(f"the model's subgraphs are nested past the limit of {DEEPEST_NESTING}")
