"""The calls that one thread makes for a step by itself, or for a chain of steps that runs strip by strip."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onert_jit.image import Image, Strips
from onert_jit.step import Step
from onert_jit.target import UINT8
from onert_py.backend.planner import round_up
from onert_py.lowering.forms import Tensor

Range = tuple[int, int]


class Call(NamedTuple):
    function: Step | str  # a string names one of the runtime's
    numbers: tuple[int, int, int, int]
    tensors: Sequence[tuple[Tensor, int]]  # each with an offset in bytes


Task = list[Call]


def cuts(start: int, stop: int, parts: int, grain: int = 1) -> list[Range]:
    """At most `parts` even ranges. Each is at least a grain long, and all but the last are whole grains."""
    grains = -(-(stop - start) // grain)
    parts = max(min(parts, (stop - start) // grain), 1)
    edges = [start + grains * k // parts * grain for k in range(parts)]
    if stop - edges[-1] < grain and parts > 1:
        edges.pop()
    return list(itertools.pairwise([*edges, stop]))


def _fill(strips: Strips, byte: int, tensor: Tensor, offset: int = 0) -> Call:
    return Call("fill", (strips.nbytes, strips.repeats, strips.stride, byte), [(tensor, offset + strips.start)])


def _source_margins(step: Step, rows: Range) -> Iterator[Call]:
    if isinstance(step.source, Image) and any(step.source.margins) and step.reach:
        for strips in step.source.margin_strips(*step.reach(*rows)):
            yield _fill(strips, step.source.zero, step.source)


def _scratch(steps: Sequence[Step]) -> Tensor:
    """One for all the steps of a task."""
    sizes = [step.scratch.size * step.scratch.dtype.itemsize for step in steps if step.scratch]
    return Tensor((max(sizes, default=0),), UINT8)


def lone_task(step: Step, rows: Range, blocks: Range) -> Task:
    scratch = _scratch([step])
    tensors = [(scratch if x is step.scratch else x, origin) for x, origin in zip(step.tensors, step.origins)]
    pieces = cuts(*rows, -(-(rows[1] - rows[0]) // (step.rows_per_call or step.rows)), step.grain)
    return [*_source_margins(step, rows), *(Call(step, (*piece, *blocks), tensors) for piece in pieces)]


class Link:
    """A tensor that one step writes line by line, and that only the next one reads."""

    def __init__(self, writer: Step, reader: Step) -> None:
        self.writer, self.reader, self.tensor = writer, reader, writer.result
        self.line_bytes = self.tensor.size * self.tensor.dtype.itemsize // reader.source_lines
        self._rows_per_line = writer.rows // writer.lines
        self._top, self._height, self._stored_height = 0, 1, 1
        if isinstance(image := self.tensor, Image):
            self._top, self._height, self._stored_height = image.margins.top, image.interior[1], image.shape[1]

    @staticmethod
    def is_possible(writer: Step, reader: Step) -> bool:
        tensor = writer.result
        lines = tensor.interior[0] * tensor.interior[1] if isinstance(tensor, Image) else reader.source_lines
        return reader.source is tensor and not reader.rereads_source and writer.lines == lines > 1

    def lines_read(self, rows: Range) -> Range:
        assert self.reader.reach
        return self.reader.reach(*rows)

    def rows_before(self, line: int) -> int:
        """How many of the writer's rows lie ahead of this stored line."""
        n, y = divmod(line, self._stored_height)
        return (n * self._height + min(max(y - self._top, 0), self._height)) * self._rows_per_line

    def line_of(self, row: int) -> int:
        n, y = divmod(row // self._rows_per_line, self._height)
        return n * self._stored_height + self._top + y

    def rows_for(self, rows: Range) -> Range:
        """What the writer must compute for these rows of the reader."""
        start, stop = map(self.rows_before, self.lines_read(rows))
        start = min(start, self.writer.rows - self.writer.grain)
        return start, max(stop, start + self.writer.grain)


def needed_rows(links: Sequence[Link], rows: Range) -> list[Range]:
    """For each step of a chain, given the rows of the last."""
    ranges = [rows]
    for link in reversed(links):
        ranges.insert(0, link.rows_for(ranges[0]))
    return ranges


class _Window:
    """The few lines of a link's tensor that exist at one time, in a buffer that stays in the cache."""

    def __init__(self, link: Link, first: int) -> None:
        self.link, self.first, self.stop = link, first, first
        self.kept = first  # earlier lines are no longer needed
        self.buffer = Tensor((0,), link.tensor.dtype)  # it grows as the calls are planned

    @property
    def offset(self) -> int:
        """Of the whole tensor's start, from the buffer's."""
        return -self.first * self.link.line_bytes

    def extend(self, stop: int) -> Iterator[Call]:
        """Makes room for the lines before `stop`, and fills their margins."""
        if stop <= self.stop:
            return
        line, tensor = self.link.line_bytes, self.link.tensor
        if self.first < self.kept < self.stop:
            yield Call(
                "move", ((self.stop - self.kept) * line, (self.kept - self.first) * line, 0, 0), [(self.buffer, 0)]
            )
        self.first, self.stop = self.kept, max(self.stop, self.kept)
        size = (stop - self.first) * line // tensor.dtype.itemsize
        if isinstance(tensor, Image):  # the sides of a line stay as they are from one strip to the next
            for strips in tensor.margin_strips(self.stop, stop, sides=size > self.buffer.size):
                yield _fill(strips, tensor.zero, self.buffer, self.offset)
        self.stop, self.buffer.shape = stop, (max(size, self.buffer.size),)


def chain_task(steps: Sequence[Step], links: Sequence[Link], rows: Range, strip: int) -> Task:
    """Computes these rows of the last step, `strip` at a time. Each earlier step runs just as far as is needed."""
    ranges = needed_rows(links, rows)
    done = [start for start, _ in ranges]
    windows = [
        _Window(link, min(link.line_of(done[k]), link.lines_read(ranges[k + 1])[0])) for k, link in enumerate(links)
    ]
    window_of = {window.link.tensor: window for window in windows}
    calls, scratch = list(_source_margins(steps[0], ranges[0])), _scratch(steps)

    def advance(k: int, wanted: int) -> None:
        step, start, end = steps[k], done[k], ranges[k][1]
        if min(wanted, end) <= start:
            return
        stop = start + round_up(wanted - start, step.grain)
        stop = done[k] = stop if end - stop >= step.grain else end
        if k:
            link, window = links[k - 1], windows[k - 1]
            first, last = link.lines_read((start, stop))
            window.kept = min(first, link.line_of(done[k - 1]))
            advance(k - 1, link.rows_before(last))
            calls.extend(window.extend(last))
        if k < len(links):
            calls.extend(windows[k].extend(links[k].line_of(stop - 1) + 1))
        places = [
            (window_of[tensor].buffer, window_of[tensor].offset + origin)
            if tensor in window_of
            else (scratch if tensor is step.scratch else tensor, origin)
            for tensor, origin in zip(step.tensors, step.origins)
        ]
        calls.append(Call(step, (start, stop, 0, step.blocks), places))

    while done[-1] < rows[1]:
        advance(len(links), done[-1] + strip)
    return calls
