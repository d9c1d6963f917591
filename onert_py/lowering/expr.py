"""The scalar expression language.

Values are bool, int32, int64 or float32: a load widens narrower storage, a store narrows it. Equal
expressions are the same object, so sharing is found by identity.

    op                        args             attr             meaning
    const                     -                number
    index                     -                Index            the index as a number
    nonnegative               -                Index            index >= 0
    load                      -                Access
    sum                       -                -                a template's accumulator, in its epilogue
    add sub mul div rem       a, b                              integers wrap; div and rem truncate
    min max                   a, b                              `a` unless `b` is strictly beyond it (so if one is NaN)
    and or xor shl shr        a, b                              shr keeps the sign
    lt le eq ne               a, b
    neg abs not clz           a
    FLOAT_FUNCTIONS           a (and b)                         rint rounds halves to even
    cast bitcast              a                                 floats truncate, and must be in range
    select                    if, then, else                    both sides may be evaluated
    guard                     if, then, else                    only the chosen side may load or check
    check                     ok, value, else  message          as select; sets the status word unless `ok`
    lookup                    a                Table            an 8-bit value through a table
    reduce                    body             Reduction
    requantize quantized_add  see quantized.py                  a target may use `attr.expand(*args)`
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onert_py.lowering.index import Atom, Axis, Computed, Index, IndexLike, ravel

if TYPE_CHECKING:
    from onert_py.lowering.forms import Tensor

BOOL, INT32, INT64, FLOAT32 = (np.dtype(name) for name in ("bool", "int32", "int64", "float32"))
COMPARISONS = frozenset(["lt", "le", "eq", "ne"])
FLOAT_FUNCTIONS = frozenset(["sqrt", "exp", "log", "tanh", "erf", "sin", "cos", "pow", "floor", "trunc", "rint"])
_INTEGER_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
    **{name: getattr(operator, name) for name in COMPARISONS},
}
_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "div": 1, "shl": 0, "shr": 0}


def value_type(storage: np.dtype) -> np.dtype:
    """The type in which elements of this storage type are computed."""
    if storage.kind == "f":
        return FLOAT32
    return storage if storage in (BOOL, INT64) else INT32


class Access(NamedTuple):
    """A place in a tensor. It is per dimension so that a backend may choose the layout."""

    tensor: Tensor
    at: tuple[Index, ...]

    @property
    def offset(self) -> Index:
        """In elements, for a row-major layout."""
        return ravel(self.at, self.tensor.shape)


class Reduction(NamedTuple):
    kind: str  # add, mul, min, max, and, or: the op that joins two values
    axes: tuple[Axis, ...]

    @property
    def size(self) -> int:
        return math.prod(axis.extent for axis in self.axes)


class Expr:
    """A node of an expression. Build one with the operators and this module's functions."""

    __slots__ = ("__weakref__", "args", "attr", "axes", "dtype", "op", "operands")
    __array_ufunc__ = None  # so that `numpy_scalar * expr` reaches __rmul__

    def __init__(self, op: str, dtype: np.dtype, args: tuple[Expr, ...], attr: Any) -> None:
        self.op, self.dtype, self.args, self.attr = op, dtype, args, attr
        own = attr.at if op == "load" else (attr,) if isinstance(attr, Index) else ()
        # What must be known before this node: its arguments, and the expressions inside its indices.
        self.operands: tuple[Expr, ...] = (*args, *(value for index in own for value in index.computed()))
        parts: tuple[Expr | Index, ...] = (*args, *own)
        self.axes: frozenset[Axis] = frozenset().union(*(part.axes for part in parts))
        if op == "reduce":
            self.axes -= set(attr.axes)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(repr(part) for part in (*self.args, self.attr) if part is not None)})"

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while it is being built; use select")

    def __add__(self, other: Value) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Value) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Value) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Value) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Value) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Value) -> Expr:
        return apply("mul", self, other)

    def __truediv__(self, other: Value) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Value) -> Expr:
        return apply("div", other, self)

    def __and__(self, other: Value) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Value) -> Expr:
        return apply("or", self, other)

    def __xor__(self, other: Value) -> Expr:
        return apply("xor", self, other)

    def __lshift__(self, other: Value) -> Expr:
        return apply("shl", self, other)

    def __rshift__(self, other: Value) -> Expr:
        return apply("shr", self, other)

    def __lt__(self, other: Value) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Value) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Value) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Value) -> Expr:
        return apply("le", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def eq(self, other: Value) -> Expr:
        return apply("eq", self, other)

    def ne(self, other: Value) -> Expr:
        return apply("ne", self, other)


Value = Expr | float | np.number | np.bool_
_nodes: weakref.WeakValueDictionary[tuple, Expr] = weakref.WeakValueDictionary()


def node(op: str, dtype: np.dtype, args: tuple[Expr, ...] = (), attr: Any = None) -> Expr:
    """The one node with these parts, with no simplification."""
    # By repr, because 0.0 equals -0.0 and NaN does not equal itself.
    key = (op, dtype.char, args, repr(attr) if op == "const" else attr)
    found = _nodes.get(key)
    if found is None:
        found = _nodes[key] = Expr(op, dtype, args, attr)
    return found


def const(value: Any, dtype: np.dtype) -> Expr:
    dtype = value_type(dtype)
    with np.errstate(over="ignore"):
        return node("const", dtype, attr=np.asarray(value).astype(dtype).item())


def _alike(*values: Value) -> tuple[Expr, ...]:
    """Plain numbers take the type of the expressions beside them, which must agree."""
    types = {value.dtype for value in values if isinstance(value, Expr)}
    if len(types) != 1:
        raise TypeError(f"operands need exactly one type, not {types}")
    [dtype] = types
    return tuple(value if isinstance(value, Expr) else const(value, dtype) for value in values)


def apply(op: str, *values: Value) -> Expr:
    """An arithmetic, logical or comparing node."""
    args = _alike(*values)
    dtype = args[0].dtype
    if dtype == BOOL and op in ("and", "or"):
        for known, other in (args, args[::-1]):
            if known.op == "const":
                return other if known.attr == (op == "and") else known
    if args[-1].op == "const":
        if op in _INTEGER_FOLDS and dtype.kind == "i" and args[0].op == "const":
            return const(_INTEGER_FOLDS[op](args[0].attr, args[1].attr), BOOL if op in COMPARISONS else dtype)
        if _RIGHT_IDENTITIES.get(op) == args[-1].attr:
            return args[0]
    return node(op, BOOL if op in COMPARISONS else dtype, args)


def minimum(a: Value, b: Value) -> Expr:
    return apply("min", a, b)


def maximum(a: Value, b: Value) -> Expr:
    return apply("max", a, b)


def clamp(x: Expr, low: float, high: float) -> Expr:
    """Keeps NaN. An infinite bound costs nothing."""
    x = x if low == -math.inf else maximum(x, low)
    return x if high == math.inf else minimum(x, high)


def cast(x: Expr, storage: np.dtype) -> Expr:
    """`x` as a value of that type; integers wrap as they do in C."""
    dtype = value_type(storage)
    if x.op == "const":
        x = const(x.attr, dtype)
    elif x.dtype != dtype:
        x = x.ne(0) if dtype == BOOL else node("cast", dtype, (x,))
    if storage.kind in "iu" and storage.itemsize < 4:
        spare = 32 - 8 * storage.itemsize
        return x << spare >> spare if storage.kind == "i" else x & int(np.iinfo(storage).max)
    return x


def bitcast(x: Expr, dtype: np.dtype) -> Expr:
    """Between int32 and float32."""
    return x if x.dtype == dtype else node("bitcast", dtype, (x,))


def _choice(op: str, condition: Expr, then: Value, otherwise: Value, attr: str | None = None) -> Expr:
    then, otherwise = _alike(then, otherwise)
    if condition.op == "const" and (condition.attr or op != "check"):
        return then if condition.attr else otherwise
    return node(op, then.dtype, (condition, then, otherwise), attr)


def select(condition: Expr, then: Value, otherwise: Value) -> Expr:
    return _choice("select", condition, then, otherwise)


def guard(condition: Expr, then: Value, otherwise: Value) -> Expr:
    """A select whose sides may hold loads that are only in bounds when that side is chosen."""
    return _choice("guard", condition, then, otherwise)


def check(ok: Expr, value: Expr, harmless: Value, message: str) -> Expr:
    """`value` if `ok`. Otherwise `harmless`, and the run ends in an InputError with this message."""
    return _choice("check", ok, value, harmless, message)


def index_value(index: IndexLike) -> Expr:
    index = Index.of(index)
    return node("index", INT32, attr=index) if index.terms else const(index.constant, INT32)


def nonnegative(index: IndexLike) -> Expr:
    index = Index.of(index)
    if index.low >= 0 or index.high < 0:
        return const(index.low >= 0, BOOL)
    # Dividing through makes 4 * i + 1 >= 8 and 4 * i + 2 >= 8 one node, which the lanes of a vector then share.
    return node("nonnegative", BOOL, attr=index // math.gcd(*index.terms.values()))


def within(index: IndexLike, start: int, stop: int) -> Expr:
    return nonnegative(index - start) & nonnegative(stop - 1 - index)


def as_index(value: Expr, extent: int) -> Index:
    """An expression that is known to lie in [0, extent), as an index."""
    if value.op == "const":
        return Index.of(value.attr)
    # Kept even for an extent of 1, so that a check inside it still runs.
    return Index({Computed(cast(value, INT32), extent): 1})


def checked_index(value: Expr, extent: int, message: str) -> Index:
    """Run-time data as an index: a bad value is reported and never becomes a stray address."""
    return as_index(check((value >= 0) & (value < extent), value, 0, message), extent)


def load(tensor: Tensor, at: Iterable[IndexLike]) -> Expr:
    access = Access(tensor, tuple(Index.of(index) for index in at))
    if len(access.at) != len(tensor.shape):
        raise TypeError(f"{len(access.at)} indices for shape {tensor.shape}")
    if tensor.data is not None and not any(index.terms for index in access.at):
        # A position out of bounds is on the side of a guard that is never chosen.
        return const(tensor.data.take(access.offset.constant, mode="clip"), tensor.dtype)
    return node("load", value_type(tensor.dtype), attr=access)


def identity(kind: str, dtype: np.dtype) -> Expr:
    """The value that a reduction starts from."""
    if kind in ("min", "max"):
        low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return const(high if kind == "min" else low, dtype)
    return const(int(kind in ("mul", "and")), dtype)


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each node once, operands before their users."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        expr, ready = stack.pop()
        if ready:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack += [(operand, False) for operand in reversed(expr.operands)]


class Rewriter:
    """Rebuilds expressions with axes replaced by indices, and each rebuilt node passed through `replace`."""

    def __init__(self, axes: Mapping[Axis, IndexLike], replace: Callable[[Expr], Expr] | None = None) -> None:
        self._axes, self._replace = axes, replace
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if self._replace is None and expr.axes.isdisjoint(self._axes):
            return expr
        if expr not in self._done:
            rebuilt = self._rebuild(expr)
            self._done[expr] = self._replace(rebuilt) if self._replace else rebuilt
        return self._done[expr]

    def index(self, index: Index) -> Index:
        untouched = index.axes.isdisjoint(self._axes) and not index.computed()
        return index if untouched else index.rewrite(self._atom)

    def _atom(self, atom: Atom) -> Index:
        if isinstance(atom, Computed):
            return as_index(self(atom.value), atom.extent)
        assert isinstance(atom, Axis)
        return Index.of(self._axes[atom]) if atom in self._axes else atom.index

    def _rebuild(self, expr: Expr) -> Expr:
        match expr.op:
            case "load":
                return load(expr.attr.tensor, map(self.index, expr.attr.at))
            case "index":
                return index_value(self.index(expr.attr))
            case "nonnegative":
                return nonnegative(self.index(expr.attr))
        args = tuple(map(self, expr.args))
        if args == expr.args:
            return expr
        match expr.op:
            case "select" | "guard" | "check":
                return _choice(expr.op, args[0], args[1], args[2], expr.attr)
            case "lookup":
                return expr.attr.of(args[0])
            case "cast" | "bitcast":
                return node(expr.op, expr.dtype, args)
        return apply(expr.op, *args) if expr.attr is None else node(expr.op, expr.dtype, args, expr.attr)


def substitute(expr: Expr, axes: Mapping[Axis, IndexLike]) -> Expr:
    return Rewriter(axes)(expr)
