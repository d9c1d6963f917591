"""Graphs in Graphviz's language, for GRAPH_DOT_DUMP."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Mapping

from onert_py.atomic import write_text
from onert_py.backend.discovery import Backend
from onert_py.ir.graph import Graph, Model, Operation
from onert_py.scheduling.settings import Settings

_COLOURS = {"cuda": "#8fce6f", "opencl": "#f5b25e", "jit": "#86b8ee", "cpu": "#e79ac4"}
_OTHER_COLOURS = ("#b9a5ec", "#6fd3c6", "#e6d75f")


def colour(id: str) -> str:
    return _COLOURS.get(id) or _OTHER_COLOURS[zlib.crc32(id.encode()) % len(_OTHER_COLOURS)]


def _label(*lines: str) -> str:
    """Graphviz reads backslashes, quotes and HTML's entities in a label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    plain = ("".join(c if c.isprintable() else "?" for c in line[:200]) for line in lines)
    return '"' + "\\n".join(line.translate(escapes) for line in plain) + '"'


def dot(graph: Graph, places: Mapping[Operation, Backend], with_constants: bool) -> str:
    touched = (x for operation in graph.operations for x in (*operation.inputs, *operation.outputs))
    edges = dict.fromkeys([*graph.inputs, *graph.outputs])
    shown = dict.fromkeys([*edges, *(x for x in touched if x and (with_constants or x.data is None))])
    names = {x: f"operand{k}" for k, x in enumerate(shown)}
    lines = []
    for x, name in names.items():
        shape = "doublecircle" if x in edges else "ellipse" if x.data is None else "note"
        lines.append(f"{name} [shape={shape}, label={_label(x.name, f'{x.dtype}{list(x.shape)}')}];")
    for k, operation in enumerate(graph.operations):
        ids = [places[operation].id] if operation in places else []
        fill = f', style=filled, fillcolor="{colour(*ids)}"' if ids else ""
        lines.append(
            f"operation{k} [shape=box, label={_label(f'{operation.index}: {operation.op.name}', *ids)}{fill}];"
        )
        lines += [f"{names[x]} -> operation{k};" for x in operation.inputs if x and x in names]
        lines += [f"operation{k} -> {names[x]};" for x in operation.outputs if x in names]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


class DotDump:
    """The file's graphs, and then each graph that is placed, numbered in that order."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._folder, self._with_constants, self._numbers = (
            settings.workspace,
            settings.dot_level > 1,
            itertools.count(),
        )
        for number, graph in enumerate(model.graphs):
            write_text(self._folder / f"before_lower_subg-{number}.dot", dot(graph, {}, self._with_constants))

    def __call__(self, graph: Graph, places: Mapping[Operation, Backend]) -> None:
        path = self._folder / f"after_lower_subg-{next(self._numbers)}.dot"
        write_text(path, dot(graph, places, self._with_constants))
