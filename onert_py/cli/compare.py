"""`onert-py compare`"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer

from onert_py.cli import options, printable
from onert_py.cli.files import Reader
from onert_py.cli.report import print_json
from onert_py.errors import ConfigError
from onert_py.execution.inputs import input_infos
from onert_py.formats import load
from onert_py.formats.metadata import describe
from onert_py.ir.graph import Operation, Signature
from onert_py.ir.operand import RESOURCE, Operand
from onert_py.passes.edges import entry_graph
from onert_py.scheduling.settings import read_settings
from onert_py.session import Session


def compare(
    model: options.ModelPath,
    backends: Annotated[str, typer.Option(help="Two backends, such as cpu,cuda.")],
    inputs: options.InputPaths = None,
    tolerance: Annotated[float, typer.Option(min=0, help="For floats, as a share of a tensor's largest value.")] = 1e-3,
    threads: options.Threads = None,
    device: options.Device = None,
    fp16: options.Fp16 = None,
    signature: options.Signature = None,
    json: options.Json = False,
) -> None:
    """Run a model on two backends, and name the first operator whose results differ. Exits with 1 if one does."""
    ids = read_settings(backends).backends or ()
    if len(ids) != 2:
        raise ConfigError(f"--backends must name two different backends, as in cpu,jit, not {backends!r}")
    whole, placements = load(model), dict[str, dict[int, str]]()
    graph, names, _ = entry_graph(whole, signature)
    arrays = Reader(input_infos(graph.inputs, names, None, describe(whole))).first(inputs)

    def differences(wanted: Sequence[Operand]) -> dict[Operand, str]:
        """With these tensors as the model's outputs."""
        cut, results = replace(graph, outputs=list(wanted)), []
        ends = ({str(k): x for k, x in enumerate(side)} for side in (cut.inputs, cut.outputs))
        variant = replace(whole, graphs=[*whole.graphs, cut], signatures={"cut": Signature(cut, *ends)})
        for id in ids:
            with Session(variant, backends=id, threads=threads, device=device, fp16=fp16, signature="cut") as session:
                results.append(session.run(arrays))
                placements.setdefault(id, session.placement)
        return {x: text for x, a, b in zip(wanted, *results) if (text := _difference(a, b, tolerance))}

    def alive_after(count: int) -> list[Operand]:
        read = {*graph.outputs, *(x for operation in computed[count:] for x in operation.inputs)}
        return [x for x in _results(computed[:count]) if x in read]

    at_outputs = differences(graph.outputs)
    computed = [x for x in graph.operations if any(x.index in placement for placement in placements.values())]
    found = differences(_results(computed)) if computed else {}
    is_fused = bool(at_outputs) and not found
    if is_fused:  # giving every tensor out undoes fusion, so the model is cut short in place of that
        count = bisect_left(range(len(computed)), True, lo=1, key=lambda count: bool(differences(alive_after(count))))
        found = differences(alive_after(count))
    first = next(
        ((operation, found[x]) for operation in graph.operations for x in operation.outputs if x in found), None
    )
    facts: dict[str, Any] = {
        "agree": not (found or at_outputs),
        "operators": len(computed),
        "left_to_cpu": {id: sum(place != id for place in placements[id].values()) for id in ids},
        "first": first and {"index": first[0].index, "operator": first[0].op.name, "difference": first[1]},
        "only_when_fused": is_fused,
        "outputs": [{"name": x.name, "difference": at_outputs.get(x)} for x in graph.outputs],
    }
    if json:
        print_json(facts)
    else:
        _print(ids, facts)
    raise typer.Exit(not facts["agree"])


def _results(operations: Sequence[Operation]) -> list[Operand]:
    return [x for operation in operations for x in operation.outputs if x.dtype != RESOURCE]


def _difference(a: np.ndarray, b: np.ndarray, tolerance: float) -> str | None:
    if a.shape != b.shape:
        return f"the shapes are {list(a.shape)} and {list(b.shape)}"
    if a.dtype.kind in "fc":
        peak = np.abs(a[np.isfinite(a)]).max(initial=0)
        wrong = ~np.isclose(a, b, rtol=0, atol=tolerance * peak, equal_nan=True)
    else:
        wrong = np.asarray(a != b)
    if not wrong.any():
        return None
    gaps = np.where(wrong, np.abs(a.astype(np.complex128) - b), 0) if a.dtype.kind in "fciu" else wrong
    at = np.unravel_index(gaps.argmax(), a.shape)
    return f"{wrong.sum()} of {a.size} values differ, most at {list(map(int, at))}: {a[at]} against {b[at]}"


def _print(ids: Sequence[str], facts: dict[str, Any]) -> None:
    pair = " and ".join(ids)
    if first := facts["first"]:
        fused = ", when it is fused with its neighbours" * facts["only_when_fused"]
        print(
            printable(f"{pair} part at operator {first['index']} ({first['operator']}){fused}: {first['difference']}")
        )
    elif facts["agree"]:
        print(f"{pair} agree on all {facts['operators']} operators")
    for output in () if facts["agree"] else facts["outputs"]:
        print(f"Output {output['name']!r}: {output['difference'] or 'they agree'}")
    for id, count in facts["left_to_cpu"].items():
        if count:
            print(f"{id} left {count} of them to another backend")
