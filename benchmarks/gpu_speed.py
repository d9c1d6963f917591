"""Checks and times the GPU backends beside PyTorch, JAX and LiteRT, from the Python call to the NumPy result.

It needs no network and no model files. Checks come first, then batch 1, then batch 64. Each case is saved as it
ends, so a run that meets its time budget goes on from there when started again with the same results file.
"""

import argparse
import faulthandler
import functools
import importlib.util
import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gpu_peers
import onert_py
from networks import NETWORKS, build_model
from onert_py.formats import serialize
from timing import time_in_turns

# The error allowed against the cpu backend, as a share of the largest output.
TOLERANCE = {"float32": 1e-3, "fp16": 2e-2, "int8": 0}
PEER_MODULES = {"torch": "torch", "torch.compile": "torch", "jax": "jax", "litert": "ai_edge_litert"}


class Case(NamedTuple):
    stage: str  # check or time
    network: str
    precision: str
    batch: int

    def __str__(self):
        return f"{self.stage} {self.network} {self.precision} batch {self.batch}"


def cases(small):
    kinds = [(name, precision) for name, network in NETWORKS.items() for precision in network.precisions]
    stages = [("check", 1), ("time", 1), ("time", 2 if small else 64)]
    return [Case(stage, *kind, batch) for stage, batch in stages for kind in kinds]


@functools.cache
def oracle(network, int8, batch, small):
    """The cpu backend's results for the batch's first and last item."""
    model, _ = build_model(network, "int8" if int8 else "float32", 1, small)
    sample = NETWORKS[network].sample(batch, small, int8)
    with onert_py.Session(model, backends="cpu") as session:
        return np.concatenate([session.run(sample[k : k + 1])[0] for k in (0, batch - 1)])


def contender(name, case, model, small):
    """(a function from input to output, the precision that it runs in)."""
    if name not in PEER_MODULES:
        session = onert_py.Session(model, backends=name, fallback=False, fp16=case.precision == "fp16")
        return lambda array: session.run(array)[0], case.precision
    if name == "litert":
        return gpu_peers.litert_runner(model, gpu=not small), case.precision
    # These have no int8 on a GPU, so our int8 stands against their fp16.
    fp16 = case.precision != "float32"
    return framework(name, case.network, fp16, case.batch, small), "fp16" if fp16 else "float32"


@functools.lru_cache(maxsize=3)  # an int8 case follows the fp16 one, and takes over its peers
def framework(name, network, fp16, batch, small):
    arguments = NETWORKS[network].function, NETWORKS[network].sample(batch, small), fp16, small
    if name == "jax":
        return gpu_peers.jax_runner(*arguments)
    return gpu_peers.torch_runner(*arguments, compiled=name == "torch.compile")


def run_case(case, names, small, seconds_left):
    """Each contender's error and time, or why it failed."""
    faulthandler.dump_traceback_later(seconds_left, exit=True)  # the only way out of a kernel that hangs
    model = serialize(build_model(case.network, case.precision, case.batch, small)[0])
    results, calls = {}, {}
    for name in names:
        try:
            start = time.perf_counter()
            run, precision = contender(name, case, model, small)
            sample = NETWORKS[case.network].sample(case.batch, small, precision == "int8")
            got = run(sample)[[0, -1]].astype(np.float64)
            results[name] = {"first_result_s": time.perf_counter() - start}
            expected = oracle(case.network, precision == "int8", case.batch, small).astype(np.float64)
            error = results[name]["error"] = np.abs(got - expected).max() / np.abs(expected).max()
            # LiteRT's own int8 kernels are not exact, and its GPU kernels compute in halves.
            if not error <= (0.1 if name == "litert" and precision != "float32" else TOLERANCE[precision]):
                raise ValueError(f"off by {error:.2g} of the largest output")
            calls[name] = functools.partial(run, sample)
        except Exception as error:
            results[name] = {"failure": f"{type(error).__name__}: {error}"[:500]}
    if case.stage == "time":
        for name, seconds in time_in_turns(calls, 0.02 if small else 0.3, turns=5).items():
            results[name]["ms"] = 1000 * seconds
    faulthandler.cancel_dump_traceback_later()
    return results


def report(results, ours):
    """Prints a table, and returns whether all of our own runs were right."""
    names = list(dict.fromkeys(name for row in results.values() for name in row))
    print("| case (ms) |", " | ".join(names), f"| best peer / {ours[0]} |\n|{'---|' * (len(names) + 2)}")
    ratios = {}
    for key, row in results.items():
        times = {name: entry["ms"] for name, entry in row.items() if "ms" in entry}
        if times:
            peers, ratio = [ms for name, ms in times.items() if name in PEER_MODULES], "-"
            if peers and ours[0] in times:
                ratios.setdefault(key.split()[-1], []).append(min(peers) / times[ours[0]])
                ratio = f"{min(peers) / times[ours[0]]:.2f}"
            cells = [f"{times[name]:.3f}" if name in times else "-" for name in names]
            print("|", " | ".join([key.removeprefix("time "), *cells, ratio]), "|")
    for batch, values in ratios.items():
        print(f"batch {batch}: {statistics.geometric_mean(values):.2f}x the best peer ({len(values)} cases)")
    failures = [(key, name, e["failure"]) for key, row in results.items() for name, e in row.items() if "failure" in e]
    for key, name, failure in failures:
        print(f"FAILED {key}, {name}: {failure}")
    return not any(name in ours for _, name, _ in failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("gpu_speed.json"))
    parser.add_argument("--budget", type=float, default=1500, help="seconds")
    parser.add_argument("--backends", help="comma-separated; default: cuda and opencl, where available")
    parser.add_argument("--peers", default="torch,jax,litert", help="of those installed; also torch.compile")
    parser.add_argument("--only", default="", help="cases whose name holds all these words")
    parser.add_argument("--small", action="store_true", help="tiny networks and LiteRT on the CPU, to try the script")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.budget
    available = [device.backend for device in onert_py.devices() if device.available]
    ours = arguments.backends.split(",") if arguments.backends else [b for b in ("cuda", "opencl") if b in available]
    if not ours:
        sys.exit("Neither cuda nor opencl is available; `onert-py devices` says why.")
    peers = [name for name in arguments.peers.split(",") if name and importlib.util.find_spec(PEER_MODULES[name])]
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}

    new_worker = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    worker = new_worker()
    for case in cases(arguments.small):
        if str(case) in results or not set(arguments.only.split()) <= set(str(case).split()):
            continue
        names, left = ours + peers * (case.stage == "time"), deadline - time.monotonic()
        try:
            row = worker.submit(run_case, case, names, arguments.small, left).result() if left > 0 else None
        except BrokenProcessPool:
            row = {name: {"failure": "the process died"} for name in names} if time.monotonic() < deadline else None
        if row is None:
            print("Out of time; run again to go on.")
            break
        results[str(case)] = row
        temporary = arguments.results.with_suffix(".partial")
        temporary.write_text(json.dumps(results, indent=1))
        temporary.replace(arguments.results)
        print(case, {name: entry.get("ms", entry.get("error", "failed")) for name, entry in row.items()}, flush=True)
        if any("failure" in entry for entry in row.values()):  # a CUDA fault spoils the whole process
            worker.shutdown()
            worker = new_worker()
    worker.shutdown()
    return 0 if report(results, ours) else 1


if __name__ == "__main__":
    sys.exit(main())
