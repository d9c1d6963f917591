"""Sessions: a model, prepared for the backends of this machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onert_py import formats
from onert_py.backend.contract import Partition
from onert_py.execution.inputs import TensorInfo, as_array, by_name, in_order
from onert_py.execution.runner import Compiler, Runner
from onert_py.ir.graph import Model
from onert_py.scheduling.manual import ManualScheduler
from onert_py.scheduling.settings import read_settings
import hashlib, pickle


class Session:
    def __init__(
        self,
        model,
        *,
        backends=None,
        threads=None,
        op_backends=None,
        executor=None,
        fallback=True,
        fp16=None,
        device=None,
    ):
        scheduler = ManualScheduler(read_settings(backends, op_backends, threads, fp16, device, executor, fallback))
        model, data = (model, pickle.dumps(model)) if isinstance(model, Model) else formats.read_source(model)
        graph = model.graphs[0]
        compiler = Compiler(scheduler, {operation.index: operation.op for operation in graph.operations})
        self._runner = Runner(graph, compiler, hashlib.sha256(data).hexdigest())
        self._plan = self._runner.plan(tuple(x.shape for x in graph.inputs))
        self.placement = compiler.placement
        self.inputs = [TensorInfo.of(x, x.name, x.shape) for x in graph.inputs]
        self.outputs = [TensorInfo.of(x, x.name, s) for x, s in zip(graph.outputs, self._plan.output_shapes)]

    def run(self, inputs):
        return self._runner.run([as_array(x, info) for x, info in zip(in_order(inputs, self.inputs), self.inputs)])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass
