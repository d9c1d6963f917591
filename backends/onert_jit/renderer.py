"""Expressions as vector code, for one binding of a kernel's axes."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from onert_jit.builder import Register, Value, kind_of, literal, literals, suffix_of
from onert_jit.functions import FUNCTIONS, LARGEST_ANGLE
from onert_jit.lanes import covering_spans, lane_places, vector_axis, widest
from onert_jit.quantized import plus
from onert_jit.step import Writer
from onert_py.lowering.expr import BOOL, FLOAT32, Access, Expr, identity, walk
from onert_py.lowering.index import Atom, Axis, Computed, Division, Index, Quotient
from onert_py.lowering.quantized import COMPOUND_OPS

_FLOAT_INSTRUCTIONS = {
    **{op: f"f{op}" for op in ("add", "sub", "mul", "div", "rem")},
    **{"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"},
}
_INTEGER_INSTRUCTIONS = {
    **{op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{"shr": "ashr", "lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq", "ne": "icmp ne"},
}
_BOOL_INSTRUCTIONS = {**_INTEGER_INSTRUCTIONS, "lt": "icmp ult", "le": "icmp ule", "min": "and", "max": "or"}
_FLOAT_INTRINSICS = {
    **{op: op for op in ("sqrt", "floor", "trunc", "rint", "pow")},
    **{"abs": "fabs", "fma": "fmuladd"},
}
_FALSE = literal(0, "i1")


def _value_kind(expr: Expr) -> str:
    return "i1" if expr.dtype == BOOL else kind_of(expr.dtype)


class Renderer:
    """Values that depend on `lane` are vectors of exactly its extent, so no access goes past a tensor's end."""

    def __init__(self, writer: Writer, bound: Mapping[Axis, Index], lane: Axis | None = None) -> None:
        self.writer, self.bound, self.lane = writer, dict(bound), lane or Axis(1)
        self.known: dict[Expr, Value] = {}
        self._mask: Value | None = None  # the lanes that may load and check
        self._rows: dict[Expr, tuple[Value, Axis]] = {}  # see `keep`
        self._filled: set[Expr] = set()

    def inside(self, bound: Mapping[Axis, Index], lane: Axis | None = None, mask: Value | None = None) -> Renderer:
        """A renderer for an inner scope, which starts with what this one knows."""
        inner = copy.copy(self)
        inner.bound, inner.lane, inner.known = {**self.bound, **bound}, lane or self.lane, dict(self.known)
        if mask:
            inner._mask = self._masked(mask)
        return inner

    def keep(self, term: Expr, axis: Axis) -> None:
        """A reduction of `term` over `axis` will leave its values on the stack, where later uses find them."""
        self._rows[term] = self.writer.stack(axis.extent * term.dtype.itemsize), axis

    def value(self, expr: Expr) -> Value:
        if expr in self._filled and expr not in self.known:
            self.known[expr] = self.writer.load(self._in_row(expr), kind_of(expr.dtype), self.lane.extent)
        elif expr not in self.known:
            self.known[expr] = self._render(expr)
        return self.known[expr]

    def _in_row(self, term: Expr) -> Value:
        row, axis = self._rows[term]
        return self.writer.pinned(self.writer.offset(row, self._at_lane(self.bound[axis], 0) * term.dtype.itemsize))

    def start_of_run(self, access: Access) -> Index | None:
        """The first lane's element, if the others follow it."""
        offset = self._resolved(access.offset)
        return self._at_lane(offset, 0) if offset.step(self.lane) == 1 else None

    def store(self, access: Access, value: Value) -> None:
        writer, tensor, lanes = self.writer, access.tensor, self.lane.extent
        if value.kind != "float":
            value = writer.resize(value, kind_of(tensor.dtype), signed=value.kind != "i1")
        offset = self._resolved(access.offset)
        if offset.step(self.lane) == 1:
            writer.store(writer.address(tensor, self._at_lane(offset, 0)), writer.splat(value, lanes))
        elif (places := lane_places(offset, self.lane)) is not None:
            first, order = self._at_lane(offset, 0), np.argsort(places)
            for run in np.split(order, np.flatnonzero(np.diff(places[order]) != 1) + 1):
                part = writer.shuffle(writer.splat(value, lanes), run.tolist())
                writer.store(writer.address(tensor, first + int(places[run[0]])), part)
        else:
            for lane in range(lanes):
                writer.store(writer.address(tensor, self._at_lane(offset, lane)), writer.lane(value, lane))

    def _render(self, expr: Expr) -> Value:
        writer, kind = self.writer, _value_kind(expr)
        match expr.op:
            case "const":
                return literal(expr.attr, kind)
            case "index":
                return self._number(self._resolved(expr.attr), "i32")
            case "nonnegative":
                return self._nonnegative(self._resolved(expr.attr))
            case "load":
                return self._load(expr.attr, kind)
            case "guard":
                return self._guard(*expr.args)
            case "reduce":
                return self._reduce(expr)
            case "sin" | "cos":
                return self._wave(expr)
            case op if op in FUNCTIONS:
                return self.value(FUNCTIONS[op](*expr.args))
            case "lookup" if value := self._permuted(expr):
                return value
            case op if op in COMPOUND_OPS:
                return self.value(expr.attr.expand(*expr.args))
        args = [self.value(arg) for arg in expr.args]
        match expr.op:
            case "check":
                with writer.when(self._any(self._masked(writer.binary("xor", args[0], 1)))):
                    writer.report(expr.attr)
                return writer.select(*args)
            case "select":
                return writer.select(*args)
            case "cast" | "whole":
                return self._cast(args[0], kind)
            case "rounded":  # to an int32, in the current rounding mode
                names = (suffix_of(each, args[0].lanes) for each in (kind, "float"))
                return writer.call(f"llvm.lrint.{'.'.join(names)}", kind, args[0].lanes, args[0])
            case "nibble_dot":
                return writer.nibble_dot(*args)
            case "bitcast":
                return writer.convert("bitcast", args[0], kind)
        return self._arithmetic(expr.op, *args)

    def _arithmetic(self, op: str, *args: Value) -> Value:
        writer, a = self.writer, args[0]
        if a.kind == "float":
            match op:
                case "min" | "max":
                    return writer.select(
                        writer.binary("fcmp olt" if op == "min" else "fcmp ogt", args[1], a), args[1], a
                    )
                case "neg":
                    return writer.pure(f"fneg {a}", a.kind, a.lanes, a)
                case _ if op in _FLOAT_INTRINSICS:
                    return writer.intrinsic(_FLOAT_INTRINSICS[op], *args)
            return writer.binary(_FLOAT_INSTRUCTIONS[op], *args)
        instructions = _BOOL_INSTRUCTIONS if a.kind == "i1" else _INTEGER_INSTRUCTIONS
        match op:
            case _ if op in instructions:
                return writer.binary(instructions[op], *args)
            case "min" | "max":
                return writer.intrinsic(f"s{op}", *args)
            case "neg":
                return writer.binary("sub", literal(0, a.kind), a)
            case "not":
                return writer.binary("xor", a, -1)
            case "abs" | "clz":
                return writer.intrinsic("abs" if op == "abs" else "ctlz", a, flags=[_FALSE])
        # The processor traps on a divisor of 0, and on -1 under the most negative number.
        negates = writer.binary("icmp eq", args[1], -1)
        traps = writer.binary("or", negates, writer.binary("icmp eq", args[1], 0))
        result = writer.binary({"div": "sdiv", "rem": "srem"}[op], a, writer.select(traps, literal(1, a.kind), args[1]))
        return writer.select(negates, self._arithmetic("neg", result), result)

    def _cast(self, value: Value, kind: str) -> Value:
        writer = self.writer
        if value.kind == "float":
            # Out of range the result is poison, which could slip through a later range check.
            whole = writer.convert("fptosi", value, kind)
            return writer.pure(f"freeze {whole}", kind, whole.lanes, whole)
        if kind == "float":
            return writer.convert("uitofp" if value.kind == "i1" else "sitofp", value, kind)
        return writer.resize(value, kind, signed=value.kind != "i1")

    def _wave(self, expr: Expr) -> Value:
        writer, angle = self.writer, self.value(expr.args[0])
        result = [self.value(FUNCTIONS[expr.op](*expr.args))]
        with writer.when(self._any(self.value(abs(expr.args[0]) > LARGEST_ANGLE)), result):
            result[0] = writer.intrinsic(expr.op, angle)
        return result[0]

    def _permuted(self, lookup: Expr) -> Value | None:
        """A table's values by permutations of registers, where that beats a load for each lane."""
        writer, load = self.writer, lookup.attr.expand(*lookup.args)
        if writer.target.lanes < 16 or writer.target.is_emulated or load.op != "load":
            return None
        table = load.attr.tensor
        position, size = self.value(plus(lookup.args[0], -lookup.attr.first)), table.dtype.itemsize
        if position.lanes < 8 or not (table.dtype == FLOAT32 or (table.dtype.kind in "iu" and size <= 4)):
            return None
        first = writer.binary("mul", position, 8 * size)  # bit
        word = position if size == 4 else writer.binary("lshr", first, 5)
        word = writer.looked_up(writer.address(table, Index.of(0)), 256 * size, word)
        if size == 4:
            return writer.convert("bitcast", word, kind_of(table.dtype))
        highest = writer.binary("shl", word, writer.binary("and", writer.binary("xor", first, -1), 32 - 8 * size))
        return writer.binary("ashr" if table.dtype.kind == "i" else "lshr", highest, 32 - 8 * size)

    def _any(self, flags: Value) -> Value:
        if flags.lanes == 1:
            return flags
        return self.writer.call(f"llvm.vector.reduce.or.{suffix_of('i1', flags.lanes)}", "i1", 1, flags)

    def _masked(self, flags: Value) -> Value:
        return self.writer.binary("and", self._mask, flags) if self._mask else flags

    def _guard(self, condition: Expr, then: Expr, otherwise: Expr) -> Value:
        writer, chosen = self.writer, self.value(condition)
        if chosen.text in ("0", "1"):
            return self.value(then if chosen.text == "1" else otherwise)
        others = writer.binary("xor", chosen, 1)
        if chosen.lanes > 1:
            sides = [self.inside({}, mask=mask).value(side) for mask, side in ((chosen, then), (others, otherwise))]
            return writer.select(chosen, *sides)
        varies = any(self.lane in self.bound[axis].axes for axis in then.axes | otherwise.axes)
        lanes = (
            self.lane.extent if varies or self._mask or any(node.op == "sum" for node in walk(then, otherwise)) else 1
        )
        is_plain = otherwise.op == "const"
        result = [literal(otherwise.attr if is_plain else 0, _value_kind(then), lanes)]
        for flag, side in [(chosen, then)] if is_plain else [(chosen, then), (others, otherwise)]:
            with writer.when(flag, result):
                result[0] = writer.splat(self.inside({}).value(side), lanes)
        return result[0]

    def _resolved(self, index: Index) -> Index:
        """The index in terms of registers and the lane."""

        def leaf(atom: Atom) -> Index:
            if not isinstance(atom, Computed):
                return self.bound[atom]  # type: ignore[index]
            value = self.value(atom.value)
            return Register(value, atom.extent, [self.lane] if value.lanes > 1 else []).index

        return index.rewrite(leaf)

    def _at_lane(self, index: Index, lane: int) -> Index:
        def leaf(atom: Atom) -> Index:
            if isinstance(atom, Register) and atom.axes:
                return Register(self.writer.lane(atom.value, lane), atom.extent).index
            return Index.of(lane) if atom is self.lane else atom.index

        return index.rewrite(leaf) if index.axes else index

    def _number(self, index: Index, kind: str) -> Value:
        writer = self.writer
        uniform = Index({atom: factor for atom, factor in index.terms.items() if not atom.axes}, index.constant)
        total = writer.resize(writer.index(uniform), kind)
        for atom, factor in index.ordered_terms():
            if not atom.axes:
                continue
            if isinstance(atom, Division):
                op = "udiv" if isinstance(atom, Quotient) else "urem"
                term = writer.binary(op, self._number(atom.inner, kind), atom.divisor)
            else:
                term = (
                    writer.resize(atom.value, kind)
                    if isinstance(atom, Register)
                    else literals(range(atom.extent), kind)
                )
            total = writer.binary("add", total, writer.binary("mul", term, factor))
        return total

    def _nonnegative(self, index: Index) -> Value:
        if index.low >= 0 or index.high < 0:
            return literal(index.low >= 0, "i1")
        if index.axes:  # often the edge falls between two vectors, and all lanes agree
            unit = min((abs(factor) for atom, factor in index.terms.items() if not atom.axes), default=1)
            index = index if (index // unit).axes else index // unit
        kind = "i32" if index.axes and max(-index.low, index.high) < 1 << 31 else "i64"
        return self.writer.binary("icmp sge", self._number(index, kind), 0)

    def _load(self, access: Access, kind: str) -> Value:
        writer, dtype = self.writer, access.tensor.dtype
        value = self._load_stored(access, kind_of(dtype))
        if kind == "i1":
            return writer.binary("icmp ne", value, 0)
        return (
            writer.convert("fpext", value, kind) if kind == "float" else writer.resize(value, kind, dtype.kind == "i")
        )

    def _load_stored(self, access: Access, kind: str) -> Value:
        writer, tensor, lanes, mask = self.writer, access.tensor, self.lane.extent, self._mask
        offset = self._resolved(access.offset)
        step = offset.step(self.lane)
        if mask and step == 1 and tensor.dtype.itemsize >= 4:
            return writer.masked_load(writer.address(tensor, self._at_lane(offset, 0)), kind, mask)
        if mask:  # lanes that must not load take the tensor's first element
            wide = "i32" if tensor.size < 1 << 31 else "i64"
            safe = writer.select(mask, self._number(offset, wide), literal(0, wide))
            offset, step = Register(safe, tensor.size, [self.lane]).index, None
        if step in (0, 1):
            return writer.load(writer.address(tensor, self._at_lane(offset, 0)), kind, lanes if step else 1)
        if (places := lane_places(offset, self.lane)) is not None and (spans := covering_spans(places)):
            first, width = self._at_lane(offset, 0), max(map(len, spans))
            pieces = [writer.load(writer.address(tensor, first + span.start), kind, len(span)) for span in spans]
            joined = writer.joined([writer.shuffle(x, [k % x.lanes for k in range(width)]) for x in pieces])
            found = {place: k * width + place - span.start for k, span in enumerate(spans) for place in span}
            return writer.shuffle(joined, [found[place] for place in places.tolist()])
        scalars = [writer.load(writer.address(tensor, self._at_lane(offset, lane)), kind) for lane in range(lanes)]
        return writer.gathered(scalars, lanes)

    def _reduce(self, expr: Expr) -> Value:
        """Lanes are separate results if the kernel's lane is among the axes, and otherwise share the work of one."""
        [body], (kind, axes) = expr.args, expr.attr
        for nested in walk(body):
            if nested.op == "reduce":
                self.value(nested)
        start = self.value(identity(kind, expr.dtype))
        if self.lane.extent > 1:
            totals = [self.writer.splat(start, self.lane.extent)]
            with ExitStack() as loops:
                value = self.inside(self._loops(axes, totals, loops)).value(body)
                totals[0] = self._arithmetic(kind, totals[0], value)
            return totals[0]

        axis = vector_axis(axes, body)
        width = widest(self.writer.target, axis.extent, body)
        sizes = [size for size in (width * (axis.extent >= width), axis.extent % width) if size]
        totals = [self.writer.splat(start, size) for size in sizes]
        with ExitStack() as loops:
            bound = self._loops(tuple(other for other in axes if other is not axis), totals, loops)
            for block, size in self.writer.blocks(axis.extent, width, False, totals):
                lane, which = Axis(size), sizes.index(size)
                inner = self.inside({**bound, axis: block * width + lane.index}, lane)
                totals[which] = self._arithmetic(kind, totals[which], inner.value(body))
                if body in self._rows and body not in self._filled:
                    self.writer.store(inner._in_row(body), self.writer.splat(inner.value(body), size))
        self._filled.update({body} & self._rows.keys())
        result, *rest = itertools.chain.from_iterable(self._folded(kind, total) for total in totals)
        for part in rest:
            result = self._arithmetic(kind, result, part)
        return result

    def _loops(self, axes: tuple[Axis, ...], totals: list[Value], loops: ExitStack) -> dict[Axis, Index]:
        return {axis: loops.enter_context(self.writer.loop(0, axis.extent, axis.extent, totals)) for axis in axes}

    def _folded(self, kind: str, vector: Value) -> Iterator[Value]:
        """Scalars that together hold what all the lanes do."""
        while vector.lanes > 1:
            half = 1 << vector.lanes.bit_length() - 2
            if vector.lanes > 2 * half:
                yield from self._folded(kind, self.writer.shuffle(vector, range(2 * half, vector.lanes)))
            vector = self._arithmetic(kind, *(self.writer.shuffle(vector, range(k, k + half)) for k in (0, half)))
        yield vector
