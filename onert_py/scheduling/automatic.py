"""Places operations by cost. A backend is started, and asked what it supports, only once a placement wants it."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onert_py import cache
from onert_py.backend.contract import Device, Speed
from onert_py.backend.discovery import Backend, load_backend
from onert_py.ir.graph import Graph, Operation
from onert_py.ops import Op
from onert_py.ops.control import Loop
from onert_py.scheduling.manual import CPU_BACKENDS, GPU_BACKENDS, ManualScheduler, gpu_nodes
from onert_py.scheduling.partitions import Groups, group, producers_of
from onert_py.scheduling.profiles import Profile, add_to_profile, load_profile

if TYPE_CHECKING:
    from onert_py.scheduling.exec_times import ExecTimes
    from onert_py.scheduling.problem import Problem

_log = logging.getLogger("onert_py")


class Contender(NamedTuple):
    speed: Speed
    has_sub_tensors: bool
    profile: Profile


class Scheduler(ManualScheduler):
    def place(
        self, graph: Graph, key: str, origins: Mapping[int, Op], preferred: Backend | None = None
    ) -> dict[Operation, Backend]:
        if preferred or not self.goes_by_cost():
            return super().place(graph, key, origins, preferred)
        settings, gpu = self.settings, self.possible()[0]
        if settings.backends or settings.pins or settings.exec_time_path or gpu not in GPU_BACKENDS:
            return self._by_cost(graph, key, origins)
        # What stays on the CPU beside the best possible GPU is kept whole, so that a warm start imports no contender.
        verdict = "stays on the CPU", key, settings.executor, self._memory_key(gpu)
        ids, facts = cache.lookup(verdict) or ((), None)
        if facts and all(map(self.usable, facts)) and facts == self._facts(facts):
            return {x: self.backend(id) for x, id in zip(graph.operations, ids) if id}
        placed = self._by_cost(graph, key, origins)
        if gpu not in self.loaded and not self._skipped and not cache.lookup(self._memory_key(gpu)):
            ids = [placed[x].id if x in placed else None for x in graph.operations]
            cache.store(verdict, (ids, self._facts(filter(None, ids))))
        return placed

    def _facts(self, ids: Iterable[str]) -> dict[str, tuple]:
        """All that a placement takes from these backends, in short."""
        return {id: (speed, flag, profile.stamp) for id, (speed, flag, profile) in self.contenders(ids).items()}

    def _by_cost(self, graph: Graph, key: str, origins: Mapping[int, Op]) -> dict[Operation, Backend]:
        """Each round assumes the best of the backends that are not yet asked, and asks one that the result uses."""
        operations = graph.operations
        pinned, refused_pins = self.pinned(graph, key, origins)
        free = [k for k, x in enumerate(operations) if x not in pinned and not isinstance(x.op, Loop)]
        refused: dict[str, frozenset[int]] = {}  # by the backends that have been asked
        places: list[str] = []
        facts = None
        while self.goes_by_cost() and (self.settings.fallback or not refused_pins):
            ids = self.possible()
            choices = [[pinned[x].id if x in pinned else f"loop {k}"] for k, x in enumerate(operations)]
            # With a list, cpu competes only if it is on it.
            last_resort = [id for id in ids if self.settings.backends and id not in self.settings.backends]
            for k in free:
                choices[k] = [id for id in ids if id not in last_resort and k not in refused.get(id, ())] or last_resort
            if not all(choices):
                break
            known, exec_times = self._facts([*ids, *(backend.id for backend in pinned.values())]), self.exec_times()
            if facts != (facts := (key, choices, known, exec_times and exec_times.records, self.settings.executor)):
                places = cache.cached(("placement", facts), functools.partial(self._search, graph, choices))
            unasked = next((id for id in ids if id not in refused and id in places), None)
            if unasked is None:
                return {x: self.backend(id) for x, id in zip(operations, places) if id in known}
            if backend := self.usable(unasked):
                reasons = self.refusals(backend, graph, free, key)
                refused[unasked] = frozenset(k for k, reason in zip(free, reasons) if reason)
                self._remember(backend)
        return super().place(graph, key, origins)

    def goes_by_cost(self) -> bool:
        settings = self.settings
        if settings.uses_scheduler:
            return True
        if settings.backends or settings.options.device is not None:
            return False
        ids = self.possible()
        if not set(ids) <= set(CPU_BACKENDS):
            return True
        # By estimate jit beats NumPy at everything, so on the CPU only measurements can say otherwise.
        jit = self.usable(CPU_BACKENDS[0])
        return bool(jit and load_profile(jit.id, jit.config.device, settings.options).seconds)

    def groups(self, graph: Graph, places: Sequence[Backend]) -> Groups:
        """The partitions, in the order in which the executor takes them."""
        groups = group(producers_of(graph), places)
        if self.settings.executor == "Linear" or len(groups) < 2:
            return groups
        ids = [f"loop {k}" if isinstance(x.op, Loop) else places[k].id for k, x in enumerate(graph.operations)]
        return self.problem(graph, [[id] for id in ids]).timeline(ids).groups

    def problem(self, graph: Graph, choices: Sequence[Sequence[str]]) -> Problem:
        from onert_py.scheduling.costs import problem_of  # a warm start does without it

        contenders = self.contenders(id for ids in choices for id in ids if not id.startswith("loop "))
        return problem_of(graph, choices, contenders, self.exec_times(), self.settings.executor == "Parallel")

    def _search(self, graph: Graph, choices: Sequence[Sequence[str]]) -> list[str]:
        from onert_py.scheduling.search import best_placement

        problem = self.problem(graph, choices)
        places = best_placement(problem)
        _log.debug("by cost, %s would take %.1f us", " and ".join(sorted(set(places))), problem.cost(places) * 1e6)
        return places

    def exec_times(self) -> ExecTimes | None:
        if not self.settings.exec_time_path:
            return None
        from onert_py.scheduling.exec_times import ExecTimes

        return ExecTimes(self.settings.exec_time_path)

    def contenders(self, ids: Iterable[str]) -> dict[str, Contender]:
        return {id: self._contender(id) for id in dict.fromkeys(ids)}

    def _contender(self, id: str) -> Contender:
        """Of a backend that is not started: what it was last time, or else the best that it may be."""
        options, backend = self.settings.options, self.loaded.get(id)
        device: Device | None
        if isinstance(backend, Backend):
            config, device, speed = backend.config, backend.config.device, backend.config.speed()
        else:
            backend = load_backend(id, options, starts=False)
            if isinstance(backend, str):  # a placement that still wants it finds that out
                return Contender(Speed(), False, Profile({}, b""))
            config = backend.config
            device, speed = cache.lookup(self._memory_key(id)) or (None, config.speed())
        profile = load_profile(id, device, options) if device else Profile({}, b"")
        return Contender(speed, config.supports_sub_tensors, profile)

    def _remember(self, backend: Backend) -> None:
        key, found = self._memory_key(backend.id), (backend.config.device, backend.config.speed())
        if cache.lookup(key) != found:
            cache.store(key, found)

    def record(self, backend: Backend, times: Mapping[Operation, float]) -> None:
        """Keeps measured seconds for later placements."""
        self._remember(backend)
        add_to_profile(backend.id, backend.config.device, self.settings.options, times)
        if exec_times := self.exec_times():
            exec_times.add(backend.id, times)
            exec_times.save()

    def _memory_key(self, id: str) -> tuple:
        """Machines may share a cache folder."""
        machine = os.uname().nodename if os.name == "posix" else os.environ.get("COMPUTERNAME")
        return "device", id, self.settings.options, machine, gpu_nodes(), os.environ.get("CUDA_VISIBLE_DEVICES")
