"""A model as a step of a Ray Data pipeline. Ray does all the distributing, and is not imported here."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onert_py.errors import ConfigError, InputError
from onert_py.execution.inputs import TensorInfo, as_array
from onert_py.formats import Source
from onert_py.ir.graph import Model
from onert_py.rows import Rows
from onert_py.session import Session


class Predictor:
    """For `Dataset.map_batches`, which makes one in each worker. Rows come without a batch axis.

    `inputs` and `outputs` name the columns, in the model's order or by its names. The other arguments are `Session`'s.
    """

    def __init__(
        self,
        model: Session | Model | Source,
        inputs: str | Sequence[str] | Mapping[str, str] | None = None,
        outputs: str | Sequence[str] | Mapping[str, str] | None = None,
        *,
        keep_inputs: bool = False,
        batch: int | None = None,
        **arguments: Any,
    ) -> None:
        if isinstance(model, Session):
            opener, (model,) = model.__reduce__()
            arguments = opener.keywords | arguments
        # Ray sets this to the worker's share of the cores.
        share = os.environ.get("OMP_NUM_THREADS", "")
        if arguments.get("threads") is None and not os.environ.get("NUM_THREADS") and share.isdecimal():
            arguments["threads"] = max(int(share), 1)
        assert not isinstance(model, Session)
        self._rows = Rows(model, batch, **arguments)
        self.session, self._keeps_inputs = self._rows.session, keep_inputs
        self._takes_lone_column = inputs is None and len(self.session.inputs) == 1
        self._inputs = _column_names(inputs, self.session.inputs, "inputs")
        self._outputs = _column_names(outputs, self.session.outputs, "outputs")
        if not self._inputs:
            raise ConfigError("the model has no inputs, so it has nothing to compute for each row")

    def __call__(self, batch: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = list(batch) if self._takes_lone_column and len(batch) == 1 else self._inputs
        if missing := [name for name in names if name not in batch]:
            raise InputError(f"no column {missing[0]!r} among {list(batch)}: name the model's columns with inputs=")
        result = {name: column for name, column in batch.items() if self._keeps_inputs or name not in names}
        if taken := [name for name in self._outputs if name in result]:
            raise InputError(f"there is a column {taken[0]!r} already: name the new columns with outputs=")
        columns = [_column(batch[name], info) for name, info in zip(names, self.session.inputs)]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"the columns {names} have different numbers of rows")
        if all(isinstance(column, np.ndarray) for column in columns):
            parts = list(self._rows.run(columns))
        else:
            parts = [part for row in zip(*columns) for part in self._rows.run([x[None] for x in row])]
        for position, (name, info) in enumerate(zip(self._outputs, self.session.outputs)):
            has_batch_axis = self._rows.has_batch_axis(info)
            arrays = [part[position] for part in parts] or [np.empty((0, *info.shape), info.dtype)]
            result[name] = _joined([x[:, 0] if has_batch_axis and x.shape[1] == 1 else x for x in arrays])
        return result


def _column_names(given: str | Sequence[str] | Mapping[str, str] | None, infos: list[TensorInfo], side: str) -> list:
    names = [info.name for info in infos]
    if isinstance(given, Mapping) and (unknown := set(given) - set(names)):
        raise ConfigError(f"{side}: the model has no {min(unknown)!r}; it has {names}")
    if given is None or isinstance(given, Mapping):
        given = [(given or {}).get(name, name) for name in names]
    columns = [given] if isinstance(given, str) else list(given)
    if len(columns) != len(names) or (side == "outputs" and len(set(columns)) != len(columns)):
        raise ConfigError(f"{side} must name a column of its own for each of {names}, not {columns}")
    return columns


def _column(values: Any, info: TensorInfo) -> Any:
    """Each row in the input's rank. Rows of different shapes, which Ray holds as objects, make a list."""
    if getattr(values, "dtype", None) == np.dtype(object) and not info.dtype.hasobject:
        rows = [as_array(row, info) for row in values]
        rows = [row[None] if row.ndim < len(info.shape) else row for row in rows]
        return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows
    column = as_array(values, info)
    return column[:, None] if column.ndim == len(info.shape) else column


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if len({part.shape[1:] for part in parts}) == 1:
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    rows = [row for part in parts for row in part]
    return np.fromiter(rows, object, len(rows))
