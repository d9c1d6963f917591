"""Checks what the caller passes to a run, and turns it into arrays that backends take."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onert_py.errors import ConfigError, InputError
from onert_py.formats.metadata import Description, describe
from onert_py.ir.graph import Model
from onert_py.ir.operand import STRING, Operand, Shape, as_strings
from onert_py.passes.edges import Edges, entry_graph

_DLPACK_HOST_TYPES = (1, 3)  # plain and pinned memory
_DEEPEST = 64  # NumPy's limit on dimensions


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. `scale` is 0 where it is not quantized."""

    name: str
    shape: Shape
    dtype: np.dtype
    scale: float
    zero_point: int
    shape_signature: Shape  # -1 where the model declares that any size will do
    description: Description = field(default=Description(), repr=False)  # from the model's metadata

    @classmethod
    def of(cls, operand: Operand, name: str, shape: Shape, descriptions: Mapping[str, Description]) -> TensorInfo:
        stored = operand.shape_signature or ()
        signature = tuple(-1 if k < 0 else n for k, n in zip(stored, shape)) if len(stored) == len(shape) else shape
        description = descriptions.get(operand.name, Description())
        return cls(name, shape, operand.dtype, operand.scale, operand.zero_point, signature, description)

    def stored(self, real: np.ndarray) -> np.ndarray:
        """Real values as this tensor holds them."""
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            real = np.clip(np.rint(real / (self.scale or 1)) + self.zero_point, limits.min, limits.max)
        return real.astype(self.dtype, copy=False)

    def __str__(self) -> str:
        return f"{self.name!r} ({'string' if self.dtype == STRING else self.dtype}{list(self.shape_signature)})"


def input_infos(
    inputs: Sequence[Operand],
    names: Sequence[str],
    shapes: Sequence[Sequence[int]] | None,
    descriptions: Mapping[str, Description],
) -> list[TensorInfo]:
    """`shapes` take the place of those that the model declares. In them too, -1 is an open size."""
    if shapes is not None:
        try:
            signatures = [tuple(map(operator.index, shape)) for shape in shapes]
        except TypeError:
            signatures = [(-2,)]
        if len(signatures) != len(inputs) or any(size < -1 for signature in signatures for size in signature):
            raise ConfigError(f"input_shapes must hold the sizes of each of {len(inputs)} inputs, not {shapes!r}")
        inputs = [_declared(operand, signature) for operand, signature in zip(inputs, signatures)]
    return [TensorInfo.of(operand, name, operand.shape, descriptions) for operand, name in zip(inputs, names)]


def _declared(operand: Operand, signature: Shape) -> Operand:
    stored = operand.shape if operand.rank == len(signature) else (1,) * len(signature)
    shape = tuple(old if size < 0 else size for old, size in zip(stored, signature))
    return replace(operand, shape=shape, shape_signature=signature)


def declared_ends(model: Model, signature: str | None, edges: Edges) -> tuple[list[TensorInfo], list[TensorInfo]]:
    """The inputs and outputs that a session would have, as the file declares them."""
    graph, input_names, output_names = entry_graph(model, signature)
    graph, descriptions = edges.apply(graph, [*input_names, *output_names]), describe(model)
    inputs = input_infos(graph.inputs, input_names, None, descriptions)
    return inputs, input_infos(graph.outputs, output_names, None, descriptions)


def _depth(value: Any) -> int | None:
    """Of nested lists of Python's numbers or strings."""
    depth = 0
    while isinstance(value, list | tuple) and value and depth < _DEEPEST:
        value, depth = value[0], depth + 1
    return depth if isinstance(value, int | float | complex | str | bytes) else None


def in_order(inputs: Any, expected: Sequence[TensorInfo]) -> Sequence[Any]:
    is_lone = not isinstance(inputs, list | tuple) or (len(expected) == 1 and _depth(inputs) == len(expected[0].shape))
    values = [inputs] if is_lone else inputs
    if len(values) != len(expected):
        names = ", ".join(map(str, expected))
        raise InputError(f"the model takes {len(expected)} inputs, but {len(values)} were given; it takes {names}")
    return values


def by_name(inputs: Any, names: Sequence[str]) -> list[Any]:
    if len(set(names)) != len(names):
        raise InputError("some of the model's inputs share a name: give them as a list")
    for problem, found in (("unknown", set(inputs) - set(names)), ("missing", set(names) - set(inputs))):
        if found:
            listed = ", ".join(sorted(map(repr, found)))
            raise InputError(f"{problem} input {listed}; the model takes {', '.join(map(repr, names))}")
    return [inputs[name] for name in names]


def as_array(value: Any, info: TensorInfo) -> Any:
    """A C-contiguous NumPy array of the input's type, or an array on a device as it is."""
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOST_TYPES:
        if isinstance(value.dtype, np.dtype) and value.dtype != info.dtype:
            raise InputError(f"input {info} was given an array of type {value.dtype}")
        return value
    try:
        if info.dtype == STRING:
            return as_strings(np.asarray(value, STRING))
        if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
            from onert_py.execution.images import image_array

            return image_array(value, info, info.description.normalization)
        array = np.asarray(value.detach() if getattr(value, "requires_grad", False) else value)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        raise InputError(f"input {info} cannot be made from this {type(value).__name__}: {error}") from error
    if array.dtype.newbyteorder("=") == info.dtype:
        return np.asarray(array, info.dtype, order="C")
    if not _keeps_meaning(array.dtype, info):
        hint = f"; it is quantized with scale {info.scale:g} and zero point {info.zero_point}" if info.scale else ""
        if array.dtype.kind == "f" and info.dtype.kind in "iu":
            hint += ". Session(float_io=True) takes floats for quantized inputs"
        raise InputError(f"input {info} was given an array of type {array.dtype}{hint}")
    try:
        with np.errstate(over="raise"):
            converted = np.asarray(array, info.dtype, order="C")
        if info.dtype.kind in "fc" or np.array_equal(converted, array):
            return converted
    except FloatingPointError:
        pass
    raise InputError(f"input {info} was given {array.dtype} values that do not fit in its type")


def _keeps_meaning(given: np.dtype, info: TensorInfo) -> bool:
    """Narrow integers are pixels, samples or quantized values, which a cast would leave on the wrong scale."""
    if given.kind in "iu":
        return given.itemsize >= 4 or (info.dtype.kind in "iu" and info.dtype.itemsize >= 4 and not info.scale)
    return not info.scale and info.dtype.kind in {"b": "iufc", "f": "fc", "c": "c"}.get(given.kind, "")
