"""Resident memory over long use, and what sharing cores costs. Linux only.

python benchmarks/endurance.py                    a million runs, 1,000 sessions and 1,000 shapes on jit
python benchmarks/endurance.py --backend opencl --runs 100000
python benchmarks/endurance.py --crowding         more threads, and more processes, than cores
"""

import argparse
import itertools
import mmap
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import onert_py
from cpu_speed import MODELS, sample_inputs

LARGEST_GROWTH = 2 << 20  # bytes, in the last two fifths: before that, bounded caches are filling


def dense():
    builder, rng = onert_py.ModelBuilder(), np.random.default_rng(0)
    x = builder.add("FULLY_CONNECTED", [builder.input("x", (-1, 16)), rng.random((8, 16), np.float32)])
    return builder.build(builder.add("SOFTMAX", [x]))


def stays_flat(name, count, action):
    sizes = []
    for k in range(count):
        action(k)
        if (k + 1) % (count // 5) == 0:
            sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
    print(f"{count} {name}, MiB after each fifth:", *(f"{size / 2**20:.1f}" for size in sizes), flush=True)
    return sizes[-1] - sizes[2] <= LARGEST_GROWTH


def memory(args):
    model, x = dense(), np.ones((args.shapes + 1, 16), np.float32)
    session = onert_py.Session(model, backends=args.backend)
    strict = onert_py.Session(model, backends=args.backend, fallback=False)  # it compiles every shape

    def cycle(k):
        with onert_py.Session(model, backends=args.backend) as own:
            own.run(x[:1])

    yield stays_flat("runs", args.runs, lambda k: session.run(x[:1]))
    yield stays_flat("sessions", args.sessions, cycle)
    yield stays_flat("shapes", args.shapes, lambda k: session.run(x[: k + 1]))
    yield stays_flat("compiled shapes", args.shapes, lambda k: strict.run(x[: k + 1]))


def runs_per_second(threads, start, results):
    session = onert_py.Session(MODELS / "mobilenet_v2_1.0_224_int8.tflite", backends="jit", threads=threads)
    inputs = sample_inputs(session)
    start.wait()
    end = time.perf_counter() + 1
    results.put(next(k for k in itertools.count() if session.run(inputs) and time.perf_counter() > end))


def crowding(args):
    context, cores, rates = multiprocessing.get_context("spawn"), len(os.sched_getaffinity(0)), []
    for processes, threads in ((1, cores), (1, 4 * cores), (2 * cores, cores)):
        start, results = context.Barrier(processes), context.Queue()
        for _ in range(processes):
            context.Process(target=runs_per_second, args=(threads, start, results)).start()
        rates.append(sum(results.get() for _ in range(processes)))
        print(f"{processes} x {threads} threads: {rates[-1]} runs a second, {rates[0] / rates[-1]:.2f}x a fair share")
        yield rates[0] / rates[-1] <= 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", default="jit")
    parser.add_argument("--crowding", action="store_true")
    for name, count in (("--runs", 1_000_000), ("--sessions", 1000), ("--shapes", 1000)):
        parser.add_argument(name, type=int, default=count)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["ONERT_CACHE_DIR"]:
        missed = [*(crowding if args.crowding else memory)(args)].count(False)
    return f"{missed} missed the target" if missed else None


if __name__ == "__main__":
    sys.exit(main())
