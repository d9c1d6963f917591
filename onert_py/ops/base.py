"""What every operator provides, and the registry that finds one by name."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.operand import Shape

if TYPE_CHECKING:
    from onert_py.ir.graph import Operation
    from onert_py.lowering import Tensor

# Takes one array (or None) per input of the operation; gives its result, or a sequence of them.
Computation = Callable[..., "np.ndarray | Sequence[np.ndarray]"]


@dataclass(frozen=True)
class Op:
    """An operator with its options.

    The fields are the schema's options under the schema's snake_case names: enumerations as their names
    ("SAME", "RELU6", "INT32"), vectors as tuples. The methods take the operation's inputs as positional
    arguments, padded with None up to `arity`'s maximum, so each operator can name them.
    """

    name: ClassVar[str]  # the schema's builtin name, or a custom operator's code
    options_table: ClassVar[str | None]  # the schema's table, such as "Conv2DOptions"
    onert_names: ClassVar[tuple[str, ...]]  # what onert calls it in OP_BACKEND_<Op>
    custom: ClassVar[bool]
    arity: ClassVar[tuple[int, int | None]] = (1, 1)  # required inputs, most inputs (None: any number)
    reads_only_shapes: ClassVar[bool] = False  # so it folds even when its inputs are not constant
    foldable: ClassVar[bool] = True  # False where equal inputs may give different results
    lists_absent_inputs: ClassVar[bool] = True  # False where LiteRT wants those at the end left out of a file
    partwise: ClassVar[bool] = False  # whether `lower` serves the real and imaginary parts of complex tensors alike
    onert_family: ClassVar[tuple[str, ...]] = ()  # the merged name that onert has for it since 2020

    def infer(self, *inputs: Any) -> Shape | list[Shape]:
        """The output shape, or a list for several outputs. Raises ModelError for operands that do not fit."""
        raise NotImplementedError

    def output_shapes(self, node: Operation) -> Shape | list[Shape]:
        """`infer`, for an operator whose shapes also depend on what the model says of its outputs."""
        return self.infer(*node.inputs)

    def result_dtype(self, *inputs: Any) -> np.dtype | list[np.dtype | None] | None:
        """The type that the outputs must have, or a list with one for each; None where the model chooses it."""
        return inputs[0].dtype

    def check(self, node: Operation) -> None:
        """Checks what `infer` cannot see, such as the outputs' quantization."""

    def reference(self, node: Operation) -> Computation:
        """The NumPy computation. It must not write to its arguments; it may return views of them."""
        raise NotImplementedError

    def lower(self, node: Operation, *inputs: Any) -> Tensor | list[Tensor]:
        """The outputs as forms over the input tensors. Raises UnsupportedError where there is no lowering."""
        raise UnsupportedError("it has only a NumPy computation")

    def lower_complex(self, node: Operation, *inputs: Any) -> Tensor:
        """`lower`, where an operand is complex and the operator is not `partwise`."""
        raise UnsupportedError("generated code does not do this with complex tensors")

    @classmethod
    def from_custom_options(cls, raw: bytes) -> Op:
        """Builds a custom operator from the bytes stored with it."""
        return cls()

    def custom_options(self) -> bytes:
        return b""


OpType = TypeVar("OpType", bound=type[Op])
# The modules that most models do without. They are imported when an operator is not found, which shortens a start.
_RARE = """attention detection normalization rotation scatter sorting spectral stablehlo stablehlo_windows tensorflow
    text unpooling volumes"""
_registered: dict[str, type[Op]] = {}


class _Registry(Mapping[str, type[Op]]):
    @cached_property
    def _all(self) -> dict[str, type[Op]]:
        for name in _RARE.split():
            importlib.import_module(f"{__package__}.{name}")
        return _registered

    def __getitem__(self, name: str) -> type[Op]:
        return _registered.get(name) or self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)


REGISTRY = _Registry()


def register(
    name: str, options: str | None = None, *, onert: Sequence[str] = (), custom: bool = False
) -> Callable[[OpType], OpType]:
    def add(cls: OpType) -> OpType:
        cls.name, cls.options_table, cls.custom = name, options, custom
        # Classes are named as in onert, where it has the operator. The most specific name is first.
        cls.onert_names = tuple(dict.fromkeys([cls.__name__, *onert, *cls.onert_family]))
        _registered[name] = cls
        return cls

    return add
