"""Maps the schema's option tables onto the fields of operator classes, and back."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from onert_py.errors import ModelError
from onert_py.formats import schema
from onert_py.formats.table import UINT8, Table
from onert_py.ir.graph import Graph
from onert_py.ops.base import Op

# The generated code does not record which options are enumerations. Keys are a field, or a table and a field.
_ENUMERATIONS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "combiner": "CombinerType",
    "algorithm": "RngAlgorithm",
    "reduce_function": "ReduceWindowFunction",
    "comparison_direction": "StablehloComparisonDirection",
    "compare_type": "StablehloComparisonType",
    "LSHProjectionOptions.type": "LSHProjectionType",
    "MirrorPadOptions.mode": "MirrorPadMode",
    "RoPEOptions.mode": "RoPEMode",
    "StablehloConvolutionOptions.padding": None,
    "StablehloReduceWindowOptions.padding": None,
    **dict.fromkeys(("quantized_bias_type", "in_data_type", "out_data_type", "output_type"), "TensorType"),
    **dict.fromkeys(("out_type", "idx_out_type", "key_dtype", "value_dtype"), "TensorType"),
}
_OUR_NAMES = {"adjoint_lhs": "adj_x", "adjoint_rhs": "adj_y", "branch_subgraph_indices": "branch_subgraphs"}
_OUR_NAMES["subgraph"] = "decomposition_subgraph"
# An operator table has two unions of options: (enumeration, slot of the tag). The table is in the next slot.
_UNIONS = (("BuiltinOptions", 3), ("BuiltinOptions2", 11))


class _Option(NamedTuple):
    field: str  # in the operator's class
    attribute: str  # in the schema's class
    enumeration: str | None
    is_subgraph: bool  # a field `x_subgraph` holds the graph itself, where the schema has `x_subgraph_index`


def _table_class(table: str) -> Any:
    return getattr(schema.module(table), table + "T")


@functools.cache
def _options(cls: Any) -> list[_Option]:
    """The schema's options that this class has a field for."""
    if cls.options_table is None:
        return []
    fields, found = {field.name for field in dataclasses.fields(cls)}, []
    for attribute in vars(_table_class(cls.options_table)()):
        name = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), attribute)
        enumeration = _ENUMERATIONS.get(f"{cls.options_table}.{name}", _ENUMERATIONS.get(name))
        for field in fields & {name, _OUR_NAMES.get(name), name.replace("subgraph_index", "subgraph")}:
            found.append(_Option(field, attribute, enumeration, "_subgraph" in field))
    return found


def _union(table: str) -> tuple[str, int]:
    return _UNIONS[table not in schema.values("BuiltinOptions")]


def read(cls: Any, operator: Table, subgraph: Callable[[int], Graph]) -> Op:
    options = _options(cls)
    if not options:
        return cls()
    assert cls.options_table
    union, slot = _union(cls.options_table)
    table = operator.table(slot + 1)
    if table is None or operator.scalar(slot, UINT8) != schema.values(union)[cls.options_table]:
        return cls()
    stored, fields = _table_class(cls.options_table).InitFromBuf(table.buffer, table.position), {}
    for option in options:
        value = getattr(stored, option.attribute)
        if isinstance(value, np.ndarray | bytes):
            table.budget.spend(32 * len(value))
        if value is None:
            continue
        if option.is_subgraph:
            value = subgraph(value) if isinstance(value, int) else tuple(map(subgraph, value.tolist()))
        elif option.enumeration:
            value = schema.names(option.enumeration).get(value, f"number {value}")
        elif isinstance(value, np.ndarray):
            value = tuple(value.tolist())
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        fields[option.field] = value
    return cls(**fields)


def write(op: Op, operator: Any, subgraph_index: Callable[[Graph], int]) -> None:
    """Sets the options of a schema `OperatorT`."""
    if op.options_table is None:
        return
    stored = _table_class(op.options_table)()
    for option in _options(cast(Any, type(op))):
        value = getattr(op, option.field)
        if option.is_subgraph:
            value = subgraph_index(value) if isinstance(value, Graph) else list(map(subgraph_index, value))
        elif option.enumeration and value is not None:
            if value not in schema.values(option.enumeration):
                raise ModelError(f"{op.name}: {option.field} cannot be {value!r}")
            value = schema.values(option.enumeration)[value]
        if value is not None:
            setattr(stored, option.attribute, value)
    union, _ = _union(op.options_table)
    attribute = "b" + union[1:]
    setattr(operator, attribute, stored)
    setattr(operator, attribute + "Type", schema.values(union)[op.options_table])
