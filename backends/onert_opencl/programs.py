"""A plan's code on a device, as the source of kernel objects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from kernels_cl.plan import Launch, Plan
from onert_opencl.driver import build

# Under these names a kernel's text is a plain function, which is told where it runs.
_AS_FUNCTIONS = """
#undef ENTRY
#undef BLOCK
#undef THREAD
#define ENTRY(threads) static __attribute__((noinline)) void
#define BLOCK block_id
#define THREAD thread_id
"""


class Kernels:
    """One entry point for each kernel."""

    def __init__(self, program: cl.Program) -> None:
        self.program = program

    def entry(self, launch: Launch) -> cl.Kernel:
        """A new kernel object, since arguments live in it."""
        return cl.Kernel(self.program, launch.name)

    def bound(self, launch: Launch, buffers: Sequence[cl.Buffer]) -> cl.Kernel:
        kernel = self.entry(launch)
        for number, buffer in enumerate(buffers):
            kernel.set_arg(number, buffer)
        return kernel


class SwitchedKernels(Kernels):
    """For PoCL, which makes three copies of each entry point's code and starts the linker for each entry point.

    Kernels of one group size that need no local memory share an entry point, which calls the one that is meant.
    """

    def __init__(self, device: cl.Device, prelude: str, plan: Plan) -> None:
        launches = {launch.name: launch for launch in plan.launches}
        groups: dict[int, list[Launch]] = defaultdict(list)
        parts = [prelude]
        for name, launch in launches.items():
            if launch.local_bytes:
                parts.append(plan.sources[name])
            else:
                groups[launch.threads].append(launch)
        parts.append(_AS_FUNCTIONS)
        self._cases: dict[str, int] = {}
        for threads, group in groups.items():
            for case, launch in enumerate(group):
                self._cases[launch.name] = case
                parts.append(f"#define {launch.name}(all) {launch.name}(uint block_id, uint thread_id, all)")
                parts += [plan.sources[launch.name], f"#undef {launch.name}"]
            parts.append(_switch(threads, group))
        super().__init__(build(device, "\n".join(parts)))

    def entry(self, launch: Launch) -> cl.Kernel:
        if launch.name not in self._cases:
            return super().entry(launch)
        kernel = cl.Kernel(self.program, f"switch_{launch.threads}")
        for number in range(len(launch.arguments), kernel.num_args - 1):
            kernel.set_arg(number, None)
        kernel.set_arg(kernel.num_args - 1, np.int32(self._cases[launch.name]))
        return kernel


def _switch(threads: int, launches: Sequence[Launch]) -> str:
    pointers = [f"p{k}" for k in range(max(len(launch.arguments) for launch in launches))]
    cases = "\n".join(
        f"    case {case}: {launch.name}(block, thread, {', '.join(pointers[: len(launch.arguments)])}); break;"
        for case, launch in enumerate(launches)
    )
    return f"""__kernel __attribute__((reqd_work_group_size({threads}, 1, 1)))
void switch_{threads}({"".join(f"GLOBAL void* {name}, " for name in pointers)}int which) {{
    const uint block = get_group_id(0), thread = get_local_id(0);
    switch (which) {{
{cases}
    }}
}}"""
