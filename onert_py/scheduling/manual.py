"""Places each operation on the first backend that supports it: its pinned one, then the listed ones, then cpu."""

from __future__ import annotations

import functools
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from onert_py import cache
from onert_py.backend.discovery import Backend, load_backend
from onert_py.errors import BackendError, OnertError, UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.inference import blame
from onert_py.ops import Op
from onert_py.scheduling.settings import Settings

# From this many operations on, reading a backend's answers from disk is quicker than asking it.
_WORTH_CACHING = 16
_GPU_BACKENDS, _CPU_BACKENDS = ("cuda", "opencl"), ("jit", "cpu")
# How the names of GPUs begin in /dev.
_GPU_NODES = ("nvidia", "nvhost", "nvgpu", "dri", "kfd", "dxg", "mali", "kgsl", "galcore", "pvr")
_log = logging.getLogger("onert_py")


class ManualScheduler:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._loaded: dict[str, Backend | str] = {backend.id: backend for backend in settings.given}
        listed = settings.backends
        if listed and all(isinstance(self._load(id), str) for id in listed):
            raise BackendError("; ".join(f"backend {id} is unavailable: {self._load(id)}" for id in listed))
        for id, reason in self._loaded.items():
            if isinstance(reason, str):
                _log.warning("skipping backend %s: %s", id, reason)
        self._warned = set(self._loaded)

    def _load(self, id: str) -> Backend | str:
        if id not in self._loaded:
            self._loaded[id] = load_backend(id, self.settings.options)
        return self._loaded[id]

    def backend(self, id: str) -> Backend:
        backend = self._load(id)
        if isinstance(backend, str):
            raise BackendError(f"backend {id} is unavailable: {backend}")
        return backend

    def _candidates(self) -> Iterator[Backend]:
        """In order of preference. One that is never reached is never loaded."""
        listed = self.settings.backends
        for id in dict.fromkeys([*listed, "cpu"] if listed and self.settings.fallback else listed or self._defaults):
            backend = self._load(id)
            if isinstance(backend, str):
                if listed and id not in self._warned:
                    self._warned.add(id)
                    _log.warning("skipping backend %s: %s", id, backend)
            else:
                yield backend

    @functools.cached_property
    def _defaults(self) -> Sequence[str]:
        """The GPU backends count only where they find a GPU: on a CPU, jit is faster."""

        def finds_gpu(id: str) -> bool:
            backend = self._load(id)
            return not isinstance(backend, str) and backend.config.device.is_gpu

        if self.settings.options.device is not None:  # never run on the CPU in place of a device that was asked for
            if found := next((id for id in _GPU_BACKENDS if not isinstance(self._load(id), str)), None):
                return found, *_CPU_BACKENDS
            reasons = "; ".join(f"{id}: {self._load(id)}" for id in _GPU_BACKENDS)
            raise BackendError(f"device {self.settings.options.device!r} is unavailable ({reasons})")
        # Asking the drivers takes a quarter of a warm start, so a machine with no sign of a GPU is asked only once.
        nodes = sorted(os.listdir("/dev")) if sys.platform == "linux" else None
        key = "no GPU", nodes
        has_no_sign = nodes is not None and not any(name.startswith(_GPU_NODES) for name in nodes)
        if has_no_sign and cache.lookup(key):
            return _CPU_BACKENDS
        if first := next(filter(finds_gpu, _GPU_BACKENDS), None):
            return first, *_CPU_BACKENDS
        if has_no_sign:
            cache.store(key, True)
        return _CPU_BACKENDS

    def place(self, operations: Sequence[Operation], key: str, origins: Mapping[int, Op]) -> dict[Operation, Backend]:
        """`key` identifies the operations. `origins` are the file's operators, whose pins their parts inherit."""
        placed: dict[Operation, Backend] = {}
        refusals: dict[Operation, list[str]] = defaultdict(list)

        def offer(backend: Backend, positions: list[int]) -> None:
            for position, reason in zip(positions, self._refusals(backend, operations, positions, key)):
                if reason is None:
                    placed[operations[position]] = backend
                else:
                    refusals[operations[position]].append(f"{backend.id}: {reason}")
                    _log.info("%s is not placed on %s: %s", operations[position], backend.id, reason)

        for backend, positions in self._pinned(operations, origins).items():
            offer(backend, positions)
        candidates = self._candidates() if self.settings.fallback or not refusals else iter(())
        while left := [position for position, operation in enumerate(operations) if operation not in placed]:
            candidate = next(candidates, None)
            if candidate is None:
                refused = next((operation for operation in refusals if operation not in placed), operations[left[0]])
                raise UnsupportedError(f"no chosen backend runs {refused} ({'; '.join(refusals[refused])})")
            offer(candidate, left)
        return placed

    def _pinned(self, operations: Sequence[Operation], origins: Mapping[int, Op]) -> dict[Backend, list[int]]:
        pinned = defaultdict(list)
        for position, operation in enumerate(operations if self.settings.pins else ()):
            if id := self.settings.pin(operation.index, [origins.get(operation.index, operation.op), operation.op]):
                try:
                    pinned[self.backend(id)].append(position)
                except BackendError as error:
                    raise BackendError(f"{operation} is pinned to {id}, but {error}") from None
        return pinned

    def _refusals(
        self, backend: Backend, operations: Sequence[Operation], positions: list[int], key: str
    ) -> list[str | None]:
        def why_unsupported(operation: Operation) -> str | None:
            try:
                return backend.generator.why_unsupported(operation)
            except OnertError as error:
                raise blame(operation, error) from None

        def ask() -> list[str | None]:
            return [why_unsupported(operations[position]) for position in positions]

        package = type(backend.config).__module__.partition(".")[0]
        if len(positions) < _WORTH_CACHING or backend.id == "cpu" or not hasattr(sys.modules[package], "__path__"):
            return ask()
        identity = backend.id, backend.config.device, self.settings.options.fp16, cache.source_digest(package)
        return cache.cached(("refusals", identity, key, positions), ask)
