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
from onert_py.lowering import Tensor
from onert_py.lowering.foreign import foreign
from onert_py.lowering.program import STORAGE_TYPES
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

    `opencl` and `cuda` let those backends run an operator with one output on their device. Each is C statements that
    set `output[id]` from the flat arrays `input0`, `input1`, ..., or a function from (input_shapes, user_data) to them.
    """

    kernel: Callable[[list[Any], list[np.ndarray], UserData], object]
    shapes: Callable[[list[Any], UserData], Sequence[Sequence[int]]] | None = None
    opencl: str | Callable[[list[Any], UserData], str] | None = None
    cuda: str | Callable[[list[Any], UserData], str] | None = None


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

    def texts(self, node: Operation) -> dict[str, str]:
        """The kernel's text in each dialect that it was given in."""
        given = {name: text for name in ("opencl", "cuda") if (text := getattr(self.implementation, name, None))}
        arguments = [x and x.shape for x in node.inputs], UserData(self.user_data)
        try:
            return {name: text if isinstance(text, str) else str(text(*arguments)) for name, text in given.items()}
        except Exception as error:
            raise OnertError(f"{node}: the function that gives its kernel's text failed: {error!r}") from error

    def lower(self, node: Operation, *inputs: Tensor | None) -> Tensor:
        if not (texts := self.texts(node)):
            raise UnsupportedError("it has only a Python kernel")
        if len(node.outputs) != 1 or any(x and (x.dtype not in STORAGE_TYPES or not x.size) for x in inputs):
            raise UnsupportedError("a kernel on a device has one output, and inputs of the usual types, none empty")
        return foreign(texts, inputs, node.output.shape, node.output.dtype)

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


def refuse(custom: Iterable[str], builtin: Iterable[str] = ()) -> NoReturn:
    """Names all the operators that keep a model from running."""
    codes = sorted(set(custom))
    message = f"unsupported operators: {', '.join(map(repr, [*sorted(builtin), *codes]))}"
    if any(code.startswith("Flex") for code in codes):
        message += ". Flex operators need TensorFlow: convert the model without SELECT_TF_OPS"
    elif codes:
        message += ". A custom operator's kernel is given in Session(custom_ops=...)"
    raise UnsupportedError(message)
