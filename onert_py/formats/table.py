"""Reads FlatBuffer tables by slot.

The generated accessors are several times slower, and serve only one of two schemas whose slots differ in places.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from onert_py.ir import limits

INT8, UINT8, INT32, UINT32, UINT64 = (struct.Struct("<" + code) for code in "bBiIQ")
_UINT16 = struct.Struct("<H")
_MOST_SLOTS = 32  # more than any table of the schemas has
_TABLE_BYTES = 512  # about what Python makes of one and its fields


class Budget:
    """What reading a file may still make. Without one, a small file that refers to its parts many times is endless."""

    def __init__(self, file_size: int) -> None:
        self.limit = self.left = max(limits.ALWAYS_EXPANDED, limits.MOST_EXPANSION * file_size)

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise ValueError(f"it expands past the limit of {self.limit >> 20} MiB for a file of its size")


class Table:
    """An offset that leads outside the buffer raises struct.error or ValueError."""

    __slots__ = ("_offsets", "budget", "buffer", "position")

    def __init__(self, buffer: bytes, reference: int = 0, budget: Budget | None = None) -> None:
        """`reference` is where the offset to the table is stored; the root table's is at 0."""
        self.buffer, self.budget = buffer, budget or Budget(len(buffer))
        self.position = reference + UINT32.unpack_from(buffer, reference)[0]
        layout = self.position - INT32.unpack_from(buffer, self.position)[0]
        if layout < 0:
            raise ValueError("a table starts before the file does")
        slots = _UINT16.unpack_from(buffer, layout)[0] // 2 - 2
        self._offsets = struct.unpack_from(f"<{min(slots, _MOST_SLOTS)}H", buffer, layout + 4)

    def _field(self, slot: int) -> int:
        """Where the field is, or 0 if it is left out."""
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return offset and self.position + offset

    def _vector(self, slot: int, cost: int = 0) -> tuple[int, int]:
        """(start, length). Each element takes `cost` bytes of the budget."""
        field = self._field(slot)
        if not field:
            return 0, 0
        start = field + UINT32.unpack_from(self.buffer, field)[0]
        length = UINT32.unpack_from(self.buffer, start)[0]
        if start + 4 + length > len(self.buffer):
            raise ValueError("a vector ends after the file does")
        self.budget.spend(length * cost)
        return start + 4, length

    def length(self, slot: int) -> int:
        return self._vector(slot)[1]

    def scalar(self, slot: int, kind: struct.Struct) -> int:
        field = self._field(slot)
        return field and kind.unpack_from(self.buffer, field)[0]

    def integers(self, slot: int) -> tuple[int, ...]:
        start, length = self._vector(slot, 32)
        return struct.unpack_from(f"<{length}i", self.buffer, start) if length else ()

    def array(self, slot: int, dtype: Any = np.uint8) -> np.ndarray:
        start, length = self._vector(slot)
        return np.frombuffer(self.buffer, dtype, length, start)

    def text(self, slot: int) -> str:
        start, length = self._vector(slot, 1)
        return self.buffer[start : start + length].decode(errors="replace")

    def table(self, slot: int) -> Table | None:
        field = self._field(slot)
        return Table(self.buffer, field, self.budget) if field else None

    def tables(self, slot: int) -> list[Table]:
        start, length = self._vector(slot, _TABLE_BYTES)
        return [Table(self.buffer, reference, self.budget) for reference in range(start, start + 4 * length, 4)]
