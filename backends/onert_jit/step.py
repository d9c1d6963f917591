"""One generated function, the calling convention that all of them share, and what the scheduler needs to know.

A function takes the context's base pointers and a call record of 64-bit words. It names no address and no tensor,
so kernels that differ only in their tensors have the same text and are compiled once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from onert_jit.builder import Value
from onert_jit.executable import BASE_BITS, FIRST_BLOCK, FIRST_ROW, STOP_BLOCK, STOP_ROW, TENSORS
from onert_jit.instructions import Instructions
from onert_jit.target import Target
from onert_py.lowering.forms import Tensor
from onert_py.lowering.index import Index


@dataclass(eq=False, kw_only=True)
class Step:
    """Work on a grid of rows by blocks, any rectangle of which can be called by itself."""

    name: str
    code: str
    declarations: set[str]
    tensors: list[Tensor]  # its arguments
    origins: list[int]  # the byte of each that it must be given
    result: Tensor
    rows: int
    cycles: float  # estimated, for all of it
    blocks: int = 1
    grain: int = 1  # a call takes at least this many rows, and a multiple wastes nothing
    rows_per_call: int | None = None  # more would overflow the cache
    prefers_blocks: bool = False  # threads had better share the source than the weights
    lines: int = 0  # if it fills its result in order: the number of equal parts that the rows divide into
    source: Tensor | None = None  # a tensor that it reads line by line
    source_lines: int = 1
    rereads_source: bool = False  # at other places too
    weight_bytes: int = 0
    scratch: Tensor | None = None  # of which each thread gets its own
    reach: Callable[[int, int], tuple[int, int]] | None = None  # the source's lines for a range of rows
    rounds_down: bool = False
    multiply_adds: int = 0
    is_integer: bool = False  # of those
    operations: tuple[int, ...] = ()


class Writer(Instructions):
    """Builds a step."""

    def __init__(self, target: Target, faults: list[str]) -> None:
        super().__init__(target)
        self.faults = faults
        self._pointers: dict[Tensor, tuple[Value, int]] = {}

    def word(self, position: int) -> Value:
        with self.at_entry():
            return self.load(self.offset(Value("%call", "ptr"), 8 * position), "i64")

    def address(self, tensor: Tensor, element: Index) -> Value:
        """A pointer starts where it is first used, so kernels on different slices of a tensor have the same text."""
        nbytes = element * tensor.dtype.itemsize
        if tensor not in self._pointers:
            word = self.word(TENSORS + len(self._pointers))
            with self.at_entry():
                which = self.binary("shl", self.binary("and", word, (1 << BASE_BITS) - 1), 3)
                base = self.load(self.offset(Value("%bases", "ptr"), which), "ptr")
                self._pointers[tensor] = self.offset(base, self.binary("ashr", word, BASE_BITS)), nbytes.constant
        pointer, origin = self._pointers[tensor]
        return self.offset(pointer, nbytes - origin)

    def report(self, fault: str) -> None:
        """Sets the status word, which is the first of the arena."""
        self.statement(f"store i32 {self.faults.index(fault) + 1}, {self.load(Value('%bases', 'ptr'), 'ptr')}")

    @contextmanager
    def rows(self, count: int) -> Iterator[Index]:
        """A loop over the call's rows."""
        start, stop = (self.word(FIRST_ROW), self.word(STOP_ROW)) if count > 1 else (0, 1)
        with self.loop(start, stop, count) as row:
            yield row

    def blocks(
        self, extent: int, width: int, shared: bool, carried: list[Value] | None = None
    ) -> Iterator[tuple[Index, int]]:
        """(block, its size) for the whole blocks in a loop, and then for the rest. If `shared`, only the call's."""
        whole, rest = divmod(extent, width)
        if not shared or extent <= width:
            if whole:
                with self.loop(0, whole, whole, carried) as block:
                    yield block, width
            if rest:
                yield Index.of(whole), rest
            return
        start, stop = self.word(FIRST_BLOCK), self.word(STOP_BLOCK)
        if not rest:
            with self.loop(start, stop, whole) as block:
                yield block, width
            return
        last = self.intrinsic("smin", stop, self.index(whole))
        with self.when(self.binary("icmp slt", start, last)), self.loop(start, last, whole) as block:
            yield block, width
        with self.when(self.binary("icmp sgt", stop, whole)):
            yield Index.of(whole), rest

    def below(self, index: Index, limit: int) -> AbstractContextManager[None]:
        """Code that runs only if index < limit."""
        return nullcontext() if index.high < limit else self.when(self.binary("icmp slt", self.index(index), limit))

    def finished(self, **facts: Any) -> Step:
        tensors, origins = list(self._pointers), [origin for _, origin in self._pointers.values()]
        return Step(code=self.body(), declarations=self.declarations, tensors=tensors, origins=origins, **facts)
