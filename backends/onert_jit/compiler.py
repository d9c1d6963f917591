"""From a graph to an Executable: lower, lay out, generate, schedule, place and compile."""

from __future__ import annotations

import hashlib
import itertools
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from onert_jit import byte_depthwise, native, winograd
from onert_jit.adders import product_plan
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
from onert_jit.items import in_parts, repeated
from onert_jit.layout import with_layouts
from onert_jit.loops import generate_loops
from onert_jit.nibbles import with_nibble_products
from onert_jit.pruning import pruned
from onert_jit.quantized import with_linear_forms
from onert_jit.reordering import reordered
from onert_jit.schedule import Stage, schedule
from onert_jit.step import Step, Writer
from onert_jit.tables import with_tables
from onert_jit.target import Target
from onert_jit.tasks import Task
from onert_py.backend.planner import DEFAULT_PLANNER, Lifetime, plan_arena, round_up
from onert_py.ir.graph import Graph
from onert_py.lowering.forms import Contract, Depthwise, Kernel, Tensor
from onert_py.lowering.fusion import FusionPolicy
from onert_py.lowering.program import Program, lower

# Run-time weights are packed by a kernel that can read anything.
POLICY = FusionPolicy(200, lambda kernel, view: view.tensor is not None or view is kernel.weights)
BATCH_CHARACTERS = 100_000
SWITCH_SECONDS = 2e-4
LARGEST_COMPARED = 1 << 20  # bytes


def _generated(kernel: Kernel, target: Target, faults: list[str]) -> Iterator[Step]:
    writer = Writer(target, faults)
    if isinstance(kernel, Contract) and (chosen := winograd.plan(kernel, target)):
        yield from winograd.Winograd(kernel, chosen, target).generate(lambda: Writer(target, faults))
    elif isinstance(kernel, Contract):
        plan = product_plan(kernel, target)
        if plan.packing:
            yield generate_loops(plan.packing, Writer(target, faults))
        yield plan.generate(writer)
    elif isinstance(kernel, Depthwise) and (cover := byte_depthwise.cover(kernel, target)):
        yield byte_depthwise.ByteDepthwisePlan(kernel, cover, target).generate(writer)
    elif isinstance(kernel, Depthwise):
        yield DepthwisePlan(kernel, target).generate(writer)
    else:
        yield generate_loops(kernel, writer)


def lowered(graph: Graph, target: Target) -> Program:
    graph = with_tables(reordered(pruned(graph, min(target.lanes, 8))))
    return lower(with_nibble_products(graph, target), POLICY)


def generate_steps(program: Program, target: Target) -> Iterator[Step]:
    linear = [with_linear_forms(kernel, target) for kernel in program.kernels]
    for kernel, position in with_layouts(program, [kernel for kernel, _ in linear], target):
        steps = list(_generated(kernel, target, program.faults))
        steps[-1].rounds_down = position is not None and linear[position][1]
        for step in steps:
            step.operations = kernel.operations
            yield step


@contextmanager
def _prompt_switching() -> Iterator[None]:
    """LLVM's thread needs the GIL between its calls, and by default waits 5 ms for it each time."""
    usual = sys.getswitchinterval()
    if usual <= 2 * SWITCH_SECONDS:  # as while another thread compiles, which will set it back
        yield
        return
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


class _Code:
    """Compiles each different function once. LLVM works on one batch while Python writes the next."""

    def __init__(self, worker: Executor, target: Target, triple: str) -> None:
        self._worker, self._target, self._triple = worker, target, triple
        self.numbers: dict[str, int] = {name: k for k, name in enumerate(RUNTIME_FUNCTIONS)}
        self._waiting: list[Step] = []
        self._objects: list[Future[bytes]] = []

    def add(self, step: Step) -> Step:
        if step.code not in self.numbers:
            self.numbers[step.code] = len(self.numbers)
            self._waiting.append(step)
            if sum(len(waiting.code) for waiting in self._waiting) > BATCH_CHARACTERS:
                self._submit()
        return step

    def _submit(self) -> None:
        steps, self._waiting = self._waiting, []
        first = len(self.numbers) - len(RUNTIME_FUNCTIONS) - len(steps)
        declarations = set().union(*(step.declarations for step in steps))
        text = native.module_text([step.code for step in steps], declarations, self._target, first)
        self._objects.append(self._worker.submit(native.compile_module, text, self._triple))

    def objects(self) -> list[bytes]:
        self._submit()
        return [future.result() for future in self._objects]


def _nbytes(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


class _Memory:
    """Where each tensor lies: (which base pointer, offset)."""

    def __init__(self, program: Program, stages: list[Stage], planner: str) -> None:
        self.places = {tensor: (k, 0) for k, tensor in enumerate([*program.inputs, *program.outputs], FIRST_ARRAY)}
        self.constants: list[tuple[int, np.ndarray]] = []
        self.constant_bytes = 0
        self._offsets: dict[object, int] = {}
        lifetimes: dict[Tensor, Lifetime] = {}
        for k, stage in enumerate(stages):
            for tensor in dict.fromkeys(tensor for task in stage.tasks for call in task for tensor, _ in call.tensors):
                if tensor in self.places:
                    continue
                if tensor.data is None:
                    lifetimes[tensor] = Lifetime(
                        _nbytes(tensor), lifetimes[tensor].first if tensor in lifetimes else k, k
                    )
                else:
                    self.places[tensor] = CONSTANTS, self._add_constant(np.ascontiguousarray(tensor.data))
        offsets, size = plan_arena(lifetimes, ALIGNMENT, planner)
        # The status word comes first, and a tile may read one vector past the last tensor.
        self.places |= {tensor: (ARENA, ALIGNMENT + offset) for tensor, offset in offsets.items()}
        self.arena_bytes = size + 2 * ALIGNMENT

    def _add_constant(self, data: np.ndarray) -> int:
        """Constants lie in the order of use, which suits prefetching. An unrolled loop's copies become one."""
        key = data.nbytes, hashlib.sha256(data.data).digest() if data.nbytes <= LARGEST_COMPARED else object()
        if key not in self._offsets:
            self._offsets[key] = self.constant_bytes
            self.constants.append((self.constant_bytes, data))
            self.constant_bytes += round_up(data.nbytes, ALIGNMENT)
        return self._offsets[key]


class _Table:
    """The words that the runtime walks. Neighbouring stages for one thread become a single task."""

    def __init__(self, stages: list[Stage], memory: _Memory, functions: dict[str, int]) -> None:
        self._memory, self._functions = memory, functions
        self.words: list[int] = []
        self.function_words: list[int] = []
        self.spans: list[slice] = []  # see StageInfo
        for is_shared, group in itertools.groupby(stages, lambda stage: len(stage.tasks) > 1):
            if is_shared:
                for stage in group:
                    self._add_stage([[task] for task in stage.tasks])
            else:
                self._add_stage([[stage.tasks[0] for stage in group]])
        self.words.append(0)

    def _add_stage(self, tasks: list[list[Task]]) -> None:
        """Each task is given in parts."""
        words, start = self.words, len(self.words)
        words += [len(tasks)] + [0] * (1 + len(tasks))
        for k, parts in enumerate(tasks):
            words[start + 2 + k] = len(words) - start
            spans = list(map(self._add_calls, parts))
            words.append(0)
        words[start + 1] = len(words) - start
        self.spans += spans if len(tasks) == 1 else [slice(start, len(words))]

    def _add_calls(self, calls: Task) -> slice:
        words, start = self.words, len(self.words)
        rounds_down = next((step.rounds_down for step, _, _ in calls if isinstance(step, Step)), False)
        for function, numbers, tensors in calls:
            if isinstance(function, Step):  # the runtime's own functions run in whatever mode is set
                rounds_down = function.rounds_down
            self.function_words.append(len(words))
            words += [
                self._functions[function.code if isinstance(function, Step) else function],
                TENSORS + len(tensors),
                rounds_down,
                *numbers,
            ]
            for tensor, offset in tensors:
                base, first = self._memory.places[tensor]
                words.append((first + offset) << BASE_BITS | base)
        return slice(start, len(words))


def _info(stage: Stage, words: slice) -> StageInfo:
    inner = {step.result for step in stage.steps[:-1]}
    touched = {tensor for step in stage.steps for tensor in step.tensors} - inner
    return StageInfo(
        name=" + ".join(step.name for step in stage.steps),
        operations=tuple(sorted({index for step in stage.steps for index in step.operations})),
        words=words,
        is_shared=len(stage.tasks) > 1,
        float_products=sum(step.multiply_adds for step in stage.steps if not step.is_integer),
        integer_products=sum(step.multiply_adds for step in stage.steps if step.is_integer),
        nbytes=sum(map(_nbytes, touched)),
    )


def compile_graph(
    graph: Graph, target: Target, threads: int, triple: str, planner: str = DEFAULT_PLANNER
) -> Executable:
    graph, parts = in_parts(graph, target)
    # Threads that take whole parts of a batch hardly meet, but some would idle at the end of a short one.
    side_by_side = threads if parts % threads == 0 or parts > 8 * threads else 1
    program = lowered(graph, target)
    with _prompt_switching(), ThreadPoolExecutor(1) as worker:
        code = _Code(worker, target, triple)
        steps = list(map(code.add, generate_steps(program, target)))
        stages = schedule(steps, program.outputs, threads // side_by_side, target)
        memory = _Memory(program, stages, planner)
        if parts > 1:
            arenas = {tensor: memory.arena_bytes for tensor, (base, _) in memory.places.items() if base == ARENA}
            stages = repeated(stages, parts, side_by_side, [*program.inputs, *program.outputs], arenas)
        table, objects = _Table(stages, memory, code.numbers), code.objects()
    return Executable(
        code=objects,
        function_count=len(code.numbers) - len(RUNTIME_FUNCTIONS),
        table=np.array(table.words, np.int64),
        function_words=np.array(table.function_words),
        stages=list(map(_info, stages, table.spans)),
        constants=memory.constants,
        constant_bytes=memory.constant_bytes,
        arena_bytes=memory.arena_bytes * side_by_side,
        faults=program.faults,
    )
