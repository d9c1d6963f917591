"""Runs a model on rows that have nothing to do with each other, such as the files of a folder, in batches."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onert_py.errors import ConfigError, InputError
from onert_py.execution.inputs import TensorInfo, declared_ends
from onert_py.execution.runner import StaticPlan
from onert_py.formats import Source, read_source
from onert_py.ir.graph import Model
from onert_py.passes.edges import Edges
from onert_py.session import Session

LARGEST_BATCH = 64
# On a CPU a batch saves only the calls, and is slower once its tensors have outgrown the caches.
_CPU_BATCH_VALUES = 8192


def _is_batched(info: TensorInfo) -> bool:
    return info.shape[:1] == (1,) and info.shape_signature != (-1,)


class Rows:
    """A row's results are those of a run on it alone, from the model's first state, however rows are grouped."""

    def __init__(self, model: Model | Source, batch: int | None = None, **arguments: Any) -> None:
        if batch is not None and (not isinstance(batch, int) or batch < 1):
            raise ConfigError(f"batch must be a positive integer, not {batch!r}")
        loaded = read_source(model)
        self._open = functools.partial(Session, loaded, **arguments)
        edges = Edges(arguments.get("float_io", False), arguments.get("nchw", False))
        declared = [info.shape_signature for info in declared_ends(loaded.model, arguments.get("signature"), edges)[0]]
        declared = [tuple(shape) for shape in arguments.get("input_shapes") or declared]
        # An open first axis may be time. Closed, it gets a batch only where that provably keeps the rows apart.
        closed = [(1, *shape[1:]) if shape[:1] == (-1,) and len(shape) > 1 else shape for shape in declared]
        self._was_open = [old != new for old, new in zip(declared, closed)]
        self.session = self._open(input_shapes=closed, check_shapes=True)
        self.inputs, self.outputs = self.session.inputs, self.session.outputs
        self._has_state = bool(self.session._runtime and self.session._runtime.state.writers)
        has_gpu = any(device.is_gpu for device in self.session.devices.values())
        values = sum(math.prod(info.shape) for info in self.inputs)
        usual = LARGEST_BATCH if has_gpu else min(LARGEST_BATCH, max(1, _CPU_BATCH_VALUES // max(values, 1)))
        self._is_static = isinstance(self.session._plan, StaticPlan)
        can_batch = self._is_static and not self._has_state and all(map(_is_batched, [*self.inputs, *self.outputs]))
        self.batch = (batch or usual) if can_batch else 1

    def has_batch_axis(self, output: TensorInfo) -> bool:
        """Where shapes depend on data, a size of 1 in the file may stand for any."""
        is_certain = self._is_static or (output.shape_signature[:1] == (1,) and len(output.shape) > 1)
        return is_certain and _is_batched(output) and all(info.shape_signature != (-1,) for info in self.inputs)

    @functools.cached_property
    def _open_session(self) -> Session:
        return self._open()

    def run_steps(self, steps: Sequence[Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
        """One row that takes several runs, such as a recording. State is carried from each to the next."""
        is_long = any(was_open and array.shape[:1] != (1,) for was_open, array in zip(self._was_open, steps[0]))
        session = self._open_session if is_long else self.session
        if self._has_state:
            session.reset_state()
        return [session.run(list(inputs)) for inputs in steps]

    def run(self, columns: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Each column holds an input for each row, along a new first axis. So do the results, for runs of rows."""
        count, start = len(columns[0]), 0
        fits = all(x.shape[1:] == info.shape and x.dtype == info.dtype for x, info in zip(columns, self.inputs))
        # Only whole batches, since each further size would be compiled anew.
        while fits and 1 < self.batch <= count - start:
            if (results := self._run_batch([column[start : start + self.batch, 0] for column in columns])) is None:
                break
            yield results
            start += self.batch
        for row in range(start, count):
            [results] = self.run_steps([[column[row, ...] for column in columns]])
            yield [result[None] for result in results]

    def _run_batch(self, arrays: list[np.ndarray]) -> list[np.ndarray] | None:
        """None if a row is bad. Running them one by one then tells which."""
        try:
            results = self.session.run(arrays)
        except InputError:
            return None
        return [result[:, None] for result in results]
