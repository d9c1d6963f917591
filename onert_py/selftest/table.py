"""The operator table of the docs, from the registry and the cases: `python -m onert_py.selftest.table FILE`."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from pathlib import Path

from onert_py import atomic
from onert_py.formats import schema
from onert_py.ops import REGISTRY, control
from onert_py.selftest.cases import all_cases

_MARKED = re.compile(r"(<!-- generated -->\n).*(<!-- end -->)", re.DOTALL)
_NO_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
_ORDER = "float32 half hybrid int4 blockwise int8 uint8 int16 int32 int64 bool"


def _listed(kinds: set[str]) -> str:
    order = _ORDER.split()
    return ", ".join([*(kind for kind in order if kind in kinds), *sorted(kinds.difference(order))])


def _quoted(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def is_resolved_ahead(name: str) -> bool:
    """Whether the passes turn it into other operators, or into a session's state."""
    return issubclass(REGISTRY[name], control.Calling | control.Case | control.Handle | control.Access)


def tables() -> str:
    tested: dict[bool, dict[str, set[str]]] = {True: defaultdict(set), False: defaultdict(set)}
    for case in all_cases():
        tested[case.lowered][case.group].add(case.kind)
    numbers, lines = schema.values("BuiltinOperator"), []
    families = {
        "TFLite's builtins": [name for name in REGISTRY if numbers.get(name, -1) >= 0 and "STABLEHLO" not in name],
        "StableHLO": [name for name in REGISTRY if "STABLEHLO" in name],
        "Circle's own": [name for name in REGISTRY if numbers.get(name, 0) < 0],
        "Custom operators that need no kernel": [name for name in REGISTRY if name not in numbers],
    }
    for title, names in families.items():
        lines += ["", f"### {title}", "", "| Operator | On every backend | On `cpu` alone |", "|---|---|---|"]
        for name in sorted(names, key=str.upper):
            if not is_resolved_ahead(name):
                everywhere = tested[True][name]
                lines.append(f"| `{name}` | {_listed(everywhere)} | {_listed(tested[False][name] - everywhere)} |")
    lines += ["", "### Control flow and state", "", _quoted(list(filter(is_resolved_ahead, REGISTRY)))]
    lines += ["", "### Refused by name", "", _quoted(list(numbers.keys() - REGISTRY.keys() - _NO_OPERATORS))]
    return "\n".join([*lines, "", ""])


def updated(page: str) -> str:
    return _MARKED.sub(lambda match: match[1] + tables() + match[2], page)


if __name__ == "__main__":
    atomic.write_text(sys.argv[1], updated(Path(sys.argv[1]).read_text(encoding="utf-8")))
