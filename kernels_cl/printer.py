"""Prints expressions as straight-line C.

There are no branches: a guard becomes a predicate on the loads beneath it, so that all loads can be in
flight together. Neighbouring elements are moved as vectors of 32-bit words.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from kernels_cl.source import HALF, STATUS, STORAGE_NAMES, Signature
from onert_py.lowering.expr import BOOL, FLOAT_FUNCTIONS, INT64, Access, Expr, walk
from onert_py.lowering.forms import Tensor
from onert_py.lowering.index import Atom, Axis, Computed, Division, Index, Quotient

VALUE_NAMES = {"bool": "bool", "int32": "int", "int64": "i64", "float32": "float"}
_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "shl": "<<", "shr": ">>"},
    **{"and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "eq": "==", "ne": "!="},
}
_WORD_TYPES = {4: "uint", 8: "uint2", 16: "uint4"}
Predicate = str | None  # the C condition under which a load may happen


def literal(value: float, dtype: np.dtype) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype.kind == "i":
        suffix = "L" * (dtype == INT64)
        return f"({value + 1}{suffix} - 1)" if value == np.iinfo(dtype).min else f"({value}{suffix})"
    if math.isfinite(value):
        return f"({np.format_float_scientific(np.float32(value), trim='0')}f)"
    return f"as_float({np.float32(value).view(np.uint32):#x}u)"


def operation(op: str, dtype: np.dtype, args: Sequence[str]) -> str:
    """The text of a node without side effects; `dtype` is the result's."""
    name, (a, b, c) = VALUE_NAMES[dtype.name], (*args, "", "")[:3]
    unsigned = "u64" if dtype == INT64 else "uint"
    match op:
        case "add" | "sub" | "mul" | "shl" if dtype.kind == "i":  # signed overflow is undefined in C
            return f"({name})(({unsigned}){a} {_INFIX[op]} ({unsigned}){b})"
        case "rem" if dtype.kind == "f":
            return f"fmod({a}, {b})"
        case "min" | "max" if dtype.kind == "i":
            return f"{op}(({name}){a}, ({name}){b})"
        case "min":
            return f"{b} < {a} ? {b} : {a}"
        case "max":
            return f"{a} < {b} ? {b} : {a}"
        case "neg":
            return f"-{a}" if dtype.kind == "f" else f"({name})(0 - ({unsigned}){a})"
        case "abs":
            return f"fabs({a})" if dtype.kind == "f" else f"{a} < 0 ? ({name})(0 - ({unsigned}){a}) : {a}"
        case "not":
            return f"!{a}" if dtype == BOOL else f"~{a}"
        case "clz":
            return f"clz(({name}){a})"
        case "cast":
            return f"({name}){a}"
        case "bitcast":
            return f"as_float((uint){a})" if dtype.kind == "f" else f"(int)as_uint({a})"
        case "select":
            return f"{a} ? {b} : {c}"
        case "mad":
            return f"MAD({a}, {b}, {c})"
    return f"{op}({', '.join(args)})" if op in FLOAT_FUNCTIONS else f"{a} {_INFIX[op]} {b}"


def unguarded_loads(roots: Iterable[Expr], wanted: Callable[[Expr], bool]) -> list[Expr]:
    """The loads that always happen and are `wanted`, which may therefore be done early."""
    found, stack = {}, list(roots)[::-1]
    while stack:
        expr = stack.pop()
        if expr not in found:
            found[expr] = expr.op == "load" and wanted(expr)
            stack += expr.operands[:1] if expr.op == "guard" else expr.operands[::-1]
    return [expr for expr, keep in found.items() if keep]


def vector(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"make_uint{len(words)}({', '.join(words)})"


class Printer:
    """Collects the statements of one block. Compound nodes must have been expanded."""

    def __init__(self, signature: Signature, axes: dict[Axis, str]) -> None:
        self.signature, self.lines = signature, list[str]()
        self._atoms: dict[Atom, str] = dict(axes.items())
        self._values: dict[tuple[Expr, Predicate], str] = {}
        self._declared: dict[str, str] = {}  # text -> the variable that holds it
        self._touches_memory: dict[Expr, bool] = {}
        self._wanted: dict[tuple[Tensor, Index], set[int]] = defaultdict(set)
        self._counter: Iterator[int] = itertools.count()

    def nested(self, axes: dict[Axis, str]) -> Printer:
        """A printer for a block inside this one, which sees what is declared so far."""
        inner = copy.copy(self)
        inner.lines, inner._atoms = [], {**self._atoms, **dict(axes.items())}
        inner._values, inner._declared = dict(self._values), dict(self._declared)
        return inner

    def expect(self, roots: Iterable[Expr]) -> None:
        """Announces what will be printed, so that a load can bring along the neighbours that are needed too."""
        for expr in walk(*roots):
            self._touches_memory[expr] = expr.op in ("load", "check") or any(
                self._touches_memory[operand] for operand in expr.operands
            )
            if expr.op == "load":
                offset = expr.attr.offset
                self._wanted[expr.attr.tensor, Index(offset.terms)].add(offset.constant)

    def bind(self, expr: Expr, text: str) -> None:
        self._values[expr, None] = text

    def declare(self, c_type: str, text: str) -> str:
        key = f"{c_type} {text}"
        if key not in self._declared:
            self._declared[key] = f"v{next(self._counter)}"
            self.lines.append(f"const {c_type} {self._declared[key]} = {text};")
        return self._declared[key]

    def index(self, index: Index, predicate: Predicate = None) -> str:
        terms = [(self._atom(atom, predicate), factor) for atom, factor in index.ordered_terms()]
        parts = [name if factor == 1 else f"{name} * {factor}" for name, factor in terms]
        return " + ".join(parts + [str(index.constant)] * bool(index.constant or not parts))

    def _atom(self, atom: Atom, predicate: Predicate) -> str:
        c_type = self.signature.index_type
        if isinstance(atom, Computed):
            value = self.value(atom.value, predicate)
            return value if c_type == "int" else f"({c_type}){value}"
        if isinstance(atom, Division):
            inner = f"({self.signature.unsigned_index_type})({self.index(atom.inner, predicate)})"
            return self.declare(c_type, f"{inner} {'/' if isinstance(atom, Quotient) else '%'} {atom.divisor}")
        return self._atoms[atom]

    def value(self, expr: Expr, predicate: Predicate = None) -> str:
        """A variable or literal that holds the value. It is meaningless where `predicate` is false."""
        if expr.op == "const":
            return literal(expr.attr, expr.dtype)
        if (expr, None) in self._values or not self._touches_memory.get(expr, True):
            predicate = None
        if (expr, predicate) not in self._values:
            self._values[expr, predicate] = self.declare(VALUE_NAMES[expr.dtype.name], self._text(expr, predicate))
        return self._values[expr, predicate]

    def _text(self, expr: Expr, predicate: Predicate) -> str:
        match expr.op:
            case "index":
                return self.index(expr.attr, predicate)
            case "nonnegative":
                return f"{self.index(expr.attr, predicate)} >= 0"
            case "load":
                return self._load(expr.attr, predicate)
            case "guard":
                condition, then, otherwise = self._branches(expr.args[0], predicate)
                return f"{condition} ? {self.value(expr.args[1], then)} : {self.value(expr.args[2], otherwise)}"
        args = [self.value(arg, predicate) for arg in expr.args]
        if expr.op == "check":
            code = self.signature.setting.faults.index(expr.attr) + 1
            failed = f"{predicate} && !{args[0]}" if predicate else f"!{args[0]}"
            self.lines.append(f"if ({failed}) *{self.signature.pointer(STATUS)} = {code};")
            return operation("select", expr.dtype, args)
        if expr.op in ("div", "rem") and expr.dtype.kind == "i" and predicate:
            args[1] = f"({predicate} ? {args[1]} : 1)"  # a load that was skipped gives 0, and CPUs trap on that
        return operation(expr.op, expr.dtype, args)

    def _branches(self, condition: Expr, predicate: Predicate) -> tuple[str, str, str]:
        """The condition, and the predicates of its two sides."""
        name = self.value(condition, predicate)
        prefix = f"{predicate} && " if predicate else ""
        return name, prefix + name, f"{prefix}!{name}"

    def _loaded_word(self, access: Access, predicate: Predicate) -> tuple[str, int] | None:
        """(the word that holds the element, its first bit there), if the element is best loaded with others."""
        offset, itemsize = access.offset, self.signature.setting.storage(access.tensor).itemsize
        base = Index(offset.terms)
        wanted = self._wanted[access.tensor, base]
        for nbytes in (16, 8, 4) if itemsize <= 4 else ():
            count = nbytes // itemsize
            first = offset.constant - offset.constant % count
            # Buffers are padded to 16 bytes, so an aligned vector that holds a valid element is valid.
            if base.is_multiple_of(count) and 2 * len(wanted.intersection(range(first, first + count))) > count:
                c_type = _WORD_TYPES[nbytes]
                text = f"*(const GLOBAL {c_type}*)({self._address(access.tensor, base + first, predicate)})"
                zero = vector(["0u"] * (nbytes // 4))
                name = self.declare(c_type, f"{predicate} ? {text} : {zero}" if predicate else text)
                word, byte = divmod((offset.constant - first) * itemsize, 4)
                return name + (f".{'xyzw'[word]}" if nbytes > 4 else ""), 8 * byte
        return None

    def _address(self, tensor: Tensor, offset: Index, predicate: Predicate = None) -> str:
        return f"{self.signature.pointer(tensor)} + ({self.index(offset, predicate)})"

    def _load(self, access: Access, predicate: Predicate) -> str:
        storage = self.signature.setting.storage(access.tensor)
        if found := self._loaded_word(access, predicate):
            word, bit = found
            raw = (
                f"as_float({word})"
                if storage.name == "float32"
                else f"({STORAGE_NAMES[storage.name]})({word} >> {bit})"
            )
        else:
            raw = f"{self.signature.pointer(access.tensor)}[{self.index(access.offset, predicate)}]"
            raw = f"({predicate} ? {raw} : 0)" if predicate else raw
        return f"half_to_float({raw})" if storage == HALF else raw

    def _is_run(self, lanes: Sequence[Expr], storage: np.dtype) -> bool:
        """Whether the lanes load neighbouring, aligned elements that are stored as `storage`."""
        if any(lane.op != "load" for lane in lanes) or self.signature.setting.storage(lanes[0].attr.tensor) != storage:
            return False
        return _are_neighbours([lane.attr for lane in lanes])

    def words(self, lanes: Sequence[Expr], storage: np.dtype) -> list[str]:
        """The lanes' values as they would lie in memory. Loaded words pass through without being unpacked."""
        count = 4 // storage.itemsize
        return [self._word(lanes[k : k + count], storage, None) for k in range(0, len(lanes), count)]

    def _word(self, lanes: Sequence[Expr], storage: np.dtype, predicate: Predicate) -> str:
        if all(lane.op == "const" for lane in lanes):
            return f"{np.array([lane.attr for lane in lanes], storage).view('<u4')[0]:#x}u"
        if _share_guard(lanes):
            condition, *predicates = self._branches(lanes[0].args[0], predicate)
            then, otherwise = (self._word([e.args[k] for e in lanes], storage, predicates[k - 1]) for k in (1, 2))
            return self.declare("uint", f"{condition} ? {then} : {otherwise}")
        if self._is_run(lanes, storage) and (found := self._loaded_word(lanes[0].attr, predicate)):
            return found[0]
        values = [self.value(lane, predicate) for lane in lanes]
        if storage.kind == "f":
            return f"floats_to_halves({values[0]}, {values[1]})" if storage == HALF else f"as_uint({values[0]})"
        bits = 8 * storage.itemsize
        fields = [f"((uint){value} & {(1 << bits) - 1:#x}u) << {k * bits}" for k, value in enumerate(values)]
        return self.declare("uint", " | ".join(fields))

    def copy_chunk(self, lanes: Sequence[Expr], storage: np.dtype, destination: str) -> None:
        """Puts 16 bytes into local memory, in the background where they lie together in global memory."""
        inner = [lane.args[1] for lane in lanes] if _share_guard(lanes) else lanes
        if not self._is_run(inner, storage) or inner[0].operands:
            self.lines.append(f"*{destination} = {vector(self.words(lanes, storage))};")
            return
        start = f"start_copy({destination}, {self._address(inner[0].attr.tensor, inner[0].attr.offset)});"
        if inner is lanes:
            self.lines.append(start)
            return
        condition, otherwise = self.value(lanes[0].args[0]), self.nested({})
        otherwise.copy_chunk([lane.args[2] for lane in lanes], storage, destination)
        self.lines.append(f"if ({condition}) {start} else {{ {' '.join(otherwise.lines)} }}")

    def store(self, places: Sequence[Access], lanes: Sequence[Expr], conditions: Sequence[Expr] = ()) -> None:
        """Stores each lane whose condition holds. All loads come first, as a store could be taken to alias them."""
        storage = self.signature.setting.storage(places[0].tensor)
        tests = [self.value(condition) for condition in conditions] or ["true"] * len(lanes)
        statements, first = [], 0
        while first < len(lanes):
            count = 16 // storage.itemsize if storage != INT64 else 1
            while count > 1 and not (
                count * storage.itemsize >= 4
                and tests[first : first + count] == [tests[first]] * count
                and _are_neighbours(places[first : first + count])
            ):
                count //= 2
            address = self._address(places[first].tensor, places[first].offset)
            if count > 1:
                words = self.words(lanes[first : first + count], storage)
                statement = f"*(GLOBAL {_WORD_TYPES[4 * len(words)]}*)({address}) = {vector(words)};"
            else:
                value = self.value(lanes[first])
                value = f"floats_to_halves({value}, 0.0f)" if storage == HALF else value
                statement = f"*({address}) = ({STORAGE_NAMES[storage.name]}){value};"
            statements.append(statement if tests[first] == "true" else f"if ({tests[first]}) {statement}")
            first += count
        self.lines += statements


def _share_guard(lanes: Sequence[Expr]) -> bool:
    return all(lane.op == "guard" and lane.args[0] is lanes[0].args[0] for lane in lanes)


def _are_neighbours(places: Sequence[Access]) -> bool:
    start = places[0].offset
    return start.is_multiple_of(len(places)) and all(
        place.tensor is places[0].tensor and place.offset == Index(start.terms, start.constant + k)
        for k, place in enumerate(places)
    )
