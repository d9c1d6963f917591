"""How preparing grows with the number of operators, and a model of over 2 GB. Each figure has a process of its own."""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import onert_py
from onert_py.ir.graph import Model

WIDTH = 16


def many_operators(count: int) -> Model:
    """Residual blocks of six operators, each with weights of its own, that all read the input too."""
    builder, rng = onert_py.ModelBuilder(), np.random.default_rng(0)
    x = source = builder.input("x", (1, WIDTH))
    for _ in range(count // 6):
        hidden = builder.add("FULLY_CONNECTED", [x, rng.normal(0, 0.1, (2 * WIDTH, WIDTH)).astype(np.float32)])
        gate, value = builder.add("SPLIT", [1, hidden], num_splits=2)
        gated = builder.add("MUL", [builder.add("LOGISTIC", [gate]), value])
        x = builder.add("TANH", [builder.add("ADD", [gated, source])])
    return builder.build(x)


def many_weights(gigabytes: float) -> Model:
    """One embedding table, which is larger than 2 GiB by itself, and a layer after it."""
    builder, rows = onert_py.ModelBuilder(), int(gigabytes * 2**30 / 4096)
    table = np.arange(rows, dtype=np.float32)[:, None].repeat(1024, 1)
    found = builder.add("GATHER", [table, builder.input("ids", (3,), "int32")])
    return builder.build(builder.add("FULLY_CONNECTED", [found, np.full((1, 1024), 1 / 1024, np.float32)]))


def write(make, size, path: Path) -> None:
    onert_py.save(make(size), path)


def measure(path: Path, backend: str, inputs: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Seconds of CPU time and megabytes of peak memory up to the first result, and that result."""
    start = time.process_time()
    [result] = onert_py.Session(path, backends=backend, fallback=False).run(inputs)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, result


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="*", default=["cpu", "jit"])
    parser.add_argument("--operators", nargs="*", type=int, default=[6_000, 20_000, 61_000])
    parser.add_argument("--gigabytes", nargs="*", type=float, default=[2.2])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONERT_CACHE_DIR"], path = folder, Path(folder) / "model.tflite"
        for count in arguments.operators:
            apart(write, many_operators, count, path)
            for backend in arguments.backends:
                seconds, megabytes, _ = apart(measure, path, backend, np.ones((1, WIDTH), np.float32))
                print(f"{count} operators on {backend}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
        for size in arguments.gigabytes:
            apart(write, many_weights, size, path)
            ids = np.int32([0, 1000, size * 2**30 // 4096 - 1])
            for backend in arguments.backends:
                seconds, megabytes, result = apart(measure, path, backend, ids)
                np.testing.assert_allclose(result.ravel(), ids, rtol=1e-4)
                print(f"{size} GiB on {backend}: {seconds:.1f} s, {megabytes:.0f} MB, right", flush=True)


if __name__ == "__main__":
    main()
