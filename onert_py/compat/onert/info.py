"""How onert describes a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


class dtype(str):
    """A type's name, as the wheels give it, with the attributes that later versions of onert added."""

    @property
    def name(self) -> str:
        return str(self)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(str(self))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize


@dataclass
class tensorinfo:
    dtype: str | None = None
    dims: list[int] = field(default_factory=list)  # -1 where any size will do

    @property
    def rank(self) -> int:
        return len(self.dims)

    @rank.setter
    def rank(self, rank: int) -> None:
        self.dims = [*self.dims, *[0] * rank][:rank]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dims)


def described(type: np.dtype, shape: Sequence[int]) -> tensorinfo:
    return tensorinfo(dtype("bytes" if type.hasobject else type.name), list(shape))
