"""What `onert_run` measures, and its two reports."""

from __future__ import annotations

import contextlib
import csv
import io
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from onert_py.errors import UnsupportedError

_RULE = "=" * 35
_PHASES = {"MODEL_LOAD": "ModelLoad", "PREPARE": "Prepare", "EXECUTE": "Execute", "PEAK": "Peak"}  # with CSV names
_MEMORY = {"RSS": "VmRSS", "HWM": "VmHWM", "PSS": "Pss"}  # with Linux's names


def _memory_kb() -> dict[str, int]:
    try:
        text = "".join(Path("/proc/self", name).read_text() for name in ("status", "smaps_rollup"))
    except OSError as error:
        raise UnsupportedError(f"--mem_poll needs Linux's /proc: {error}") from error
    found = dict(re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE))
    return {kind: int(found.get(name, 0)) for kind, name in _MEMORY.items()}


class Phases:
    def __init__(self, polls_memory: bool) -> None:
        self.ms: dict[str, list[float]] = defaultdict(list)
        self._before = _memory_kb() if polls_memory else None
        self._memory = {phase: dict.fromkeys(_MEMORY, 0) for phase in _PHASES}

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.ms[phase].append((time.perf_counter() - start) * 1000)
        if self._before and phase != "EXECUTE":  # the warm-up stands for it, so that the timed runs are left in peace
            now = self._memory["EXECUTE" if phase == "WARMUP" else phase] = _memory_kb()
            self._memory["PEAK"] = {kind: max(kb, now[kind]) for kind, kb in self._memory["PEAK"].items()}

    def text(self) -> str:
        runs = self.ms["EXECUTE"]
        figures = {"MEAN": statistics.fmean, "MAX": max, "MIN": min, "GEOMEAN": statistics.geometric_mean}
        lines = [_RULE, *(f"{phase:<12} takes {statistics.fmean(self.ms[phase]):.3f} ms" for phase in [*_PHASES][:3])]
        lines += [*(f"- {name:<9}:  {of(runs):.3f} ms" for name, of in figures.items()), _RULE]  # type: ignore[operator]
        if self._before:
            for kind in _MEMORY:
                lines += [kind, *(f"- {phase:<12} takes {kb[kind]} kb" for phase, kb in self._memory.items()), _RULE]
            before, after = self._before["HWM"], _memory_kb()["HWM"]
            lines += [f"Used Peak Memory : {after - before} kb", f"- HWM after run  : {after} kb"]
            lines += [f"- HWM before init: {before} kb", _RULE]
        return "\n".join(lines)

    def table(self, model: str, backend: str) -> str:
        runs = self.ms["EXECUTE"]
        times = {"ModelLoad_Time": self.ms["MODEL_LOAD"][0], "Prepare_Time": self.ms["PREPARE"][0]}
        times |= {"Execute_Time_Min": min(runs), "Execute_Time_Max": max(runs)}
        times["Execute_Time_Mean"] = statistics.fmean(runs)
        # A spreadsheet would take some names for formulas.
        row = {name: re.sub(r"^(?=[=+\-@\s])", "'", text) for name, text in (("Model", model), ("Backend", backend))}
        row |= {name: f"{ms:.3f}" for name, ms in times.items()}
        row |= {f"{_PHASES[phase]}_{kind}": str(kb[kind]) for kind in _MEMORY for phase, kb in self._memory.items()}
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([row.keys(), row.values()])
        return text.getvalue()
