"""A session's arguments, with the environment variables and package settings that stand in for those left out."""

from __future__ import annotations

import logging
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onert_py.backend.contract import FunctionSequence, Options, Partition
from onert_py.backend.discovery import Backend, backend_id
from onert_py.backend.planner import DEFAULT_PLANNER, PLANNERS
from onert_py.errors import ConfigError
from onert_py.ops import REGISTRY, Op

MOST_THREADS = 1024
EXECUTORS = ("Linear", "Dataflow", "Parallel")
_PIN_PREFIX = "OP_BACKEND_"
_ALL_OPERATIONS = "ALLOPS"
_FALSE = ("0", "OFF", "FALSE", "N", "NO")
# Names that onert accepts in OP_BACKEND_<Op>, though no operator here has them.
_ONERT_ONLY = "Custom Permute ConvertFp16ToFp32 ConvertFp32ToFp16 Bulk Call Loss Attention BCQFullyConnected BCQGather"

Pins = dict[int | str, str]  # an operator's index or name -> a backend's id
# Sees each compiled partition, and gives the sequence that is to run.
Observer = Callable[[Backend, Partition, FunctionSequence], FunctionSequence]


@dataclass(frozen=True)
class Settings:
    options: Options
    backends: tuple[str, ...] | None  # None: the runtime chooses
    pins: tuple[Pins, ...]  # the strongest first
    fallback: bool
    given: tuple[Backend, ...] = ()  # they take the place of the plugins with their ids
    executor: str = "Linear"
    planner: str = DEFAULT_PLANNER
    uses_scheduler: bool = False  # placement goes by cost even with a list of backends
    is_profiling: bool = False
    exec_time_path: Path | None = None
    workspace: Path = Path()
    dot_level: int = 0
    trace_paths: tuple[Path, Path] | None = None  # the summary, and how the other files' names begin
    observers: tuple[Observer, ...] = ()

    def pin(self, index: int, ops: Sequence[Op]) -> str | None:
        """The backend named for this operation, which stands for all of `ops`."""
        for pins in self.pins:
            for key in (index, *(name for op in ops for name in (op.name, *op.onert_names)), _ALL_OPERATIONS):
                if key in pins:
                    return pins[key]
        return None


def read_settings(
    backends: str | Sequence[str] | None = None,
    op_backends: Mapping[int | str, str] | None = None,
    threads: int | None = None,
    fp16: bool | None = None,
    device: int | str | None = None,
    executor: str | None = None,
    fallback: bool = True,
    config: Mapping[str, str] | None = None,
    overrides: Mapping[str, object] | None = None,
) -> Settings:
    """Arguments beat `overrides`, which beat the environment, which beats `config`, a package's settings."""
    if not isinstance(overrides, Mapping | None):
        raise ConfigError(f"variables must be a dict from names to values, not {overrides!r}")
    layers = [_filled(layer or {}) for layer in (overrides, os.environ, config)]
    own = layers[1] | layers[0]  # a package has no say in which files are read or written
    variables = layers[2] | own
    if _is_on(own, "ONERT_LOG_ENABLE"):
        _enable_log()
    if fp16 is None:
        fp16 = _is_on(variables, "FP16_ENABLE")
    chosen = variables.get("ONERT_DEVICE") if device is None else str(device)
    options = Options(_threads(threads, variables), bool(fp16), chosen)
    names, origin = (variables.get("BACKENDS"), "BACKENDS") if backends is None else (backends, "backends")
    pins = (_argument_pins(op_backends or {}), *map(_variable_pins, layers))
    executor, origin_of_executor = (executor, "executor") if executor else (variables.get("EXECUTOR"), "EXECUTOR")
    workspace, is_profiling = Path(own.get("WORKSPACE_DIR", "")), _is_on(own, "PROFILING_MODE")
    return Settings(
        options,
        _backend_list(names, origin),
        tuple(filter(None, pins)),
        fallback,
        executor=_one_of(EXECUTORS, executor or EXECUTORS[0], origin_of_executor),
        planner=_one_of(PLANNERS, variables.get("CPU_MEMORY_PLANNER", DEFAULT_PLANNER), "CPU_MEMORY_PLANNER"),
        uses_scheduler=_is_on(variables, "USE_SCHEDULER"),
        is_profiling=is_profiling,
        exec_time_path=Path("exec_time.json") if is_profiling or _is_on(variables, "USE_SCHEDULER") else None,
        workspace=workspace,
        dot_level=int(_one_of("012", own.get("GRAPH_DOT_DUMP", "0"), "GRAPH_DOT_DUMP")),
        trace_paths=_trace_paths(own, workspace),
    )


def _is_on(variables: Mapping[str, str], name: str) -> bool:
    return variables.get(name, "0").upper() not in _FALSE


def _one_of(names: Iterable[str], value: object, origin: str) -> str:
    for name in names:
        if name.lower() == str(value).lower():
            return name
    raise ConfigError(f"{origin} must be one of {', '.join(names)}, not {value!r}")


def _trace_paths(variables: Mapping[str, str], workspace: Path) -> tuple[Path, Path] | None:
    if "TRACE_FILEPATH" in variables:
        origin, path = "TRACE_FILEPATH", Path(variables["TRACE_FILEPATH"]).absolute()
        stem = path
    elif _is_on(variables, "TRACING_MODE"):
        origin, stem = "WORKSPACE_DIR", workspace.absolute() / "trace"
        path = stem.with_suffix(".json")
    else:
        return None
    if not os.path.isdir(path.parent):  # better now than after all the runs
        raise ConfigError(f"{origin}: there is no folder {str(path.parent)!r} for the trace")
    return path, stem


def _enable_log() -> None:
    log = logging.getLogger("onert_py")
    log.setLevel(logging.DEBUG)
    if not log.hasHandlers():
        log.addHandler(logging.StreamHandler())


def _filled(variables: Mapping[str, object]) -> dict[str, str]:
    """An empty value counts as unset."""
    return {str(name): text for name, value in variables.items() if value is not None and (text := str(value).strip())}


def _threads(argument: int | None, variables: Mapping[str, str]) -> int | None:
    origin, value = ("NUM_THREADS", variables.get("NUM_THREADS")) if argument is None else ("threads", argument)
    text = str(value)
    if value is None or text == "-1":
        return None
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MOST_THREADS):
        raise ConfigError(f"{origin} must be from 1 to {MOST_THREADS}, or -1 to let the backend choose, not {value!r}")
    return int(text)


def _backend_list(value: str | Sequence[str] | None, origin: str) -> tuple[str, ...] | None:
    if isinstance(value, str):
        value = [name for name in value.replace(",", ";").split(";") if name.strip()]
    elif not isinstance(value, Sequence | None):
        raise ConfigError(f"{origin} must be a list of names or a string such as 'cuda;jit', not {value!r}")
    return tuple(dict.fromkeys(backend_id(name, origin) for name in value or ())) or None


def _operator_name(name: object, origin: str) -> str:
    known = {_ALL_OPERATIONS, *_ONERT_ONLY.split(), *REGISTRY, *(n for op in REGISTRY.values() for n in op.onert_names)}
    if not isinstance(name, str) or name not in known:
        raise ConfigError(f"{origin}: unknown operator {name!r}; use a name such as CONV_2D or Conv2D")
    return name


def _argument_pins(op_backends: Mapping[int | str, str]) -> Pins:
    if not isinstance(op_backends, Mapping):
        raise ConfigError(f"op_backends must be a dict from operator names or indices to backends, not {op_backends!r}")
    pins: Pins = {}
    for key, backend in op_backends.items():
        operator = int(key) if isinstance(key, numbers.Integral) else _operator_name(key, "op_backends")
        pins[operator] = backend_id(backend, "op_backends")
    return pins


def _variable_pins(variables: Mapping[str, str]) -> Pins:
    pins: Pins = {}
    for variable in [name for name in variables if name.startswith(_PIN_PREFIX)]:
        value, name = variables[variable], variable.removeprefix(_PIN_PREFIX)
        if name == "MAP":
            for entry in filter(str.strip, value.split(";")):
                index, equals, backend = entry.partition("=")
                if not (equals and index.strip().isdecimal()):
                    raise ConfigError(f"{variable}: {entry!r} is not of the form INDEX=BACKEND, as in '0=cpu;3=opencl'")
                pins[int(index)] = backend_id(backend, variable)
        else:
            pins[_operator_name(name, variable)] = backend_id(value, variable)
    return pins
