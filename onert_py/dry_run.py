"""Prepares a model as a session would, but only notes the partitions that one backend is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from onert_py.backend.contract import (
    Config,
    Device,
    FunctionSequence,
    KernelGenerator,
    Options,
    Partition,
    TensorBuilder,
)
from onert_py.backend.discovery import Backend
from onert_py.execution.runner import StagedPlan
from onert_py.execution.runtime import Runtime
from onert_py.formats import Source
from onert_py.ir.graph import Model, Operation
from onert_py.scheduling.settings import Settings
from onert_py.session import EntryPoint

Refusal = Callable[[Operation], str | None]


class DryRun(NamedTuple):
    partitions: list[Partition]
    unseen: list[Operation]  # their outputs' shapes depend on data, so only a run prepares them and what follows


class _Recorder(Config, KernelGenerator, TensorBuilder):
    def __init__(self, name: str, why_unsupported: Refusal) -> None:
        super().__init__(Options())
        self.device, self._why_unsupported, self.partitions = Device(name), why_unsupported, list[Partition]()

    def initialize(self) -> None:
        pass

    def kernel_generator(self) -> KernelGenerator:
        return self

    def why_unsupported(self, operation: Operation) -> str | None:
        return self._why_unsupported(operation)

    def generate(self, partition: Partition) -> FunctionSequence:
        self.partitions.append(partition)
        return FunctionSequence([], self)

    def new_context(self) -> NoReturn:
        raise AssertionError("a dry run runs nothing")


def dry_run(
    source: Model | Source, id: str, why_unsupported: Refusal, *, fallback: bool, signature: str | None = None
) -> DryRun:
    """For the declared shapes. Without `fallback`, an operation that the backend refuses is an error."""
    recorder = _Recorder(repr(why_unsupported), why_unsupported)  # answers are cached by the device's name
    settings = Settings(Options(), (id,), (), fallback, given=(Backend(id, recorder),))
    entry = EntryPoint(Runtime(source, settings, None, None), signature)
    entry._executor()  # raises unless the declared shapes fit the model
    return DryRun(recorder.partitions, entry._plan.blocked if isinstance(entry._plan, StagedPlan) else [])
