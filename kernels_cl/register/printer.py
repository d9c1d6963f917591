"""Prints expressions over one axis, the lane, as OpenCL vectors. What does not depend on the lane stays scalar.

A vector of bools is a mask of ints. A guard with such a condition cannot skip a load, so the load is kept
inside its tensor instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from kernels_cl.printer import VALUE_NAMES, Predicate, Printer, literal, operation
from kernels_cl.source import HALF, STATUS, Signature
from kernels_cl.tile import power_of_two_above
from onert_py.lowering.expr import BOOL, FLOAT32, INT32, INT64, Access, Expr, identity, node, value_type, walk
from onert_py.lowering.index import Atom, Axis, Computed, Division, Index, Quotient

ELEMENT_NAMES = {
    **{"float32": "float", "float16": "half", "bool": "uchar", "uint8": "uchar", "int8": "char"},
    **{"int16": "short", "int32": "int", "int64": "long"},
}


def lane_type(dtype: np.dtype) -> str:
    return "int" if dtype == BOOL else ELEMENT_NAMES[dtype.name]


def loop(name: str, count: object, lines: Sequence[str], c_type: str = "int", start: object = 0) -> list[str]:
    head = f"NO_UNROLL for ({c_type} {name} = {start}; {name} < {count}; {name}++) {{"
    return [head, *("    " + line for line in lines), "}"]


def first_lane(index: Index, lane: Axis) -> Index:
    return Index({**index.terms, lane: 0}, index.constant)


class VectorPrinter(Printer):
    """Lanes past the axis's extent repeat the last one, and are not stored."""

    def __init__(self, signature: Signature, axes: dict[Axis, str], lane: Axis, width: int = 2) -> None:
        super().__init__(signature, axes)
        self._masks: dict[Predicate, str] = {}  # the lanes for which a predicate really holds, if not all
        self.use_lane(lane, width)

    def use_lane(self, lane: Axis, width: int = 2) -> None:
        self.lane, self.width = lane, max(power_of_two_above(lane.extent), width)
        self._lanes = [min(k, lane.extent - 1) for k in range(self.width)]

    def nested(self, axes: dict[Axis, str]) -> VectorPrinter:
        return cast(VectorPrinter, super().nested(axes))

    def fresh_name(self) -> str:
        return f"v{next(self._counter)}"

    def c_type(self, expr: Expr) -> str:
        return f"{lane_type(expr.dtype)}{self.width}" if self.lane in expr.axes else VALUE_NAMES[expr.dtype.name]

    def bind_sum(self, dtype: np.dtype, text: str) -> Expr:
        """A stand-in for a template's accumulator, which is in the vector `text`."""
        total = node("sum", dtype, attr=Index({self.lane: 1, Axis(1): 1}))
        self.bind(total, text)
        return total

    def vector(self, expr: Expr, predicate: Predicate = None) -> str:
        """The value as a vector, even if it is the same in all lanes."""
        text = self.value(expr, predicate)
        if self.lane in expr.axes:
            return text
        return f"(({lane_type(expr.dtype)}{self.width})({'-(int)' * (expr.dtype == BOOL)}{text}))"

    def value(self, expr: Expr, predicate: Predicate = None) -> str:
        if self.lane not in expr.axes and expr.op != "reduce":
            return super().value(expr, predicate)
        if (expr, None) in self._values or not self._touches_memory.get(expr, True):
            predicate = None
        if (expr, predicate) not in self._values:
            text = self._reduction(expr) if expr.op == "reduce" else self._vector_text(expr, predicate)
            self._values[expr, predicate] = self.declare(self.c_type(expr), text)
        return self._values[expr, predicate]

    def joined(self, kind: str, term: Expr, total: str) -> list[str]:
        """The block's statements, and one that takes `term` into the variable `total`."""
        args = [total, self.value(term)]
        text = self._operation(kind, term.dtype, args) if self.lane in term.axes else operation(kind, term.dtype, args)
        return [*self.lines, f"{total} = {text};"]

    def new_total(self, kind: str, term: Expr) -> str:
        total, start = self.fresh_name(), identity(kind, term.dtype)
        text = self.vector(start) if self.lane in term.axes else literal(start.attr, start.dtype)
        self.lines.append(f"{self.c_type(term)} {total} = {text};")
        return total

    def _reduction(self, expr: Expr) -> str:
        (kind, axes), [term] = expr.attr, expr.args
        for inner in walk(term):  # such as the maximum whose position is sought: once, not once per term
            if inner.op == "reduce" and inner.axes <= expr.axes:
                self.value(inner)
        total, names = self.new_total(kind, term), {axis: self.fresh_name() for axis in axes}
        lines = self.nested(names).joined(kind, term, total)
        for axis in reversed(axes):
            lines = loop(names[axis], axis.extent, lines, self.signature.index_type)
        self.lines += lines
        return total

    def _convert(self, element: str, text: str) -> str:
        return f"CONVERT({element}, {self.width}, {text})"

    def _from_lanes(self, element: str, lanes: Sequence[str]) -> str:
        return f"({element}{self.width})({', '.join(lanes)})"

    @property
    def _index_element(self) -> str:
        return "int" if self.signature.index_type == "int" else "long"

    def _atom(self, atom: Atom, predicate: Predicate) -> str:
        if self.lane not in atom.axes:
            return super()._atom(atom, predicate)
        element = self._index_element
        if isinstance(atom, Computed):
            text = self._convert(element, self.value(atom.value, predicate))
        elif isinstance(atom, Division):
            inner = f"as_u{element}{self.width}({self.index(atom.inner, predicate)})"
            text = f"as_{element}{self.width}({inner} {'/' if isinstance(atom, Quotient) else '%'} {atom.divisor}u)"
        else:
            text = self._from_lanes(element, list(map(str, self._lanes)))
        return self.declare(f"{element}{self.width}", text)

    def _branches(self, condition: Expr, predicate: Predicate) -> tuple[str, str, str]:
        if self.lane not in condition.axes and predicate not in self._masks:
            return super()._branches(condition, predicate)
        chosen, sides = self.vector(condition, predicate), []
        for mask in (chosen, f"~{chosen}"):
            mask = self.declare(f"int{self.width}", f"{mask} & {self._mask(predicate)}")
            sides.append(self.declare("bool", " || ".join(f"{mask}.s{k:x}" for k in range(self.lane.extent))))
            self._masks[sides[-1]] = mask
        return self.value(condition, predicate), *sides  # type: ignore[return-value]

    def _mask(self, predicate: Predicate) -> str:
        return self._masks.get(predicate) or f"(int{self.width})(-(int)({predicate or 'true'}))"

    def _select(self, mask: str, then: str, otherwise: str, dtype: np.dtype) -> str:
        return f"{self._convert('long', mask) if dtype == INT64 else mask} ? {then} : {otherwise}"

    def _text(self, expr: Expr, predicate: Predicate) -> str:
        if expr.op == "doubling_high":
            return f"(int)(((long){' * '.join(self.value(arg, predicate) for arg in expr.args)} + (1 << 30)) >> 31)"
        return super()._text(expr, predicate)

    def _vector_text(self, expr: Expr, predicate: Predicate) -> str:
        match expr.op:
            case "index":
                return self._convert("int", self.index(expr.attr, predicate))
            case "nonnegative":
                return self._convert("int", f"{self.index(expr.attr, predicate)} >= 0")
            case "load":
                return self._vector_load(expr.attr, predicate)
            case "guard" | "select":
                condition = expr.args[0]
                sides = self._branches(condition, predicate)[1:] if expr.op == "guard" else (predicate, predicate)
                then, otherwise = map(self.vector, expr.args[1:], sides)
                dtype = expr.dtype if self.lane in condition.axes else INT32
                return self._select(self.value(condition, predicate), then, otherwise, dtype)
        args = [self.vector(arg, predicate) for arg in expr.args]
        if expr.op == "check":
            code = self.signature.setting.faults.index(expr.attr) + 1
            failed = f"any(~{args[0]} & {self._mask(predicate)})"
            self.lines.append(f"if ({failed}) *{self.signature.pointer(STATUS)} = {code};")
            return self._select(args[0], args[1], args[2], expr.dtype)
        if expr.op in ("div", "rem") and expr.dtype.kind == "i" and predicate:  # CPUs trap on an unchosen lane's 0
            args[1] = f"({self._select(f'({self._mask(predicate)})', args[1], '1', expr.dtype)})"
        if expr.op == "cast":
            return self._convert(lane_type(expr.dtype), "-" * (expr.args[0].dtype == BOOL) + args[0])
        text = self._operation(expr.op, expr.dtype, args)
        return self._convert("int", text) if expr.dtype == BOOL and expr.args[0].dtype == INT64 else text

    def _operation(self, op: str, dtype: np.dtype, args: Sequence[str]) -> str:
        name, (a, b) = f"{lane_type(dtype)}{self.width}", (*args, "")[:2]
        match op:
            case "add" | "sub" | "mul" if dtype.kind == "i":  # signed overflow is undefined
                return f"as_{name}({operation(op, FLOAT32, [f'as_u{name}({a})', f'as_u{name}({b})'])})"
            case "neg" if dtype.kind == "i":
                return f"as_{name}(-as_u{name}({a}))"
            case "abs" if dtype.kind == "i":
                return f"as_{name}(abs({a}))"
            case "bitcast":
                return f"as_{name}({a})"
            case "not":
                return f"~{a}"
            case "clz":
                return f"clz({a})"
            case "doubling_high":
                return f"DOUBLING_HIGH({self.width}, {a}, {b})"
            case "rem":
                return operation(op, dtype, args)
        return operation(op, FLOAT32, args)  # the forms for floats have no casts, so they suit any vector

    def _lane_offsets(self, offset: Index, predicate: Predicate) -> list[str]:
        step = offset.step(self.lane)
        if step is not None:
            first = self.declare(self.signature.index_type, self.index(first_lane(offset, self.lane), predicate))
            return [f"{first} + {k * step}" for k in self._lanes]
        name = self.declare(f"{self._index_element}{self.width}", self.index(offset, predicate))
        return [f"{name}.s{k:x}" for k in self._lanes]

    def _vector_load(self, access: Access, predicate: Predicate) -> str:
        tensor, offset = access.tensor, access.offset
        storage, pointer = self.signature.setting.storage(tensor), self.signature.pointer(tensor)
        element, unsigned = lane_type(value_type(storage)), self.signature.unsigned_index_type
        spare = tensor.size - self.width
        whole = offset.step(self.lane) == 1 and self.lane.extent == self.width and spare >= 0
        if whole:
            first = self.declare(self.signature.index_type, self.index(first_lane(offset, self.lane), predicate))
            at = f"({predicate} ? {first} : 0)" if predicate and predicate not in self._masks else first
            text = (
                f"VLOAD_HALF({self.width}, {pointer} + {at})"
                if storage == HALF
                else self._convert(
                    element, f"VLOAD(GLOBAL, {ELEMENT_NAMES[storage.name]}, {self.width}, {pointer} + {at})"
                )
            )
        if not whole or predicate in self._masks:
            offsets = self._lane_offsets(offset, predicate)
            if predicate:
                offsets = [f"({unsigned})({at}) < {tensor.size} ? {at} : 0" for at in offsets]
            widen = "half_to_float" if storage == HALF else f"({element})"
            gathered = self._from_lanes(element, [f"{widen}({pointer}[{at}])" for at in offsets])
            text = f"(({unsigned}){first} <= {spare} ? {text} : {gathered})" if whole else gathered
        return f"{text} != 0" if storage == BOOL else text

    def store_vector(self, place: Access, value: Expr, first: int = 0) -> None:
        """Stores the lanes from `first` on."""
        self.expect([value])
        storage, pointer = self.signature.setting.storage(place.tensor), self.signature.pointer(place.tensor)
        element, text = ELEMENT_NAMES[storage.name], self.vector(value)
        if storage != HALF:
            text = self.declare(f"{element}{self.width}", self._convert(element, "-" * (storage == BOOL) + text))
        offsets = self._lane_offsets(place.offset, None)
        while first < self.lane.extent:
            left = self.lane.extent - first
            count = 1 << (left.bit_length() - 1) if place.offset.step(self.lane) == 1 else 1
            part = f"{text}.s{''.join(f'{first + k:x}' for k in range(count))}"
            to = f"{pointer} + ({offsets[first]})"
            if storage == HALF:
                self.lines.append(f"VSTORE_HALF({count if count > 1 else ''}, {to}, {part});")
            else:
                self.lines.append(
                    f"VSTORE(GLOBAL, {element}, {count}, {to}, {part});" if count > 1 else f"*({to}) = {part};"
                )
            first += count
