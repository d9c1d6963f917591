"""A third-party backend: float arithmetic by NumPy's ufuncs, in one planned arena."""

import numpy as np

from onert_py.backend import contract
from onert_py.backend.planner import Lifetime, plan_arena

UFUNCS = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "ABS": np.abs, "NEG": np.negative}


class UfuncConfig(contract.Config):
    id = "ufunc"

    def initialize(self):
        self.device = contract.Device("NumPy's ufuncs")
        return None  # or why the backend is unavailable

    def speed(self):
        return contract.Speed(call=2e-6, kernel=1e-6, memory_rate=10e9)

    def kernel_generator(self):
        return UfuncGenerator()


class UfuncGenerator(contract.KernelGenerator):
    def why_unsupported(self, operation):
        if operation.op.name not in UFUNCS:
            return "there is no ufunc for it"
        if operation.output.dtype != np.float32:
            return "it is not float32"
        if getattr(operation.op, "fused_activation_function", "NONE") != "NONE":
            return "it has a fused activation"
        return None

    def generate(self, partition):
        functions = [UfuncCall(operation) for operation in partition.graph.operations]
        return contract.FunctionSequence(functions, UfuncTensors(partition))


class UfuncCall(contract.Function):
    def __init__(self, operation):
        self.operation, self.ufunc = operation, UFUNCS[operation.op.name]
        self.name, self.operations = self.ufunc.__name__, (operation.index,)

    def run(self, context):
        inputs = [context.arrays.get(operand, operand.data) for operand in self.operation.inputs]
        with np.errstate(all="ignore"):
            self.ufunc(*inputs, out=context.arrays[self.operation.output])


class UfuncTensors(contract.TensorBuilder):
    """What all runs share: where each computed tensor lies."""

    def __init__(self, partition):
        self.graph, lifetimes = partition.graph, {}
        for step, operation in enumerate(self.graph.operations):
            for operand in lifetimes.keys() & operation.inputs:
                lifetimes[operand] = lifetimes[operand]._replace(last=step)
            lifetimes[operation.output] = Lifetime(operation.output.nbytes, step, step)
        for operand in self.graph.outputs:
            lifetimes[operand] = lifetimes[operand]._replace(last=len(self.graph.operations))
        self.offsets, self.arena_bytes = plan_arena(lifetimes, 64, partition.planner)

    def new_context(self):
        return UfuncContext(self)


class UfuncContext(contract.Context):
    """All that one run writes."""

    def __init__(self, tensors):
        self.graph, arena = tensors.graph, np.empty(tensors.arena_bytes, np.uint8)
        self.arrays = {x: np.ndarray(x.shape, x.dtype, arena, offset) for x, offset in tensors.offsets.items()}

    def copy_in(self, inputs):
        self.arrays.update(zip(self.graph.inputs, inputs))

    def copy_out(self):
        return [self.arrays[operand].copy() for operand in self.graph.outputs]
