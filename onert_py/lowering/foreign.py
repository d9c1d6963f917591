"""A kernel whose text the user wrote. Nothing fuses with it, so its tensors are stored as the model has them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onert_py.ir.operand import Shape
from onert_py.lowering.build import Defined
from onert_py.lowering.expr import Access, const, value_type
from onert_py.lowering.forms import Kernel, Tensor
from onert_py.lowering.index import indices, new_axes


@dataclass(frozen=True, eq=False)
class Foreign(Kernel):
    """Its `value` means nothing."""

    texts: Mapping[str, str]  # by dialect
    inputs: Sequence[Tensor | None]

    @cached_property
    def reads(self) -> list[Tensor]:
        return list(dict.fromkeys(filter(None, self.inputs)))


def foreign(texts: Mapping[str, str], inputs: Sequence[Tensor | None], shape: Shape, dtype: np.dtype) -> Tensor:
    tensor, axes = Defined(shape, dtype), new_axes(shape)
    tensor.kernel = Foreign(axes, const(0, value_type(dtype)), Access(tensor, indices(axes)), (), texts, inputs)
    return tensor
