"""Fits the model that ranks Contract tiles (kernels_cl/contract_choice.py) to timings.

    python benchmarks/fit_tiles.py measure timings.jsonl --seconds 120 [MODEL ...]    on a GPU; appends
    python benchmarks/fit_tiles.py fit timings.jsonl                                  anywhere; rewrites the weights
"""

import argparse
import dataclasses
import functools
import itertools
import json
import multiprocessing
import os
import random
import statistics
import textwrap
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import onert_py
from kernels_cl import contract_choice
from kernels_cl.contract import ContractTile
from kernels_cl.contract_choice import Problem
from kernels_cl.schedule import portable_tile, schedule, tiles
from kernels_cl.target import Target
from kernels_cl.trial import Trial
from kernels_cl.winners import kernel_key
from networks import NETWORKS, build_model
from onert_cuda.config import CudaConfig
from onert_py.backend.contract import Options
from onert_py.lowering.forms import Contract
from onert_py.passes.specialize import specialize

COSTS = Path(contract_choice.__file__).parent / "tile_costs.py"


@functools.cache
def distinct_kernels(source, precision, batch):
    model = build_model(source, precision, batch)[0] if source in NETWORKS else onert_py.load(source)
    config = CudaConfig(Options(fp16=precision == "fp16"))
    if reason := config.initialize():
        raise SystemExit(reason)
    generator, graph = config.kernel_generator(), model.graphs[0]
    program, setting = schedule(specialize(graph, [x.shape for x in graph.inputs]).graph, generator.target)
    return generator, setting, {kernel_key(kernel, setting): kernel for kernel in program.kernels}


def sample(kernel, setting, count, rng):
    """Mostly tiles that the present model likes, since its mistakes matter only among those; of every kind."""
    kinds = defaultdict(list)
    for tile in itertools.islice(tiles(kernel, setting), 1500):
        kinds[getattr(tile, "core", ""), getattr(tile, "feed", "")].append(tile)
    shares = np.array([0.6**rank for rank in range(len(kinds))])
    drawn = []
    for kind, share in zip(kinds.values(), shares / shares.sum()):
        drawn += [kind[0], *(kind[int(min(len(kind), 200) ** rng.random()) - 1] for _ in range(round(count * share)))]
    return list(dict.fromkeys([portable_tile(kernel, setting), *drawn]))


def work(jobs, path, deadline, gpu):
    """Compiling takes the time, so several processes do this, and take turns on the GPU."""
    rng = random.Random()
    work_list = [(job, key) for job in jobs for key in distinct_kernels(*job)[2]]
    while time.time() < deadline:
        rng.shuffle(work_list)
        for job, key in itertools.takewhile(lambda _: time.time() < deadline, work_list):
            generator, setting, kernels = distinct_kernels(*job)
            trial = Trial(kernels[key], setting, sample(kernels[key], setting, 14, rng))
            sequence = generator.load(trial.plan, generator.compile(trial.plan.sources))
            context = trial.context(sequence)
            with gpu, path.open("a") as file:
                right = trial.agreement(sequence, context) if job[2] == 1 else [True] * len(trial.tiles)
                for tile, function, agrees in zip(trial.tiles, sequence.functions, right):
                    record = {"job": job, "kernel": key, "tile": dataclasses.asdict(tile), "agrees": agrees}
                    if isinstance(trial.kernel, Contract):
                        record["problem"] = Problem.of(trial.kernel, tile.core)
                    seconds = min(function.run_sync(context) for _ in range(3 if job[2] == 1 else 1))
                    record |= {"target": dataclasses.asdict(setting.target), "us": 1e6 * seconds}
                    print(json.dumps(record), file=file)
                del sequence, context  # freeing waits for the whole GPU


def measure(path, seconds, models):
    jobs = [(name, kind, batch) for batch in (1, 64) for name in NETWORKS for kind in NETWORKS[name].precisions]
    spawn = multiprocessing.get_context("spawn")
    count, gpu, deadline = min(os.cpu_count(), len(jobs)), spawn.Lock(), time.time() + seconds
    shares = [jobs[k::count] for k in range(count)]
    if models:
        shares += [[(model, "float32", 1) for model in models[k::3]] for k in range(min(3, len(models)))]
    workers = [spawn.Process(target=work, args=(share, path, deadline, gpu)) for share in shares]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def fit(path):
    """Least squares on the ratios among one kernel's tiles, with most weight on its fast ones."""
    from scipy.optimize import least_squares

    times = defaultdict(lambda: np.inf)  # the least, since other processes on the GPU only ever add
    for record in map(json.loads, path.read_text().splitlines()):
        if "problem" in record:
            key = ContractTile(**record["tile"]), Problem(*record["problem"]), Target(**record["target"])
            times[*key, record["kernel"]] = min(times[*key, record["kernel"]], 1000 * record["us"])
    measured = np.array(list(times.values()))
    kinds, kind = np.unique([f"{tile.core} {tile.feed}" for tile, *_ in times], return_inverse=True)
    _, kernel = np.unique([str(key[2:]) for key in times], return_inverse=True)
    own = np.array([contract_choice.features(*key[:3]) for key in times], float)
    units = np.percentile(own / measured[:, None], 95, axis=0) + 1e-9
    design = (np.eye(len(kinds))[kind, :, None] * (own / units)[:, None]).reshape(len(own), -1)
    members = np.eye(kernel.max() + 1, dtype=bool)[kernel].T
    fastest = np.where(members, measured, np.inf).min(1)
    importance = fastest[kernel] / measured
    averaging = members * importance / (members @ importance)[:, None]

    def solve(rows):
        def centred(values):  # an error that all of a kernel's tiles share does not change their order
            return (values - 0.7 * (averaging @ values)[kernel]) * (importance * rows)[:, None]

        def errors(weights):  # a little of each weight counts too, which spreads them over features that overlap
            return np.append(centred(np.log(design @ weights / measured)[:, None]), 0.05 * weights)

        def slopes(weights):
            return np.vstack([centred(design / (design @ weights)[:, None]), 0.05 * np.eye(len(weights))])

        start = np.full(design.shape[1], 0.1)
        return least_squares(errors, start, slopes, (0, np.inf), loss="soft_l1", f_scale=0.05, ftol=1e-4).x

    predicted = sum((kernel % 3 == fold) * (design @ solve(kernel % 3 != fold)) for fold in range(3))
    chosen = measured[np.where(members, predicted, np.inf).argmin(1)]
    loss = statistics.geometric_mean(chosen / fastest)
    print(f"{len(measured)} tiles of {len(fastest)} kernels; on kernels held out, {loss:.3f}x the fastest tile's time")
    weights = solve(True).reshape(len(kinds), -1) / units
    write_costs(dict(zip(kinds, weights)), next(iter(times))[2].name)


def write_costs(weights, device):
    lines = [f'"""The time per unit of each of contract_choice.features, fitted by fit_tiles.py on\n{device}.\n"""\n']
    lines += ["# fmt: off", "NANOSECONDS = {"]
    for name, row in weights.items():
        numbers = ", ".join(str(float(f"{weight:.3g}")) for weight in row.round(4))
        lines += [f'    "{name}": [', *(" " * 8 + line for line in textwrap.wrap(numbers, 100)), "    ],"]
    COSTS.write_text("\n".join([*lines, "}", ""]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("timings", type=Path)
    parser.add_argument("models", nargs="*", help="files whose kernels are timed beside those of networks.py")
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_intermixed_args()
    if arguments.action == "measure":
        measure(arguments.timings, arguments.seconds, arguments.models)
    else:
        fit(arguments.timings)


if __name__ == "__main__":
    main()
