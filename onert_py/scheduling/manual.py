"""Places each operation on the first backend that supports it: its pinned one, then the listed ones, then cpu."""

from __future__ import annotations

import functools
import itertools
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping

from onert_py import cache
from onert_py.backend.discovery import Backend, load_backend
from onert_py.errors import BackendError, OnertError, UnsupportedError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.inference import blame
from onert_py.ops import Op
from onert_py.ops.control import Loop
from onert_py.scheduling.settings import Settings

# From this many operations on, reading a backend's answers from disk is quicker than asking it.
_WORTH_CACHING = 16
GPU_BACKENDS, CPU_BACKENDS = ("cuda", "opencl"), ("jit", "cpu")
# How the names of GPUs begin in /dev.
_GPU_NODES = ("nvidia", "nvhost", "nvgpu", "dri", "kfd", "dxg", "mali", "kgsl", "galcore", "pvr")
_log = logging.getLogger("onert_py")

Placed = dict[Operation, Backend]
Refused = dict[Operation, list[str]]


def _nodes() -> list[str] | None:
    return sorted(os.listdir("/dev")) if sys.platform == "linux" else None


def gpu_nodes() -> list[str]:
    return [name for name in _nodes() or () if name.startswith(_GPU_NODES)]


class ManualScheduler:
    """It leaves loops out: their bodies are placed as graphs of their own."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.loaded: dict[str, Backend | str] = {backend.id: backend for backend in settings.given}
        self._skipped: set[str] = set()  # unavailable, or failed since
        listed = settings.backends
        if listed and all(isinstance(self._load(id), str) for id in listed):
            raise BackendError("; ".join(f"backend {id} is unavailable: {self._load(id)}" for id in listed))
        for id in list(self.loaded):
            self.usable(id)

    def _load(self, id: str) -> Backend | str:
        if id not in self.loaded:
            self.loaded[id] = load_backend(id, self.settings.options)
        return self.loaded[id]

    def backend(self, id: str) -> Backend:
        backend = self._load(id)
        if isinstance(backend, str):
            raise BackendError(f"backend {id} is unavailable: {backend}")
        return backend

    def usable(self, id: str) -> Backend | None:
        """Starts a backend. Unless it is asked for, a GPU backend must find a GPU: on a CPU, jit is faster."""
        backend, listed = self._load(id), self.settings.backends
        if id in self._skipped:
            return None
        may_be_cpu = listed or self.settings.options.device is not None or id not in GPU_BACKENDS
        if isinstance(backend, Backend) and (may_be_cpu or backend.config.device.is_gpu):
            return backend
        self._skipped.add(id)
        _log.log(logging.WARNING if listed else logging.INFO, "skipping backend %s: %s", id, self.why_skipped(id))
        if self._no_gpu_key and not any(map(self._may_have_gpu, GPU_BACKENDS)):
            cache.store(self._no_gpu_key, True)
        return None

    def why_skipped(self, id: str) -> str:
        backend = self.loaded[id]
        return backend if isinstance(backend, str) else "its device is not a GPU"

    def _may_have_gpu(self, id: str) -> bool:
        backend = self.loaded.get(id)
        return backend is None or (isinstance(backend, Backend) and backend.config.device.is_gpu)

    @functools.cached_property
    def _no_gpu_key(self) -> tuple | None:
        """Asking the drivers takes a quarter of a warm start, so a machine with no sign of a GPU is asked only once."""
        is_default = not self.settings.backends and self.settings.options.device is None
        return ("no GPU", _nodes()) if is_default and sys.platform == "linux" and not gpu_nodes() else None

    @functools.cached_property
    def _gpu_backends(self) -> tuple[str, ...]:
        if self.settings.options.device is None:
            return () if self._no_gpu_key and cache.lookup(self._no_gpu_key) else GPU_BACKENDS
        if found := next(filter(self.usable, GPU_BACKENDS), None):
            return (found,)
        # Never run on the CPU in place of a device that was asked for.
        reasons = "; ".join(f"{id}: {self.why_skipped(id)}" for id in GPU_BACKENDS)
        raise BackendError(f"device {self.settings.options.device!r} is unavailable ({reasons})")

    def possible(self) -> list[str]:
        """In order of preference. Those that are not yet started may still turn out to be unavailable."""
        if listed := self.settings.backends:
            ids = list(dict.fromkeys([*listed, "cpu"] if self.settings.fallback else listed))
        else:
            ids = [*[id for id in self._gpu_backends if id not in self._skipped][:1], *CPU_BACKENDS]
        return [id for id in ids if id not in self._skipped]

    def candidates(self) -> Iterator[Backend]:
        """In order of preference. One that is never reached is never started."""
        tried: list[str] = []
        while id := next((id for id in self.possible() if id not in tried), None):
            tried.append(id)
            if backend := self.usable(id):
                yield backend

    def retire(self, error: BackendError) -> bool:
        """Gives up the backend that failed, unless the user insists on it. Tells whether to place again."""
        id, settings = error.backend, self.settings
        is_asked_for = settings.options.device is not None and id in GPU_BACKENDS
        if id is None or id == "cpu" or id not in self.loaded:
            return False
        if is_asked_for or any(id in pins.values() for pins in settings.pins):
            return False
        if settings.backends and not any(self.usable(other) for other in settings.backends if other != id):
            return False
        if id not in self._skipped:
            self._skipped.add(id)
            _log.warning("backend %s failed, so the next one takes over: %s", id, error)
        return True

    def place(self, graph: Graph, key: str, origins: Mapping[int, Op], preferred: Backend | None = None) -> Placed:
        """`key` identifies the graph. `origins` are the file's operators, whose pins their parts inherit."""
        operations = graph.operations
        placed, refused = self.pinned(graph, key, origins)
        candidates = itertools.chain(filter(None, [preferred]), self.candidates())
        may_go_on = self.settings.fallback or not refused
        while left := [k for k, x in enumerate(operations) if x not in placed and not isinstance(x.op, Loop)]:
            candidate = next(candidates, None) if may_go_on else None
            if candidate is None:
                first = next((operation for operation in refused if operation not in placed), operations[left[0]])
                raise UnsupportedError(f"no chosen backend runs {first} ({'; '.join(refused[first])})")
            self._offer(candidate, graph, left, key, placed, refused)
        return placed

    def pinned(self, graph: Graph, key: str, origins: Mapping[int, Op]) -> tuple[Placed, Refused]:
        wanted = defaultdict(list)
        for position, operation in enumerate(graph.operations if self.settings.pins else ()):
            id = self.settings.pin(operation.index, [origins.get(operation.index, operation.op), operation.op])
            if id and not isinstance(operation.op, Loop):
                try:
                    wanted[self.backend(id)].append(position)
                except BackendError as error:
                    raise BackendError(f"{operation} is pinned to {id}, but {error}") from None
        placed: Placed = {}
        refused: Refused = defaultdict(list)
        for backend, positions in wanted.items():
            self._offer(backend, graph, positions, key, placed, refused)
        return placed, refused

    def _offer(
        self, backend: Backend, graph: Graph, positions: list[int], key: str, placed: Placed, refused: Refused
    ) -> None:
        for position, reason in zip(positions, self.refusals(backend, graph, positions, key)):
            if reason is None:
                placed[graph.operations[position]] = backend
            else:
                refused[graph.operations[position]].append(f"{backend.id}: {reason}")

    def refusals(self, backend: Backend, graph: Graph, positions: list[int], key: str) -> list[str | None]:
        """For each of these operations, why the backend cannot run it."""
        operations = [graph.operations[position] for position in positions]

        def why_unsupported(operation: Operation) -> str | None:
            try:
                return generator.why_unsupported(operation)
            except OnertError as error:
                raise blame(operation, error) from None

        def ask() -> list[str | None]:
            return list(map(why_unsupported, operations))

        generator, package = backend.generator, type(backend.config).__module__.partition(".")[0]
        if len(positions) < _WORTH_CACHING or backend.id == "cpu" or not hasattr(sys.modules[package], "__path__"):
            reasons = ask()
        else:
            identity = backend.id, backend.config.device, self.settings.options.fp16, cache.source_digest(package)
            reasons = cache.cached(("refusals", identity, key, positions), ask)
        for operation, reason in zip(operations, reasons):
            if reason:
                _log.info("%s is not placed on %s: %s", operation, backend.id, reason)
        return reasons
