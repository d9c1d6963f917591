"""`onert-py inspect`"""

import contextlib
from collections import defaultdict
from dataclasses import replace
from typing import Any

from onert_py.backend.contract import FunctionSequence, Partition
from onert_py.backend.discovery import Backend, load_backend, plugins
from onert_py.cli import options, printable
from onert_py.cli.files import made_up_inputs
from onert_py.cli.report import duration, print_json
from onert_py.errors import OnertError
from onert_py.execution.inputs import TensorInfo
from onert_py.execution.runner import StaticPlan
from onert_py.execution.runtime import Runtime
from onert_py.formats import read_source
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand
from onert_py.scheduling.automatic import Scheduler
from onert_py.scheduling.manual import GPU_BACKENDS, Placed
from onert_py.scheduling.settings import read_settings
from onert_py.session import EntryPoint

_LONGEST_TRIAL = 5  # seconds


def inspect(
    model: options.ModelPath,
    backends: options.Backends = None,
    threads: options.Threads = None,
    device: options.Device = None,
    fp16: options.Fp16 = None,
    signature: options.Signature = None,
    json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs and memory, and where each operator runs and why not elsewhere."""
    graphs: list[tuple[Graph, Placed]] = []
    partitions: list[dict[str, Any]] = []

    def note(backend: Backend, partition: Partition, sequence: FunctionSequence) -> FunctionSequence:
        sizes = {"kernels": len(sequence.functions), "arena_bytes": sequence.tensors.arena_bytes}
        partitions.append({"backend": backend.id, "operations": len(partition.graph.operations), **sizes})
        return sequence

    loaded = read_source(model)
    settings = read_settings(backends, threads=threads, fp16=fp16, device=device, config=loaded.config)
    runtime = Runtime(loaded, replace(settings, observers=(note,)), None, None)
    runtime.dump = lambda graph, places: graphs.append((graph, places))
    entry = EntryPoint(runtime, signature)
    if not isinstance(entry._plan, StaticPlan):  # only a run prepares what follows a shape that depends on data
        with contextlib.suppress(OnertError):
            entry.run(made_up_inputs(entry.inputs), timeout=_LONGEST_TRIAL)

    graph, scheduler = runtime.entry(signature)[0], runtime.scheduler
    others = {id: scheduler.loaded.get(id) or load_backend(id, settings.options) for id in plugins()}
    parts = defaultdict(list)
    for operation in (operation for _, places in graphs for operation in places):
        parts[operation.index].append(operation)
    touched = {x for g in runtime.model.graphs for operation in g.operations for x in operation.inputs}
    facts = {
        "inputs": list(map(_tensor, entry.inputs)),
        "outputs": list(map(_tensor, entry.outputs)),
        "signatures": {
            k: {"inputs": [*s.inputs], "outputs": [*s.outputs]} for k, s in runtime.model.signatures.items()
        },
        "backends": [_backend(id, backend, scheduler, graphs) for id, backend in others.items()],
        "operators": [
            _operator(x, entry.placement.get(x.index), parts[x.index], others, scheduler)
            for x in graph.operations
            if x.index >= 0
        ],
        "partitions": partitions,
        "weight_bytes": sum(x.nbytes for x in touched if x and x.data is not None),
    }
    (print_json if json else _print)(facts)


def _tensor(info: TensorInfo) -> dict[str, Any]:
    quantization = {"scale": info.scale, "zero_point": info.zero_point} if info.scale else {}
    return {"name": info.name, "type": _type(info, info.shape_signature), **quantization}


def _type(x: Operand | TensorInfo, shape: tuple[int, ...]) -> str:
    return f"{'string' if x.dtype.hasobject else 'resource' if x.dtype.names else x.dtype}{list(shape)}"


def _standing(id: str, backend: Backend | str, scheduler: Scheduler) -> str | None:
    """Why the backend gets no operator that is not pinned to it."""
    listed = scheduler.settings.backends
    if isinstance(backend, str):
        return f"unavailable: {backend}"
    if id in scheduler.possible() and scheduler.usable(id):
        return None
    if listed or id not in GPU_BACKENDS:
        return "it is not listed"
    return "another GPU backend comes first" if backend.config.device.is_gpu else "its device is not a GPU"


def _backend(id: str, backend: Backend | str, scheduler: Scheduler, graphs: list[tuple[Graph, Placed]]) -> dict:
    facts: dict[str, Any] = {"backend": id, "left_out": _standing(id, backend, scheduler)}
    if isinstance(backend, Backend):
        facts["device"] = backend.config.device.name
    if isinstance(backend, Backend) and not facts["left_out"]:
        facts["estimated_seconds"] = 0.0
        for graph, places in graphs:
            ids = [
                f"loop {k}" if x not in places else places[x].id if backend.generator.why_unsupported(x) else id
                for k, x in enumerate(graph.operations)
            ]
            facts["estimated_seconds"] += sum(scheduler.problem(graph, [[id] for id in ids]).timeline(ids).seconds)
    return facts


def _operator(
    operation: Operation, place: str | None, parts: list[Operation], others: dict, scheduler: Scheduler
) -> dict[str, Any]:
    """`parts` are what the operator became. `particular` has the reasons that do not hold for every operator."""
    pin, general, particular = scheduler.settings.pin(operation.index, [operation.op]), {}, {}
    for id, backend in others.items() if place else ():
        if id == place:
            continue
        if (standing := _standing(id, backend, scheduler)) and id != pin:
            general[id] = standing
        elif refusal := next(filter(None, map(backend.generator.why_unsupported, parts)), None):
            particular[id] = refusal
        elif not parts:
            particular[id] = "its output shape depends on data"
        elif pin == place:
            particular[id] = f"it is pinned to {pin}"
        else:
            is_listed = scheduler.settings.backends and not scheduler.settings.uses_scheduler
            general[id] = "it comes later in the list" if is_listed else "the model would be slower"
    outputs = parts[0].outputs if len(parts) == 1 else operation.outputs
    return {
        "index": operation.index,
        "operator": operation.op.name,
        "outputs": [_type(x, x.shape) for x in outputs],
        "backend": place,
        "why_not": general | particular,
        "particular": [*particular],
    }


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"


def _print(facts: dict[str, Any]) -> None:
    def section(title: str, lines: list[str]) -> None:
        if lines:
            print(title, *(f"  {printable(line.replace(chr(10), ' ')).rstrip()}" for line in lines), sep="\n")

    for side in ("inputs", "outputs"):
        scaled = ", scale {scale:g}, zero point {zero_point}"
        section(
            side.title(), [f"{x['name']!r} {x['type']}" + (scaled * ("scale" in x)).format(**x) for x in facts[side]]
        )
    section("Signatures", [f"{name!r}: {s['inputs']} -> {s['outputs']}" for name, s in facts["signatures"].items()])
    lines = []
    for x in facts["backends"]:
        device = f"[{x['device']}] " if "device" in x else ""
        reasons = {y["why_not"].get(x["backend"]) for y in facts["operators"] if x["backend"] not in y["particular"]}
        why = "".join(f"; passed over, as {reason}" for reason in reasons - {None})
        verdict = x["left_out"] or f"about {duration(x['estimated_seconds'])} with all that it can run{why}"
        lines.append(f"{x['backend']:<8}{device}{verdict}")
    section("Backends", lines)
    lines, width = [], max((len(x["operator"]) for x in facts["operators"]), default=0)
    for x in facts["operators"]:
        why = "; ".join(f"not {id}: {x['why_not'][id]}" for id in x["particular"])
        outputs = " ".join(x["outputs"][:2]) + " ..." * (len(x["outputs"]) > 2)
        lines.append(f"{x['index']:>4}  {x['operator']:<{width}}  {x['backend'] or '-':<7} {outputs:<26}  {why}")
    section("Operators (- for those that need no backend)", lines)
    lines = [f"weights: {_size(facts['weight_bytes'])}"]
    for x in facts["partitions"]:
        arena = f", arena {_size(x['arena_bytes'])}" if x["arena_bytes"] else ""
        lines.append(f"partition on {x['backend']}: operations {x['operations']}, kernels {x['kernels']}{arena}")
    section("Memory", lines)
