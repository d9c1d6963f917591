"""Writes the body of an LLVM function as text.

No IR optimizer runs afterwards, which keeps compiling quick. Its two most useful jobs are done here instead: an
instruction is written once, and in the outermost loop in which its operands are known.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from onert_py.lowering.index import Atom, Axis, Division, Index, IndexLike, Quotient, Remainder


class Value(NamedTuple):
    text: str
    kind: str  # LLVM's name for the type of a lane
    lanes: int = 1  # 1 is a scalar
    depth: int = 0  # of the scope that defines it

    @property
    def type(self) -> str:
        return type_of(self.kind, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


class Register(Atom):
    """A value of the generated code as a term of an index. A vector one depends on the lane axis."""

    __slots__ = ("value",)

    def __init__(self, value: Value, extent: int, axes: Iterable[Axis] = ()) -> None:
        super().__init__(extent, value)
        self.value, self.axes = value, frozenset(axes)


def type_of(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def suffix_of(kind: str, lanes: int) -> str:
    """The type as it is spelled in the name of an intrinsic."""
    return ("" if lanes == 1 else f"v{lanes}") + ("f32" if kind == "float" else kind)


def kind_of(dtype: np.dtype) -> str:
    """As stored: a bool takes a byte."""
    return {2: "half", 4: "float"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def literal(number: float, kind: str, lanes: int = 1) -> Value:
    text = "0x" + struct.pack(">d", np.float32(number)).hex() if kind == "float" else str(int(number))
    return Value(text if lanes == 1 else f"splat ({kind} {text})", kind, lanes)


def literals(numbers: Sequence[int], kind: str) -> Value:
    return Value(f"<{', '.join(f'{kind} {number}' for number in numbers)}>", kind, len(numbers))


@dataclass
class _Scope:
    label: str  # of the block being written
    floor: int  # the depth of the nearest conditional scope, out of which nothing may move
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


class Builder:
    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._scopes = [_Scope("entry", 0)]
        self._serials = itertools.count()

    def body(self) -> str:
        return "\n".join(["entry:", *self._scopes[0].lines, "ret void"])

    def pure(self, instruction: str, kind: str, lanes: int, *operands: Value) -> Value:
        """An instruction without effects. Loads count, since no kernel reads what it writes."""
        depth = max([self._scopes[-1].floor, *(operand.depth for operand in operands)])
        for scope in self._scopes:
            if found := scope.known.get(instruction):
                return found
        scope = self._scopes[depth]
        value = scope.known[instruction] = Value(f"%v{next(self._serials)}", kind, lanes, depth)
        scope.lines.append(f"{value.text} = {instruction}")
        return value

    def statement(self, instruction: str) -> None:
        self._scopes[-1].lines.append(instruction)

    def alike(self, *values: Value) -> list[Value]:
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def binary(self, op: str, a: Value, b: Value | float) -> Value:
        a, b = self.alike(a, b if isinstance(b, Value) else literal(b, a.kind))
        return self.pure(f"{op} {a}, {b.text}", "i1" if "cmp" in op else a.kind, a.lanes, a, b)

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        lanes = max(condition.lanes, then.lanes, otherwise.lanes)
        then, otherwise = self.splat(then, lanes), self.splat(otherwise, lanes)
        return self.pure(f"select {condition}, {then}, {otherwise}", then.kind, then.lanes, condition, then, otherwise)

    def convert(self, op: str, value: Value, kind: str, lanes: int | None = None) -> Value:
        lanes = lanes or value.lanes
        if (kind, lanes) == (value.kind, value.lanes):
            return value
        return self.pure(f"{op} {value} to {type_of(kind, lanes)}", kind, lanes, value)

    def resize(self, value: Value, kind: str, signed: bool = True) -> Value:
        """An integer in another width."""
        narrows = int(kind[1:]) < int(value.kind[1:])
        return self.convert("trunc" if narrows else "sext" if signed else "zext", value, kind)

    def call(self, name: str, kind: str, lanes: int, *arguments: Value) -> Value:
        result = type_of(kind, lanes)
        self.declarations.add(f"declare {result} @{name}({', '.join(argument.type for argument in arguments)})")
        return self.pure(f"call {result} @{name}({', '.join(map(str, arguments))})", kind, lanes, *arguments)

    def call_for_effect(self, name: str, *arguments: Value) -> None:
        self.declarations.add(f"declare void @{name}({', '.join(argument.type for argument in arguments)})")
        self.statement(f"call void @{name}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, *arguments: Value, flags: Sequence[Value] = ()) -> Value:
        """One of LLVM's lane-wise intrinsics."""
        first, *rest = self.alike(*arguments)
        return self.call(f"llvm.{name}.{suffix_of(first.kind, first.lanes)}", *first[1:3], first, *rest, *flags)

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        if total.kind == "float":
            return self.intrinsic("fmuladd", a, b, total)
        return self.binary("add", total, self.binary("mul", a, b))

    def add(self, a: Value, b: Value) -> Value:
        return self.binary("fadd" if a.kind == "float" else "add", a, b)

    def total(self, vector: Value) -> Value:
        """The sum of a power of two of lanes."""
        while half := vector.lanes // 2:
            vector = self.add(*(self.shuffle(vector, range(k, k + half)) for k in (0, half)))
        return vector

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.text.startswith("%"):
            return Value(f"splat ({value})", value.kind, lanes)
        return self.shuffle(self.gathered([value], lanes), [0] * lanes)

    def gathered(self, scalars: Sequence[Value], lanes: int) -> Value:
        """A vector whose first lanes are these."""
        vector = Value("poison", scalars[0].kind, lanes)
        for lane, scalar in enumerate(scalars):
            vector = self.pure(f"insertelement {vector}, {scalar}, i32 {lane}", scalar.kind, lanes, vector, scalar)
        return vector

    def shuffle(self, first: Value, order: Iterable[int], second: Value | None = None) -> Value:
        order = list(order)
        if order == list(range(first.lanes)):
            return first
        if first.lanes == 1:
            return self.shuffle(self.gathered([first, second or first], 2), [min(lane, 1) for lane in order])
        if len(order) == 1:
            return self.pure(f"extractelement {first}, i32 {order[0]}", first.kind, 1, first)
        second = second or Value("poison", first.kind, first.lanes)
        instruction = f"shufflevector {first}, {second}, {literals(order, 'i32')}"
        return self.pure(instruction, first.kind, len(order), first, second)

    def lane(self, value: Value, lane: int) -> Value:
        return value if value.lanes == 1 else self.shuffle(value, [lane])

    def joined(self, parts: Sequence[Value]) -> Value:
        """Vectors of one width, end to end."""
        if len(parts) == 1:
            return parts[0]
        half = 1 << (len(parts) - 1).bit_length() - 1
        first, second = self.joined(parts[:half]), self.joined(parts[half:])
        lanes = first.lanes + second.lanes
        second = self.shuffle(second, [lane % second.lanes for lane in range(first.lanes)])
        return self.shuffle(first, range(lanes), second)

    def index(self, index: IndexLike) -> Value:
        """The value of an index that is the same in all lanes."""
        index, total = Index.of(index), None
        for term, factor in self._terms(index):
            term = term if factor == 1 else self.binary("mul", term, factor)
            total = self.binary("add", total, term) if total else term
        if total is None:
            return literal(index.constant, "i64")
        return self.binary("add", total, index.constant) if index.constant else total

    def _terms(self, index: Index) -> list[tuple[Value, int]]:
        """Outermost first, so that partial sums move out of loops."""
        terms = dict(index.terms)
        for atom, factor in index.terms.items():  # beside its quotient, a remainder needs no instructions of its own
            if isinstance(atom, Remainder) and (quotient := Quotient(atom.inner, atom.divisor, 1)) in terms:
                inner = Register(self.index(atom.inner), atom.inner.high + 1)
                terms[inner], terms[quotient] = (
                    terms.get(inner, 0) + terms.pop(atom),
                    terms[quotient] - factor * atom.divisor,
                )
        return sorted(
            ((self._atom(atom), n) for atom, n in Index(terms).ordered_terms()), key=lambda term: term[0].depth
        )

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Register):
            return self.resize(atom.value, "i64")
        assert isinstance(atom, Division)
        # In 32 bits, a division by a constant is one plain multiplication.
        inner = self.resize(self.index(atom.inner), "i32" if atom.inner.high < 1 << 31 else "i64")
        result = self.binary("udiv" if isinstance(atom, Quotient) else "urem", inner, atom.divisor)
        return self.resize(result, "i64", signed=False)

    def offset(self, pointer: Value, nbytes: IndexLike | Value) -> Value:
        if isinstance(nbytes, Index):
            for term, factor in self._terms(nbytes):
                pointer = self.offset(pointer, term if factor == 1 else self.binary("mul", term, factor))
            nbytes = nbytes.constant
        if not isinstance(nbytes, Value):
            return self.offset(pointer, literal(nbytes, "i64")) if nbytes else pointer
        return self.pure(f"getelementptr i8, {pointer}, {nbytes}", "ptr", 1, pointer, nbytes)

    def load(self, pointer: Value, kind: str, lanes: int = 1) -> Value:
        return self.pure(f"load {type_of(kind, lanes)}, {pointer}, align 1", kind, lanes, pointer)

    def store(self, pointer: Value, value: Value) -> None:
        self.statement(f"store {value}, {pointer}, align 1")

    def stack(self, nbytes: int) -> Value:
        """Memory that lasts until the function returns. Loads from it must be pinned."""
        pointer = Value(f"%v{next(self._serials)}", "ptr")
        self._scopes[0].lines.insert(0, f"{pointer.text} = alloca [{nbytes} x i8], align 64")
        return pointer

    def prefetch(self, pointer: Value) -> None:
        """Into the second cache. Any address will do."""
        self.call_for_effect("llvm.prefetch.p0", pointer, *(literal(option, "i32") for option in (0, 2, 1)))

    def pinned(self, value: Value) -> Value:
        """The same value, marked so that what is computed from it stays in the current scope."""
        return value._replace(depth=len(self._scopes) - 1)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Code for the start of the function, whatever scopes are open."""
        scopes, self._scopes = self._scopes, self._scopes[:1]
        yield
        self._scopes = scopes

    @contextmanager
    def loop(
        self, start: int | Value, stop: int | Value, extent: int, carried: list[Value] | None = None, step: int = 1
    ) -> Iterator[Index]:
        """A loop that runs at least once, and whose counter stays below `extent`.

        The body reads and replaces the items of `carried`, which hold the results afterwards.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield Index.of(start)
            return
        outer, name, carried = self._scopes[-1], f"loop{next(self._serials)}", carried or []
        first, end = (bound if isinstance(bound, Value) else literal(bound, "i64") for bound in (start, stop))
        inner, initial = _Scope(name, outer.floor), [first, *carried]
        self._scopes.append(inner)
        counter, *carried[:] = phis = [self.pinned(v._replace(text=f"%{name}.{k}")) for k, v in enumerate(initial)]
        yield Register(counter, extent).index
        following = self.binary("add nsw", counter, step)
        again = self.binary("icmp slt", following, end)
        self._scopes.pop()
        outer.lines += [f"br label %{name}", f"{name}:"]
        for phi, before, after in zip(phis, initial, [following, *carried]):
            outer.lines.append(
                f"{phi.text} = phi {phi.type} [{before.text}, %{outer.label}], [{after.text}, %{inner.label}]"
            )
        outer.label = f"{name}.end"
        outer.lines += [*inner.lines, f"br {again}, label %{name}, label %{outer.label}", f"{outer.label}:"]
        carried[:] = map(self.pinned, carried)

    @contextmanager
    def when(self, condition: Value, carried: list[Value] | None = None) -> Iterator[None]:
        """Code that runs only if `condition` holds. It may replace the items of `carried`."""
        outer, name, carried = self._scopes[-1], f"if{next(self._serials)}", carried or []
        inner, initial = _Scope(name, len(self._scopes)), list(carried)
        self._scopes.append(inner)
        yield
        self._scopes.pop()
        end = f"{name}.end"
        outer.lines += [f"br {condition}, label %{name}, label %{end}", f"{name}:", *inner.lines]
        outer.lines += [f"br label %{end}", f"{end}:"]
        for k, (before, after) in enumerate(zip(initial, carried)):
            carried[k] = self.pinned(after._replace(text=f"%{name}.{k}"))
            outer.lines.append(
                f"%{name}.{k} = phi {after.type} [{before.text}, %{outer.label}], [{after.text}, %{inner.label}]"
            )
        outer.label = end
