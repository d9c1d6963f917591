"""Each kernel's time on the `jit` backend, beside its floor: its multiply-adds at this core's peak, or its bytes moved.

python benchmarks/cpu_profile.py model.tflite [--threads 2] [--top 20]
"""

import argparse
import ctypes
import functools
import time
import timeit
from pathlib import Path

import numpy as np

import onert_py
from cpu_speed import sample_inputs, speed_set
from onert_jit import native
from onert_jit.builder import Value, kind_of
from onert_jit.instructions import Instructions
from onert_jit.target import choose_target
from onert_jit.tiles import FLOAT_DOT


def _fastest(call):
    return min(timeit.repeat(call, number=1, repeat=200))


@functools.cache
def peak(is_integer):
    """Multiply-adds a second on one core, from a loop that holds nothing else."""
    target = choose_target(*native.host_processor())
    dot = (target.byte_dot or target.word_dot) if is_integer else FLOAT_DOT
    builder, memory, turns, count = Instructions(target), Value("%bases", "ptr"), 20000, 10
    kind, width = "i32" if is_integer else "float", target.lanes * dot.depth
    sums = [builder.load(builder.offset(memory, 64 * k), kind, target.lanes) for k in range(count)]
    with builder.loop(0, turns, turns, sums) as turn:
        first = builder.offset(memory, turn % 8 * 64)
        for k in range(count):
            x, weights = (
                builder.load(builder.offset(first, 64 * n), kind_of(dot.source), width) for n in (2 + k // 2, k % 2)
            )
            sums[k] = builder.dot(dot, x, weights, sums[k])
    for k, total in enumerate(sums):
        builder.store(builder.offset(memory, 64 * k), total)
    text = native.module_text([builder.body()], builder.declarations, target)
    library = native.load([native.compile_module(text, native.host_triple())], ["kernel0"])
    run, zeros = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["kernel0"]), np.zeros(2048, np.uint8)
    return turns * count * width / _fastest(lambda: run(zeros.ctypes.data + -zeros.ctypes.data % 64))


@functools.cache
def bandwidth():
    """Bytes a second that one core reads and writes, in a copy that overflows its own caches."""
    source, copy = np.ones((2, 2 << 20), np.uint8)
    return 2 * source.nbytes / _fastest(lambda: np.copyto(copy, source))


def profile(path, threads):
    """For each kernel: (seconds, arithmetic floor, memory floor, name)."""
    with onert_py.Session(path, backends="jit", threads=threads, fallback=False) as session:
        [step] = session._executor().steps
        inputs, functions = sample_inputs(session), step.sequence.functions
        context = step.sequence.tensors.new_context()
        specs = zip(step.inputs, step.sequence.tensors.inputs)  # the later slots hold state
        context.copy_in([inputs[slot] if slot < len(inputs) else np.zeros(*spec) for slot, spec in specs])
        samples, end = [], time.perf_counter() + 0.3
        while len(samples) < 8 or time.perf_counter() < end:
            samples.append([function.run_sync(context) for function in functions])
        times = np.min(samples, axis=0)
    return [
        (
            seconds,
            (stage.float_products / peak(False) + stage.integer_products / peak(True)) / threads,
            stage.nbytes / bandwidth() / threads,
            stage.name,
        )
        for seconds, stage in zip(times, (function.stage for function in functions))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="default: the speed set")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--top", type=int, help="only the kernels that are furthest above their floors")
    args = parser.parse_args()
    print(f"Peaks: {peak(False) / 1e9:.0f} G float, {peak(True) / 1e9:.0f} G 8-bit, {bandwidth() / 1e9:.0f} GB/s")
    for path in args.models or speed_set():
        rows = profile(path, args.threads)
        total, arithmetic = (sum(row[k] for row in rows) for k in (0, 1))
        floor = sum(max(row[1:3]) for row in rows)
        print(f"\n{path.stem}: {total * 1e6:.0f} us, floor {floor * 1e6:.0f} us, {arithmetic / total:.0%} of peak")
        if args.top is not None:
            rows = sorted(rows, key=lambda row: max(row[1:3]) - row[0])[: args.top]
        if rows:
            print("       us  arithmetic  memory")
        for *times, name in rows:
            print("".join(f"{seconds * 1e6:9.1f}" for seconds in times), "  ", name)


if __name__ == "__main__":
    main()
