"""A compiled partition as the disk cache holds it: nothing here depends on an address."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ALIGNMENT = 64
# The words of a context. Its base pointers start at BASES.
TABLE, POOL, ARRAYS, BASES = range(4)
# The base pointers. The inputs and then the outputs follow, one each.
ARENA, CONSTANTS, FIRST_ARRAY = range(3)
RUNTIME_FUNCTIONS = ("fill", "move")  # numbered ahead of the partition's own
# The words of a call record. One word per tensor follows: its offset, above BASE_BITS that select a base pointer.
FUNCTION, LENGTH, ROUNDS_DOWN, FIRST_ROW, STOP_ROW, FIRST_BLOCK, STOP_BLOCK, TENSORS = range(8)
BASE_BITS = 24


class StageInfo(NamedTuple):
    name: str
    operations: tuple[int, ...]
    words: slice  # of the table: a whole stage if threads share it, and otherwise only its calls
    is_shared: bool
    float_products: int
    integer_products: int
    nbytes: int  # of the tensors that it reads and writes


@dataclass
class Executable:
    code: list[bytes]  # object files
    function_count: int
    table: np.ndarray  # see runtime.py
    function_words: np.ndarray  # positions in the table that hold a function's number in place of its address
    stages: list[StageInfo]
    constants: list[tuple[int, np.ndarray]]  # with their offsets
    constant_bytes: int
    arena_bytes: int
    faults: list[str]
