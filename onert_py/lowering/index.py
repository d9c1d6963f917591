"""Index arithmetic: sums of bounded terms, kept simplified so that chains of views cancel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onert_py.lowering.expr import Expr

_serials = itertools.count()
_NO_AXES: frozenset[Axis] = frozenset()


class Atom:
    """A term that is not itself a sum. Its value lies in [0, extent)."""

    __slots__ = ("axes", "extent", "key", "serial")
    axes: frozenset[Axis]

    def __init__(self, extent: int, key: object) -> None:
        self.extent, self.key, self.serial = extent, key, next(_serials)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self.key == other.key)

    @property
    def index(self) -> Index:
        return Index({self: 1} if self.extent > 1 else {})


class Axis(Atom):
    """A loop variable."""

    __slots__ = ()

    def __init__(self, extent: int) -> None:
        super().__init__(extent, None)
        self.axes = frozenset([self])

    # Each axis is its own, and the built-in methods are the quickest.
    __hash__, __eq__ = object.__hash__, object.__eq__

    def __repr__(self) -> str:
        return f"a{self.serial}<{self.extent}>"


class Division(Atom):
    """`inner` is never negative, so a target may divide unsigned."""

    __slots__ = ("divisor", "inner")

    def __init__(self, inner: Index, divisor: int, extent: int) -> None:
        super().__init__(extent, (inner, divisor))
        self.inner, self.divisor, self.axes = inner, divisor, inner.axes


class Quotient(Division):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"({self.inner})//{self.divisor}"


class Remainder(Division):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"({self.inner})%{self.divisor}"


class Computed(Atom):
    """An int32 expression used as an index. Whoever makes one has made sure of its range."""

    __slots__ = ("value",)

    def __init__(self, value: Expr, extent: int) -> None:
        super().__init__(extent, (value, extent))
        self.value, self.axes = value, value.axes

    def __repr__(self) -> str:
        return repr(self.value)


class Index:
    """constant + sum(coefficient * atom), with floor division. Immutable; compares by value."""

    __slots__ = ("_hash", "axes", "constant", "high", "low", "terms")

    def __init__(self, terms: Mapping[Atom, int], constant: int = 0) -> None:
        self.terms = dict(terms) if all(terms.values()) else {atom: n for atom, n in terms.items() if n}
        self.constant = low = high = int(constant)
        axes = _NO_AXES
        for atom, factor in self.terms.items():
            if factor > 0:
                high += factor * (atom.extent - 1)
            else:
                low += factor * (atom.extent - 1)
            axes = axes | atom.axes if axes else atom.axes
        self.low, self.high, self.axes = low, high, axes
        self._hash: int | None = None

    @staticmethod
    def of(value: IndexLike) -> Index:
        return value if isinstance(value, Index) else Index({}, value)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __repr__(self) -> str:
        return " + ".join([*(f"{factor}*{atom}" for atom, factor in self.terms.items()), str(self.constant)])

    def __add__(self, other: IndexLike) -> Index:
        if not isinstance(other, Index):
            return self._shifted(int(other))
        return _combine([(self, 1), (other, 1)]) if other.terms else self._shifted(other.constant)

    __radd__ = __add__

    def __sub__(self, other: IndexLike) -> Index:
        return _combine([(self, 1), (other, -1)]) if isinstance(other, Index) else self._shifted(-int(other))

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, scale: int) -> Index:
        if scale == 1:
            return self
        return Index({atom: factor * int(scale) for atom, factor in self.terms.items()}, self.constant * int(scale))

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole
        if found := rest._common_unit(divisor):
            unit, units, _ = found
            return whole + units // (divisor // unit)
        match rest.atom:
            case Quotient(inner=inner, divisor=first):
                return whole + inner // (first * divisor)
            case Remainder(inner=inner, divisor=modulus) if modulus % divisor == 0:
                return whole + inner // divisor % (modulus // divisor)
        return whole + Quotient(rest, divisor, rest.high // divisor + 1).index

    def __mod__(self, divisor: int) -> Index:
        if divisor == 1:
            return Index({})
        _, rest = self._split(divisor)
        if rest.high < divisor:
            return rest
        if found := rest._common_unit(divisor):
            unit, units, below = found
            return units % (divisor // unit) * unit + below
        match rest.atom:
            case Remainder(inner=inner, divisor=modulus) if modulus % divisor == 0:
                return inner % divisor
        return Remainder(rest, divisor, divisor).index

    @property
    def atom(self) -> Atom | None:
        """The atom that this index is, if it is nothing more."""
        if self.constant == 0 and list(self.terms.values()) == [1]:
            return next(iter(self.terms))
        return None

    def step(self, axis: Axis) -> int | None:
        """How far the index moves per step of `axis`; None if that is not a constant."""
        if any(axis in atom.axes for atom in self.terms if atom is not axis):
            return None
        return self.terms.get(axis, 0)

    def is_multiple_of(self, unit: int) -> bool:
        return self.constant % unit == 0 and all(factor % unit == 0 for factor in self.terms.values())

    def ordered_terms(self) -> list[tuple[Atom, int]]:
        """Largest stride first, so that equal kernels print alike."""
        return sorted(self.terms.items(), key=lambda term: (-abs(term[1]), term[0].serial))

    def computed(self) -> list[Expr]:
        """The expressions that this index depends on."""
        found: list[Expr] = []
        for atom in self.terms:
            if isinstance(atom, Computed):
                found.append(atom.value)
            elif isinstance(atom, Division):
                found += atom.inner.computed()
        return found

    def rewrite(self, leaf: Callable[[Atom], Index]) -> Index:
        """This index with each Axis and Computed replaced by `leaf` of it."""

        def rewritten(atom: Atom) -> Index:
            if not isinstance(atom, Division):
                return leaf(atom)
            inner = atom.inner.rewrite(leaf)
            return inner // atom.divisor if isinstance(atom, Quotient) else inner % atom.divisor

        return _combine([(rewritten(atom), factor) for atom, factor in self.terms.items()], self.constant)

    def _shifted(self, amount: int) -> Index:
        if not amount:
            return self
        moved = object.__new__(Index)
        moved.terms, moved.axes, moved._hash = self.terms, self.axes, None
        moved.constant, moved.low, moved.high = self.constant + amount, self.low + amount, self.high + amount
        return moved

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """(whole, rest) with self = whole * divisor + rest and 0 <= rest.low < divisor."""
        rest = Index({atom: factor for atom, factor in self.terms.items() if factor % divisor}, self.constant)
        carry = rest.low // divisor
        whole = Index({atom: factor // divisor for atom, factor in self.terms.items() if not factor % divisor}, carry)
        return whole, Index(rest.terms, rest.constant - carry * divisor)

    def _common_unit(self, divisor: int) -> tuple[int, Index, Index] | None:
        """(unit, units, below) with self = units * unit + below and below < unit, for a factor of `divisor`."""
        for unit in sorted({math.gcd(factor, divisor) for factor in self.terms.values()} - {1}, reverse=True):
            units, below = self._split(unit)
            if below.high < unit:
                return unit, units, below
        return None


IndexLike = Index | int


def _combine(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    """A weighted sum, in which m * (x // m) + x % m becomes x again."""
    terms: dict[Atom, int] = {}
    for index, scale in parts:
        constant += index.constant * scale
        for atom, factor in index.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * scale
    for atom, factor in terms.items():
        if factor and isinstance(atom, Remainder):
            quotient = atom.inner // atom.divisor
            scale = factor * atom.divisor
            if quotient.terms and all(terms.get(part) == own * scale for part, own in quotient.terms.items()):
                others = Index({**terms, atom: 0}, constant)
                return _combine([(others, 1), (quotient, -scale), (atom.inner, factor)])
    return Index(terms, constant)


def new_axes(shape: Iterable[int]) -> tuple[Axis, ...]:
    return tuple(Axis(extent) for extent in shape)


def indices(axes: Iterable[Axis]) -> tuple[Index, ...]:
    return tuple(axis.index for axis in axes)


def ravel(index: Sequence[IndexLike], shape: Sequence[int]) -> Index:
    """The row-major position of `index`."""
    return _combine((Index.of(part), math.prod(shape[k + 1 :])) for k, part in enumerate(index))


def unravel(position: IndexLike, shape: Sequence[int]) -> tuple[Index, ...]:
    """The index at a row-major position. The position must lie inside the shape wherever the result is used."""
    rest, parts = Index.of(position), []
    for k in reversed(range(len(shape))):
        outermost = math.prod(shape[:k]) == 1 and shape[k] > 1
        parts.append(rest if outermost else rest % shape[k])
        rest = rest // shape[k]
    return tuple(reversed(parts))
