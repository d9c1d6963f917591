"""From a graph to an Executable: lower, lay out, generate, schedule, place and compile."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onert_jit import native, winograd
from onert_jit.contract import ContractPlan
from onert_jit.depthwise import DepthwisePlan
from onert_jit.executable import (
    ALIGNMENT,
    ARENA,
    BASE_BITS,
    CONSTANTS,
    FIRST_ARRAY,
    RUNTIME_FUNCTIONS,
    TENSORS,
    Executable,
    StageInfo,
)
from onert_jit.layout import with_layouts
from onert_jit.loops import generate_loops
from onert_jit.quantized import with_linear_forms
from onert_jit.schedule import Stage, schedule
from onert_jit.step import Step, Writer
from onert_jit.target import Target
from onert_py.backend.planner import Lifetime, plan_arena, round_up
from onert_py.ir.graph import Graph
from onert_py.lowering.forms import Contract, Depthwise, Kernel, Tensor
from onert_py.lowering.fusion import FusionPolicy
from onert_py.lowering.program import Program, lower

POLICY = FusionPolicy(launch_cost=200)


def _generated(kernel: Kernel, target: Target, faults: list[str]) -> Iterator[Step]:
    writer = Writer(target, faults)
    if isinstance(kernel, Contract) and (chosen := winograd.plan(kernel, target)):
        yield from winograd.Winograd(kernel, chosen, target).generate(lambda: Writer(target, faults))
    elif isinstance(kernel, Contract):
        plan = ContractPlan(kernel, target)
        if plan.packing:
            yield generate_loops(plan.packing, Writer(target, faults))
        yield plan.generate(writer)
    elif isinstance(kernel, Depthwise):
        yield DepthwisePlan(kernel, target).generate(writer)
    else:
        yield generate_loops(kernel, writer)


def generate_steps(program: Program, target: Target) -> list[Step]:
    linear = [with_linear_forms(kernel, target) for kernel in program.kernels]
    steps: list[Step] = []
    for kernel, position in with_layouts(program, [kernel for kernel, _ in linear], target):
        for step in _generated(kernel, target, program.faults):
            step.operations = kernel.operations
            steps.append(step)
        steps[-1].rounds_down = position is not None and linear[position][1]
    return steps


def _nbytes(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


class _Memory:
    """Where each tensor lies: (which base pointer, offset)."""

    def __init__(self, program: Program, stages: list[Stage]) -> None:
        self.places = {tensor: (k, 0) for k, tensor in enumerate([*program.inputs, *program.outputs], FIRST_ARRAY)}
        self.constants: list[tuple[int, np.ndarray]] = []
        self.constant_bytes = 0
        lifetimes: dict[Tensor, Lifetime] = {}
        for k, stage in enumerate(stages):
            for tensor in dict.fromkeys(tensor for task in stage.tasks for call in task for tensor, _ in call.tensors):
                if tensor in self.places:
                    continue
                if tensor.data is None:
                    lifetimes[tensor] = Lifetime(
                        _nbytes(tensor), lifetimes[tensor].first if tensor in lifetimes else k, k
                    )
                else:  # in the order of use, which suits the processor's prefetching
                    self.places[tensor] = CONSTANTS, self.constant_bytes
                    self.constants.append((self.constant_bytes, np.ascontiguousarray(tensor.data)))
                    self.constant_bytes += round_up(_nbytes(tensor), ALIGNMENT)
        offsets, size = plan_arena(lifetimes, ALIGNMENT)
        # The status word comes first, and a tile may read one vector past the last tensor.
        self.places |= {tensor: (ARENA, ALIGNMENT + offset) for tensor, offset in offsets.items()}
        self.arena_bytes = size + 2 * ALIGNMENT


def _table(stages: list[Stage], memory: _Memory, functions: dict[str, int]) -> tuple[list[int], list[int], list[int]]:
    """(the words, where the stages start, where functions are named)."""
    words: list[int] = []
    starts, named = [], []
    for stage in stages:
        start = len(words)
        starts.append(start)
        words += [len(stage.tasks)] + [0] * (1 + len(stage.tasks))
        for k, task in enumerate(stage.tasks):
            words[start + 2 + k] = len(words) - start
            for function, numbers, tensors in task:
                is_step = isinstance(function, Step)
                named.append(len(words))
                words += [functions[function.code if is_step else function], TENSORS + len(tensors)]
                words += [is_step and function.rounds_down, *numbers]
                for tensor, offset in tensors:
                    base, first = memory.places[tensor]
                    words.append((first + offset) << BASE_BITS | base)
            words += [0, 0, 0]
        words[start + 1] = len(words) - start
    return [*words, 0], starts, named


def _info(stage: Stage, start: int) -> StageInfo:
    inner = {step.result for step in stage.steps[:-1]}
    touched = {tensor for step in stage.steps for tensor in step.tensors} - inner
    return StageInfo(
        name=" + ".join(step.name for step in stage.steps),
        operations=tuple(sorted({index for step in stage.steps for index in step.operations})),
        start=start,
        float_products=sum(step.multiply_adds for step in stage.steps if not step.is_integer),
        integer_products=sum(step.multiply_adds for step in stage.steps if step.is_integer),
        nbytes=sum(map(_nbytes, touched)),
    )


def compile_graph(graph: Graph, target: Target, threads: int, triple: str) -> Executable:
    program = lower(graph, POLICY)
    steps = generate_steps(program, target)
    stages = schedule(steps, program.outputs, threads, target)
    memory = _Memory(program, stages)
    bodies = list(dict.fromkeys(step.code for step in steps))
    words, starts, named = _table(stages, memory, {name: k for k, name in enumerate([*RUNTIME_FUNCTIONS, *bodies])})
    text = native.module_text(bodies, set().union(*(step.declarations for step in steps)), target)
    return Executable(
        code=native.compile_module(text, triple),
        function_count=len(bodies),
        table=np.array(words, np.int64),
        function_words=np.array(named),
        stages=list(map(_info, stages, starts)),
        constants=memory.constants,
        constant_bytes=memory.constant_bytes,
        arena_bytes=memory.arena_bytes,
        faults=program.faults,
    )
