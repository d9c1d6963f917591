"""Runs mutants in a child process, which is replaced if it dies. Prints each finding, and exits 1 if there is one."""

import argparse
import collections
import functools
import logging
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

from fuzzing.seeds import built_in, from_files
from fuzzing.trial import attempt, mutant
from onert_py.ir import limits

MEMORY_CAP = 4 << 30
CPU_SECONDS = 30  # for one mutant; more is a hang


def work(numbers, trial, pipe):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("error", RuntimeWarning)  # as some programs run
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            pipe.send(trial(number))
        except Exception as error:
            while error.__cause__:
                error = error.__cause__
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
            pipe.send(f"{Path(own[-1].filename).name}:{own[-1].lineno}: {error!r}"[:300])


def results(numbers, trial):
    """For each mutant, its stages or a finding."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(numbers):
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(numbers[done:], trial, theirs), daemon=True)
        child.start()
        theirs.close()
        try:
            while done < len(numbers):
                yield ours.recv()
                done += 1
        except EOFError:
            child.join()
            yield "it hung" if child.exitcode == -signal.SIGPROF else f"the process died ({child.exitcode})"
            done += 1


def main():
    parser = argparse.ArgumentParser("fuzzing", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="small files to start from, in place of our own")
    parser.add_argument("--first", type=int, default=0, help="a mutant's number decides all about it")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--jit", type=float, default=0.2, help="the share of valid mutants that jit runs too")
    parser.add_argument("--opencl", type=float, default=0.01, help="the same for opencl")
    parser.add_argument(
        "--largest-tensor", type=int, default=1 << 20, help="a lower limit in bytes, which keeps each mutant quick"
    )
    arguments = parser.parse_args()
    logging.disable()
    seeds = from_files(arguments.models) or built_in()
    trial = functools.partial(attempt, seeds, {"jit": arguments.jit, "opencl": arguments.opencl})
    limits.LARGEST_TENSOR = arguments.largest_tensor
    numbers, counts = range(arguments.first, arguments.first + arguments.count), collections.Counter()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ONERT_CACHE_DIR"] = cache
        for number, result in zip(numbers, results(numbers, trial)):
            counts.update(["mutants", *(["findings"] if isinstance(result, str) else result)])
            if isinstance(result, str):
                print(f"{number} of {mutant(seeds, number).seed.name}: {result}", flush=True)
    print(", ".join(f"{count} {stage}" for stage, count in counts.items()))
    return int("findings" in counts)


if __name__ == "__main__":
    sys.exit(main())
