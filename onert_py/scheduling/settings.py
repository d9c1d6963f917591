"""A session's arguments, with the environment variables and package settings that stand in for those left out."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onert_py.backend.contract import Options
from onert_py.backend.discovery import Backend, backend_id
from onert_py.errors import ConfigError
from onert_py.ops import REGISTRY, Op

MOST_THREADS = 1024
_PIN_PREFIX = "OP_BACKEND_"
_ALL_OPERATIONS = "ALLOPS"
_FALSE = ("0", "OFF", "FALSE", "N", "NO")
# Names that onert accepts in OP_BACKEND_<Op>, though no operator here has them.
_ONERT_ONLY = "Custom Permute ConvertFp16ToFp32 ConvertFp32ToFp16 Bulk Call Loss Attention BCQFullyConnected BCQGather"

Pins = dict[int | str, str]  # an operator's index or name -> a backend's id


@dataclass(frozen=True)
class Settings:
    options: Options
    backends: tuple[str, ...] | None  # None: the runtime chooses
    pins: tuple[Pins, ...]  # the strongest first
    fallback: bool
    given: tuple[Backend, ...] = ()  # they take the place of the plugins with their ids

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
) -> Settings:
    """Arguments beat the environment, which beats `config`, a package's settings."""
    stored, environment = _filled(config or {}), _filled(os.environ)
    variables = stored | environment
    executor = executor or variables.get("EXECUTOR", "Linear")
    if str(executor).lower() != "linear":
        raise ConfigError(f"unknown executor {executor!r} (from executor= or EXECUTOR); the only one is Linear")
    if fp16 is None:
        fp16 = variables.get("FP16_ENABLE", "0").upper() not in _FALSE
    chosen = variables.get("ONERT_DEVICE") if device is None else str(device)
    options = Options(_threads(threads, variables), bool(fp16), chosen)
    names, origin = (variables.get("BACKENDS"), "BACKENDS") if backends is None else (backends, "backends")
    pins = (_argument_pins(op_backends or {}), _variable_pins(environment), _variable_pins(stored))
    return Settings(options, _backend_list(names, origin), tuple(filter(None, pins)), fallback)


def _filled(variables: Mapping[str, str]) -> dict[str, str]:
    """An empty value counts as unset."""
    return {name: value.strip() for name, value in variables.items() if value.strip()}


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
