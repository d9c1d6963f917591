"""Runs lowered programs with NumPy, so that lowerings and fusion are tested apart from any code generator."""

import math

import numpy as np

from onert_py.errors import InputError, UnsupportedError
from onert_py.lowering.forms import Contract, Template
from onert_py.lowering.fusion import FusionPolicy
from onert_py.lowering.index import Axis, Computed, Quotient
from onert_py.lowering.program import lower
from onert_py.lowering.quantized import COMPOUND_OPS
from onert_py.passes.specialize import specialize


def divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def leading_zeros(a):
    bits = 8 * a.itemsize
    return bits - np.vectorize(lambda value: (int(value) % 2**bits).bit_length())(a)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("add", "abs", "sqrt", "exp", "log", "tanh", "sin", "cos", "pow")},
    **{name: getattr(np, name) for name in ("floor", "trunc", "rint")},
    **{"sub": np.subtract, "mul": np.multiply, "div": divide, "rem": np.fmod, "neg": np.negative},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"shl": np.left_shift, "shr": np.right_shift, "clz": leading_zeros, "select": np.where},
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "erf": np.vectorize(math.erf)},
    "min": lambda a, b: np.where(b < a, b, a),
    "max": lambda a, b: np.where(b > a, b, a),
}
REDUCERS = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.logical_and,
    "or": np.logical_or,
}


class Scope:
    """Values over a grid of axes. Each new axis is a new leading dimension, so outer values broadcast."""

    def __init__(self, memory, grid=None, live=True, outer=None):
        self.memory, self.grid, self.live, self.outer, self.known = memory, grid or {}, live, outer, {}

    def over(self, axes):
        grid = {axis: values for axis, values in self.grid.items() if axis not in axes}
        rank = max((values.ndim for values in self.grid.values()), default=0)
        for depth, axis in enumerate(reversed(axes), rank):
            grid[axis] = np.arange(axis.extent).reshape(-1, *[1] * depth)
        return Scope(self.memory, grid, self.live, self)

    def atom(self, atom):
        if isinstance(atom, Axis):
            return self.grid[atom]
        if isinstance(atom, Computed):
            value = self(atom.value).astype(np.int64)
        else:
            inner = self.index(atom.inner)
            self.demand(inner >= 0, "a negative index is divided")
            value = inner // atom.divisor if isinstance(atom, Quotient) else inner % atom.divisor
        self.demand((value >= 0) & (value < atom.extent), f"{atom} leaves its range")
        return value

    def index(self, index):
        return np.asarray(index.constant + sum(factor * self.atom(atom) for atom, factor in index.terms.items()))

    def demand(self, condition, message):
        assert np.all(condition | ~np.asarray(self.live)), message

    def __call__(self, expr):
        if expr not in self.known:
            self.known[expr] = np.asarray(self.compute(expr)).astype(expr.dtype)
        return self.known[expr]

    def compute(self, expr):
        match expr.op:
            case "const":
                return expr.attr
            case "sum":
                return self.outer(expr)
            case "index":
                return self.index(expr.attr)
            case "nonnegative":
                return self.index(expr.attr) >= 0
            case "load":
                tensor, offset = expr.attr.tensor, self.index(expr.attr.offset)
                self.demand((offset >= 0) & (offset < tensor.size), f"a load outside {tensor}")
                return (self.memory[tensor] if tensor.data is None else tensor.data).take(offset, mode="clip")
            case "guard":
                chosen = self(expr.args[0])
                sides = (Scope(self.memory, self.grid, self.live & mask, self) for mask in (chosen, ~chosen))
                return np.where(chosen, *(side(arg) for side, arg in zip(sides, expr.args[1:])))
            case "reduce":
                inner, count = self.over(expr.attr.axes), len(expr.attr.axes)
                values = np.broadcast_arrays(inner(expr.args[0]), *(inner.grid[axis] for axis in expr.attr.axes))[0]
                start = {"initial": np.inf * (-1) ** (expr.attr.kind == "max")} if expr.attr.kind[0] == "m" else {}
                start = start if expr.dtype.kind == "f" and expr.attr.kind != "mul" else {}
                return REDUCERS[expr.attr.kind].reduce(values, tuple(range(count)), **start)
            case op if op in COMPOUND_OPS:
                return self(expr.attr.expand(*expr.args))
        args = [self(arg) for arg in expr.args]
        match expr.op:
            case "check":
                if not np.all(args[0] | ~np.asarray(self.live)):
                    raise InputError(expr.attr)
                return np.where(*args)
            case "bitcast":
                return args[0].view(expr.dtype)
            case "cast":
                if args[0].dtype.kind == "f" and expr.dtype.kind == "i":
                    bound = 2.0 ** (8 * expr.dtype.itemsize - 1)
                    self.demand((args[0] >= -bound) & (args[0] < bound), "a float is cast out of range")
                return args[0]
            case "shl" | "shr":
                self.demand((args[1] >= 0) & (args[1] < 8 * expr.dtype.itemsize), "a shift is out of range")
            case "div" | "rem" if expr.dtype.kind == "i":
                assert np.all(args[1] != 0), "an integer division by zero"
        return FUNCTIONS[expr.op](*args)


def template_sums(kernel, memory):
    source, weights = (np.broadcast_to(Scope(memory).over(v.axes)(v.value), v.shape) for v in kernel.views)
    source, weights = source.astype(float) - kernel.source_zero, weights.astype(float) - kernel.weights_zero
    (batch, height, width, _), window = kernel.shape, kernel.window
    sums = np.zeros(kernel.shape) + kernel.bias
    for tap in np.ndindex(window.size):
        rows, columns = (
            np.arange(extent) * window.stride[k] + tap[k] * window.dilation[k] - window.before[k]
            for k, extent in enumerate((height, width))
        )
        inside = np.outer((rows >= 0) & (rows < source.shape[1]), (columns >= 0) & (columns < source.shape[2]))
        met = np.where(inside[..., None], source.take(rows, 1, mode="clip").take(columns, 2, mode="clip"), 0)
        if isinstance(kernel, Contract):
            sums += met @ weights[np.arange(batch) % len(weights), None, :, *tap].mT
        else:
            sums += met * weights[tap]
    return (sums if kernel.sum.dtype.kind == "f" else sums.astype(np.int64)).astype(kernel.sum.dtype)


def run_program(program, inputs):
    pairs = program.complex_edges
    memory = {x: array[..., None].view(np.float32) if x in pairs else array for x, array in zip(program.inputs, inputs)}
    for kernel in program.kernels:
        scope, tensor = Scope(memory).over(kernel.axes), kernel.out.tensor
        with np.errstate(all="ignore"):
            if isinstance(kernel, Template):
                scope.known[kernel.sum] = template_sums(kernel, memory)
            values = np.broadcast_to(scope(kernel.value), kernel.shape)
        stored = values.astype(tensor.dtype)
        assert np.array_equal(stored, values, equal_nan=True), f"a value does not fit {tensor}"
        if tensor not in memory:  # what no kernel writes stays conspicuous
            memory[tensor] = np.full(tensor.shape, np.nan if tensor.dtype.kind == "f" else 77, tensor.dtype)
        memory[tensor].put(np.broadcast_to(scope.index(kernel.out.offset), kernel.shape), stored)
    return [memory[y].view(np.complex64)[..., 0] if y in pairs else memory[y] for y in program.outputs]


def lowered(model, policy=None):
    """The program for all that constant folding leaves of a model, and the graph that it is made from."""
    specialized = specialize(model.graphs[0], [x.shape for x in model.graphs[0].inputs])
    if specialized.blocked:
        raise UnsupportedError("a shape depends on data")
    graph = specialized.graph
    computed = type(graph)(graph.inputs, [y for y in graph.outputs if y.data is None], graph.operations)
    return lower(computed, policy or FusionPolicy()), graph


def run_lowered(model, inputs, policy=None):
    program, graph = lowered(model, policy)
    results = iter(run_program(program, inputs))
    return [next(results) if y.data is None else y.data for y in graph.outputs]
