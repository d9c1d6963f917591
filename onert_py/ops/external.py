"""Custom operators whose kernels the user supplies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from onert_py.errors import OnertError, UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.ops.base import Computation, Op


class UserData(bytes):
    """The bytes that the model stores with a custom operator."""

    @cached_property
    def options(self) -> Any:
        """The bytes decoded as a FlexBuffer, which is what converters write."""
        from flatbuffers import flexbuffers

        return flexbuffers.Loads(bytes(self)) if self else {}


@dataclass(frozen=True)
class CustomOp:
    """`kernel(inputs, outputs, user_data)` fills the output arrays.

    `shapes(input_shapes, user_data)` gives a shape per output; without it they are those in the model.
    """

    kernel: Callable[[list[Any], list[np.ndarray], UserData], object]
    shapes: Callable[[list[Any], UserData], Sequence[Sequence[int]]] | None = None


@dataclass(frozen=True)
class External(Op):
    arity = (0, None)
    custom = True
    options_table = None
    onert_names = ("Custom",)
    foldable = False

    code: str
    user_data: bytes = b""
    # A session fills these in.
    implementation: CustomOp | None = field(default=None, compare=False)
    stored_shapes: tuple[Shape, ...] = ()

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.code

    def custom_options(self) -> bytes:
        return self.user_data

    def result_dtype(self, *inputs: Operand | None) -> None:
        return None

    def infer(self, *inputs: Operand | None) -> list[Shape]:
        if self.implementation is None or self.implementation.shapes is None:
            return list(self.stored_shapes)
        try:
            shapes = self.implementation.shapes([x and x.shape for x in inputs], UserData(self.user_data))
            return [tuple(map(int, shape)) for shape in shapes]
        except Exception as error:
            raise OnertError(f"its shape function failed: {error!r}") from error

    def reference(self, node: Operation) -> Computation:
        assert self.implementation
        kernel, user_data = self.implementation.kernel, UserData(self.user_data)

        def compute(*inputs: np.ndarray | None) -> list[np.ndarray]:
            outputs = [np.zeros(output.shape, output.dtype) for output in node.outputs]
            # Broadcasting gives read-only views, which keeps the kernel from changing the caller's arrays.
            views = [x if x is None else np.broadcast_to(x, x.shape) for x in inputs]
            try:
                kernel(views, list(outputs), user_data)
            except Exception as error:
                raise OnertError(f"its kernel failed: {error!r}") from error
            return outputs

        return compute


def refuse(names: Iterable[str]) -> NoReturn:
    """Names all the operators that keep a model from running."""
    listed = sorted(set(names))
    message = f"unsupported operators: {', '.join(map(repr, listed))}."
    if any(name.startswith("Flex") for name in listed):
        raise UnsupportedError(f"{message} Flex operators need TensorFlow: convert the model without SELECT_TF_OPS")
    raise UnsupportedError(f"{message} A custom operator's kernel is given in Session(custom_ops=...)")
