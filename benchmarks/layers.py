"""Times what the onert and LiteRT layers add to `Session.run`, on one thread. The target is 5 us.

python benchmarks/layers.py              small models, since a large one's noise would hide the difference
python benchmarks/layers.py a.tflite
"""

import os
import sys
from pathlib import Path

import onert_py
from cpu_speed import MODELS
from onert_py.cli.files import made_up_inputs
from onert_py.compat import litert, onert
from timing import time_in_turns

SMALL = ["mlperf_tiny_ad01_int8", "mww_okay_nabu_v2", "dtln_1_f32", "mobilenet_v1_0.25_128_uint8", "visqol_lattice"]


def calls_of(path):
    session, high, low = onert_py.Session(path), onert.infer.session(path), onert.infer.session(path)
    inputs, interpreter = made_up_inputs(session.inputs), litert.Interpreter(path)
    interpreter.allocate_tensors()
    feeds = [(details["index"], x) for details, x in zip(interpreter.get_input_details(), inputs)]
    outputs = [details["index"] for details in interpreter.get_output_details()]
    low.set_inputs(len(inputs), inputs)

    def invoke():
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, outputs))

    return {
        "session": lambda: session.run(inputs),
        "onert infer": lambda: high.infer(inputs),
        "onert run": low.run,
        "LiteRT invoke": interpreter.invoke,
        "with set and get": invoke,
    }


def main():
    os.environ["NUM_THREADS"] = "1"
    paths = list(map(Path, sys.argv[1:])) or [MODELS / f"{name}.tflite" for name in SMALL]
    print(
        "| Model | Session.run, us | onert infer | onert run | LiteRT invoke | with set and get |\n" + "|---" * 6 + "|"
    )
    for path in paths:
        own, *layers = (seconds * 1e6 for seconds in time_in_turns(calls_of(path), 0.2, 20).values())
        print(f"| {path.stem} | {own:.1f} | " + " | ".join(f"{time - own:+.1f}" for time in layers) + " |", flush=True)


if __name__ == "__main__":
    main()
