"""The page of `onert-py profile --html`: one file, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter, defaultdict
from html import escape
from typing import Any

from onert_py.cli.report import duration
from onert_py.execution.dot import colour
from onert_py.ir.graph import Graph
from onert_py.scheduling.partitions import producers_of

MOST_KERNELS, MOST_EVENTS = 25, 4000
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN, _ROW = 190, 24, 206, 40
_WIDTH, _MARGIN, _LANE = 1100, 60, 34
_STYLE = """
body { font: 14px system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1100px; margin: 24px auto;
  padding: 0 16px }
h1 { font-size: 22px; overflow-wrap: anywhere } h2 { font-size: 16px; margin: 28px 0 4px }
p { color: #556; margin: 4px 0 8px } table { border-collapse: collapse } a { color: inherit }
th, td { padding: 3px 10px; text-align: left; border-bottom: 1px solid #e4e7ec }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.chip { padding: 1px 8px; border-radius: 9px } .bar { width: 200px; height: 12px; display: flex }
.graph { overflow: auto; max-height: 90vh; border: 1px solid #e4e7ec; text-align: center }
svg text { font-size: 11px; fill: #1c2430 } svg path { fill: none; stroke: #8892a0 }
svg path.cut { stroke: #c8342b; stroke-width: 2 } g:target rect { stroke: #000; stroke-width: 3 }
"""


def page(facts: dict[str, Any], graph: Graph) -> str:
    title = escape(facts["model"])
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Profile of {title}</title><style>{_STYLE}</style>
<h1>{title}: {duration(facts["seconds"])} a run</h1>
{_backends(facts)}
<h2>Timeline</h2>
<p>One run, with each kernel timed by itself. Pale blocks are copies. Point at a block for its operators.</p>
{_timeline(facts["timeline"][:MOST_EVENTS])}
<h2>Slowest kernels</h2>
<p>The floor, the dark part of a bar, is the kernel's arithmetic or its bytes at the device's best rate.</p>
{_kernels(facts["kernels"][:MOST_KERNELS])}
<h2>Graph</h2>
<p>Red lines cross between backends. A kernel's time stands at the first of its operators.</p>
<div class="graph">{_graph(graph, facts)}</div>
</html>
"""


def _chip(id: str) -> str:
    return f'<span class="chip" style="background: {colour(id)}">{escape(id)}</span>'


def _table(headings: list[str], numbers: set[int], rows: list[list[str]]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        kinds = (' class="number"' * (k in numbers) for k in range(len(cells)))
        return "<tr>" + "".join(f"<{tag}{kind}>{cell}</{tag}>" for kind, cell in zip(kinds, cells)) + "</tr>\n"

    return f"<table>{line('th', headings)}{''.join(line('td', row) for row in rows)}</table>"


def _backends(facts: dict[str, Any]) -> str:
    counts = Counter(facts["placement"].values())
    rows = [
        [_chip(id), escape(alone["device"]), str(counts[id]), duration(alone["seconds"])]
        for id, alone in facts["backends"].items()
    ]
    return _table(["Backend", "Device", "Operators placed", "A run on it alone"], {2, 3}, rows)


def _kernels(kernels: list[dict[str, Any]]) -> str:
    rows = []
    for x in kernels:
        floor, whole = (100 * x[name] / (kernels[0]["seconds"] or 1) for name in ("floor_seconds", "seconds"))
        bar = f'<div style="width: {floor:.1f}%; background: #33415c"></div>'
        bar += f'<div style="width: {whole - floor:.1f}%; background: {colour(x["backend"])}"></div>'
        anchor, calls = min(x["indices"], default=""), f" ({x['calls']} launches)" * (x["calls"] > 1)
        link = f'<a href="#operator{anchor}" title="{escape(x["kernel"])}">{escape(x["operators"])}</a>{calls}'
        times = duration(x["seconds"]), duration(x["floor_seconds"])
        rows.append([link, _chip(x["backend"]), *times, x["bound"], f'<div class="bar">{bar}</div>'])
    return _table(["Operators", "Backend", "Time", "Floor", "Floor set by", ""], {2, 3}, rows)


def _timeline(events: list[dict[str, Any]]) -> str:
    lanes = list(dict.fromkeys(x["backend"] for x in events))
    end = max((x["start"] + x["seconds"] for x in events), default=0) or 1e-6
    scale, height = (_WIDTH - _MARGIN) / end, _LANE * len(lanes)
    shapes = [f'<text x="0" y="{_LANE * k + 19}">{escape(id)}</text>' for k, id in enumerate(lanes)]
    for x in events:
        left, top, width = _MARGIN + x["start"] * scale, _LANE * lanes.index(x["backend"]), x["seconds"] * scale
        shapes.append(
            f'<rect x="{left:.2f}" y="{top}" width="{max(width - 1, width / 2):.2f}" height="{_LANE - 4}" '
            f'fill="{colour(x["backend"])}" opacity="{0.35 if x["is_copy"] else 1}">'
            f"<title>{escape(x['name'])}: {duration(x['seconds'])}</title></rect>"
        )
        if len(name := x["name"].split()[0]) * 7 + 6 < width:
            shapes.append(f'<text x="{left + 3:.1f}" y="{top + 19}" pointer-events="none">{escape(name)}</text>')
    for k, anchor in enumerate(["start", "middle", "middle", "middle", "end"]):
        left, label = _MARGIN + (_WIDTH - _MARGIN - 1) * k / 4, duration(end * k / 4) if k else 0
        shapes.append(f'<path d="M{left} {height - 3}v6"/>')
        shapes.append(f'<text x="{left}" y="{height + 15}" text-anchor="{anchor}">{label}</text>')
    return f'<svg viewBox="0 0 {_WIDTH} {height + 20}" role="img" aria-label="Timeline">{"".join(shapes)}</svg>'


def _layout(producers: list[list[int]]) -> list[tuple[int, int]]:
    """(column, row) of each operation: below its producers, and as near under them as there is room."""
    cells: list[tuple[int, int]] = []
    taken: dict[int, set[int]] = defaultdict(set)
    for sources in producers:
        row = 1 + max((cells[k][1] for k in sources), default=-1)
        column = min((cells[k][0] for k in sources), default=0)
        while column in taken[row]:
            column += 1
        taken[row].add(column)
        cells.append((column, row))
    return cells


def _graph(graph: Graph, facts: dict[str, Any]) -> str:
    operations = [x for x in graph.operations if x.index in facts["placement"]]
    producers, places = producers_of(Graph([], [], operations)), [facts["placement"][x.index] for x in operations]
    times: dict[int, float] = defaultdict(float)
    for kernel in facts["kernels"]:
        times[min(kernel["indices"], default=-1)] += kernel["seconds"]
    corners = [(_MARGIN + column * _COLUMN, 10 + row * _ROW) for column, row in _layout(producers)]
    lines, nodes = [], []
    for operation, place, sources, (left, top) in zip(operations, places, producers, corners):
        for k in sources:
            (x0, y0), cut = corners[k], ' class="cut"' * (places[k] != place)
            if x0 == left and top - y0 > _ROW:  # around the operations between them
                y0, y1, bend = y0 + _NODE_HEIGHT // 2, top + _NODE_HEIGHT // 2, left - min(10 + (top - y0) // 8, 70)
                lines.append(f'<path{cut} d="M{left} {y0}C{bend} {y0} {bend} {y1} {left} {y1}"/>')
            else:
                x0, x1, y0 = x0 + _NODE_WIDTH // 2, left + _NODE_WIDTH // 2, y0 + _NODE_HEIGHT
                lines.append(f'<path{cut} d="M{x0} {y0}C{x0} {top} {x1} {y0} {x1} {top}"/>')
        index, name = operation.index, (*operation.op.onert_names, operation.op.name)[0]
        about = f"{operation} on {place} gives {', '.join(map(repr, operation.outputs))}"
        time = duration(times[index]) if index in times else ""
        nodes.append(
            f'<g id="operator{index}" transform="translate({left} {top})"><title>{escape(about)}</title>'
            f'<rect width="{_NODE_WIDTH}" height="{_NODE_HEIGHT}" rx="4" fill="{colour(place)}"/>'
            f'<text x="6" y="16">{index} {escape(name[:16])}</text>'
            f'<text x="{_NODE_WIDTH - 6}" y="16" text-anchor="end">{time}</text></g>\n'
        )
    width, height = (max((corner[axis] for corner in corners), default=0) for axis in (0, 1))
    size = f'width="{width + _COLUMN}" height="{height + _ROW}"'
    return f'<svg {size} role="img" aria-label="Graph">{"".join(lines + nodes)}</svg>'
