"""Checks the scheduler, the parallel executor and the memory planner against their targets.

python benchmarks/scheduling.py default     the default Session beside each single backend, on every published model
python benchmarks/scheduling.py overlap     two branches and several requests, on simulated devices that sleep
python benchmarks/scheduling.py arena       each planner's arena over the peak of live tensors, on the speed set
python benchmarks/scheduling.py search      the time to place the largest published graph beside a simulated GPU
"""

import argparse
import functools
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import onert_py
from cpu_speed import MODELS, sample_inputs, speed_set
from onert_py.backend import discovery, planner
from onert_py.passes.specialize import specialize
from onert_py.scheduling.automatic import Scheduler
from onert_py.scheduling.settings import read_settings
from timing import time_in_turns

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated import GPU, Plugin
from small_models import floats, two_branches


def default(args):
    ids = args.backends or [status.backend for status in onert_py.devices() if status.available]
    print(
        f"| Model | Placed on | Default us | {' us | '.join(ids)} us | Default / best |\n|---|---|"
        + "--:|" * (len(ids) + 2)
    )
    for path in args.models or sorted(MODELS.glob("*.tflite")):
        sessions = {id: onert_py.Session(path, backends=id, threads=args.threads) for id in (None, *ids)}
        inputs = sample_inputs(sessions[None])
        times = time_in_turns({id: functools.partial(x.run, inputs) for id, x in sessions.items()}, args.seconds)
        ratio, places = times[None] / min(map(times.get, ids)), ", ".join(sessions[None].devices)
        figures = " | ".join(f"{seconds * 1e6:.1f}" for seconds in times.values())
        print(f"| {path.stem} | {places} | {figures} | {ratio:.2f} |", flush=True)
        yield ratio <= 1.1


def overlap(args):
    x, branch = floats(2, 3), 0.005
    devices = {"jit": Plugin(delays={"NEG": branch}), "opencl": Plugin(delays={"ABS": branch}), "cpu": Plugin()}
    with mock.patch.object(discovery, "plugins", lambda: devices):
        linear, parallel = (
            onert_py.Session(two_branches(), backends="jit", op_backends={"ABS": "opencl"}, executor=name)
            for name in ("Linear", "Parallel")
        )
    calls = {"Linear": lambda: linear.run(x), "Parallel": lambda: parallel.run(x)}
    calls["Linear, 6 requests"] = lambda: [future.result() for future in [linear.run_async(x) for _ in range(6)]]
    times = time_in_turns(calls, args.seconds)
    print(f"Two branches of {branch * 1e3:g} ms:", ", ".join(f"{name} {t * 1e3:.2f} ms" for name, t in times.items()))
    yield times["Parallel"] < 0.6 * times["Linear"]


def arena(args):
    print(f"| Model | Peak KiB | {' | '.join(planner.PLANNERS)} |\n|---|" + "--:|" * 4)
    for path in args.models or speed_set():
        spy = mock.Mock(wraps=planner.PLANNERS[planner.DEFAULT_PLANNER])
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, ONERT_CACHE_DIR=folder):  # noqa: SIM117
            with mock.patch.dict(planner.PLANNERS, {planner.DEFAULT_PLANNER: spy}):
                onert_py.Session(path, backends=args.backends or "jit", threads=args.threads)
        lives = max((call.args[0] for call in spy.call_args_list), key=planner.peak_bytes)
        peak = planner.peak_bytes(lives)
        ratios = [planner.plan_arena(dict(enumerate(lives)), 1, name)[1] / peak for name in planner.PLANNERS]
        print(f"| {path.stem} | {peak >> 10} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |", flush=True)
        yield ratios[0] <= 1.1


def search(args):
    plugins = discovery.plugins() | {"cuda": Plugin(["GATHER"], is_gpu=True, speed=GPU)}
    for path in args.models or [MODELS / "visqol_lattice.tflite"]:
        graph = onert_py.load(path).graphs[0]
        graph = specialize(graph, [x.shape for x in graph.inputs]).graph
        for executor in ("Linear", "Parallel"):
            with (
                tempfile.TemporaryDirectory() as folder,
                mock.patch.dict(os.environ, ONERT_CACHE_DIR=folder),
                mock.patch.object(discovery, "plugins", lambda: plugins),
            ):
                scheduler, start = Scheduler(read_settings(executor=executor)), time.process_time()
                scheduler.place(graph, "key", {})
                seconds = time.process_time() - start
            print(f"{path.stem}, {len(graph.operations)} operations, {executor}: {seconds:.2f} s")
            yield seconds < 1


def main():
    checks = {check.__name__: check for check in (default, overlap, arena, search)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--backends", nargs="+")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=0.3, help="per model and contender")
    args = parser.parse_args()
    missed = [*checks[args.check](args)].count(False)
    return f"{missed} missed the target" if missed else None


if __name__ == "__main__":
    sys.exit(main())
