"""The schema's tables and enumerations, from the circle-schema package."""

from __future__ import annotations

import functools
import importlib.util
from pathlib import Path
from typing import Any

IDENTIFIERS = {"tflite": b"TFL3", "circle": b"CIR0"}
# Number types that only TFLite's schema has.
_TFLITE_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}


@functools.cache
def module(name: str) -> Any:
    """One generated module. Importing it the usual way would load all 200 of them, in 50 ms."""
    package = importlib.util.find_spec("circle_schema")
    assert package and package.origin
    path = Path(package.origin).parent / "v0_10" / "circle" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(f"circle_schema.v0_10.circle.{name}", path)
    assert spec and spec.loader
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


@functools.cache
def values(enumeration: str) -> dict[str, int]:
    members = vars(getattr(module(enumeration), enumeration))
    return {name: value for name, value in members.items() if not name.startswith("_")}


@functools.cache
def names(enumeration: str) -> dict[int, str]:
    known = {value: name for name, value in values(enumeration).items()}
    return known | _TFLITE_TYPES if enumeration == "TensorType" else known
