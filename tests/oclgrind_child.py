"""Runs under Oclgrind, for test_opencl_oclgrind.py: python oclgrind_child.py DEVICE [TEXT REPLACEMENT].

Prints the templates and the kinds of kernel that ran. With TEXT, that is replaced in every kernel, to plant a fault.
"""

import json
import sys
from dataclasses import replace
from importlib import resources

import numpy as np
import pyopencl as cl

from gpu_cases import CASES, trials
from onert_opencl import kernel_generator, tensor_builder
from onert_opencl.config import OpenClConfig
from onert_py.backend.contract import Options
from onert_py.selftest import all_cases, on_backend, run_cases

DEVICES = {
    "local": {"family": "local", "is_cpu": False, "units": 2},
    "register-gpu": {"family": "register", "is_cpu": False, "units": 2, "vector_bytes": 16},
    "register-cpu": {"family": "register", "is_cpu": True, "units": 2, "vector_bytes": 32},
}
# Their loads are guarded or computed, which is where a stray address would come from.
GUARDED = ("PAD", "MIRROR_PAD", "CONCATENATION", "GATHER", "RESIZE_BILINEAR", "MAX_POOL_2D")


class SeparateBuffers(tensor_builder.OpenClContext):
    """Oclgrind misses an access that leaves a sub-buffer but stays in its parent."""

    def _buffer(self, place):
        if place not in self._buffers:
            self._buffers[place] = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, place.nbytes)
        return self._buffers[place]

    def copy_in(self, inputs):
        for array, port in zip(inputs, self._plan.inputs):
            cl.enqueue_copy(self.queue, self._buffer(port.place), array)

    def copy_out(self):
        outputs = [np.empty(port.shape, port.dtype) for port in self._plan.outputs]
        for array, port in zip(outputs, self._plan.outputs):
            cl.enqueue_copy(self.queue, array, self._buffer(port.place))
        return outputs


def main(device, text=None, replacement=None):
    sources, build, target = [], kernel_generator.build, OpenClConfig.target

    def recording_build(device, code):
        if isinstance(code, str):
            sources.append(code)
            code = code.replace(text, replacement) if text else code
        return build(device, code)

    kernel_generator.build, tensor_builder.OpenClContext = recording_build, SeparateBuffers
    OpenClConfig.target = lambda config: replace(target(config), **DEVICES[device])
    config = OpenClConfig(Options(device="Oclgrind"))
    assert config.initialize() is None
    generator, kinds, wrong = config.kernel_generator(), set(), []

    for name in ["conv float"] if text else CASES:
        for trial in trials(CASES[name]().graphs[0], generator.target, per_kind=1):
            agreement = trial.agreement(generator.load(trial.plan, generator.compile(trial.plan.sources)))
            wrong += [f"{name}: {tile}" for tile, agrees in zip(trial.tiles, agreement) if not agrees]
            kinds |= {launch.name.rpartition("_")[0] for launch in trial.plan.launches}
    if not text:
        cases = [case for case in all_cases() if case.lowered and case.core and case.group in GUARDED]
        results = run_cases(cases, on_backend("opencl", device="Oclgrind"))
        wrong += [f"{result.case}: {result.detail}" for result in results if result.status != "passed"]

    templates = [
        path.name
        for path in (resources.files("kernels_cl") / "templates").iterdir()
        if any(_telling_line(path.read_text()) in source for source in sources)
    ]
    print(json.dumps({"templates": templates, "kinds": sorted(kinds), "wrong": wrong}))


def _telling_line(template):
    return max((line for line in template.splitlines() if "KERNEL" not in line), key=len)


if __name__ == "__main__":
    main(*sys.argv[1:])
