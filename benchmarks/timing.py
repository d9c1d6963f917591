"""The timing loop of all benchmarks."""

import statistics
import time


def time_in_turns(calls, seconds=1.0, turns=10, rest=0.0):
    """The median seconds of each of `calls`, a dict of functions without arguments.

    They take turns, so that a change in the machine's speed meets all alike, for about `seconds` each in all. A turn
    starts with a call that is not timed, which fills the caches. `rest` is a pause after each turn, in which a
    contender's idle threads stop spinning.
    """
    samples = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            call()
            end = time.perf_counter() + seconds / turns
            while True:
                start = time.perf_counter()
                call()
                stop = time.perf_counter()
                samples[name].append(stop - start)
                if stop >= end:
                    break
            time.sleep(rest)
    return {name: statistics.median(times) for name, times in samples.items()}
