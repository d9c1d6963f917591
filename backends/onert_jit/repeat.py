"""Runs a partition as the body of a loop, with no return to Python between trips.

Nothing is copied from trip to trip: the context's array pointers trade places, or move on to the next slice.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onert_jit import native
from onert_jit.executable import BASES
from onert_jit.runtime import runtime
from onert_jit.tensor_builder import JitContext
from onert_py.backend import deadline
from onert_py.backend.contract import Repetition
from onert_py.cache import cached, source_digest
from onert_py.locks import once

# A loop that may never end comes back about this often, so that Python can act on Ctrl-C and timeouts.
_SECONDS_AT_ONCE = 0.02

# A move is three words: two arrays that trade pointers, and the bytes by which the first then advances.
# The result is the number of trips made, or minus the status word.
_SOURCE = f"""
declare void @run_table(ptr)

define i64 @repeat(ptr %context, ptr %moves, i64 %count, ptr %condition, i64 %most) {{
entry:
  %arena_at = getelementptr ptr, ptr %context, i64 {BASES}
  %status_at = load ptr, ptr %arena_at
  %arrays = getelementptr ptr, ptr %arena_at, i64 2
  br label %trip
trip:
  %before = phi i64 [0, %entry], [%trips, %moved]
  call void @run_table(ptr %context)
  %status = load i32, ptr %status_at
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %fail, label %next
next:
  %k = phi i64 [0, %trip], [%following, %move]
  %left = icmp slt i64 %k, %count
  br i1 %left, label %move, label %moved
move:
  %record = getelementptr [3 x i64], ptr %moves, i64 %k
  %words = load [3 x i64], ptr %record
  %a = extractvalue [3 x i64] %words, 0
  %b = extractvalue [3 x i64] %words, 1
  %bytes = extractvalue [3 x i64] %words, 2
  %a_at = getelementptr ptr, ptr %arrays, i64 %a
  %b_at = getelementptr ptr, ptr %arrays, i64 %b
  %first = load ptr, ptr %a_at
  %second = load ptr, ptr %b_at
  %advanced = getelementptr i8, ptr %second, i64 %bytes
  store ptr %first, ptr %b_at
  store ptr %advanced, ptr %a_at
  %following = add i64 %k, 1
  br label %next
moved:
  %trips = add i64 %before, 1
  %flag = load i8, ptr %condition
  %wanted = icmp ne i8 %flag, 0
  %allowed = icmp slt i64 %trips, %most
  %again = and i1 %wanted, %allowed
  br i1 %again, label %trip, label %done
done:
  ret i64 %trips
fail:
  store i32 0, ptr %status_at
  %wide = zext i32 %status to i64
  %negated = sub i64 0, %wide
  ret i64 %negated
}}
"""


@once
def _native() -> tuple[Callable[..., int], object]:
    """The function, and the library that must outlive it."""
    triple = native.host_triple()
    key = "jit repeat", source_digest("onert_jit"), native.compiler_version(), triple
    code = cached(key, lambda: native.compile_module(_SOURCE, triple))
    library = native.load([code], ["repeat"], {"run_table": runtime().library["run_table"]})
    address, word = ctypes.c_void_p, ctypes.c_int64
    return ctypes.CFUNCTYPE(word, address, address, word, address, word)(library["repeat"]), library


def bind_loop(context: JitContext, repetition: Repetition) -> Callable[[Sequence[Any]], list[Any]]:
    feeds, trips = repetition
    first_output, specs = context.tensors.input_count, list(context.tensors.outputs)
    moves = [(source, first_output + result, 0) for source, result in feeds]
    condition = np.ones(*(((), bool) if trips else specs[-1]))
    if trips:
        shape, dtype = specs[0]
        specs[0] = (trips * shape[0], *shape[1:]), dtype
        moves += [(0, 0, 0), (first_output, first_output, np.empty(shape, dtype).nbytes)]
    else:
        specs.pop()
    table = np.array(moves, np.int64)
    # The pointers keep their arrays alive.
    arguments = context.words, table.ctypes.data_as(ctypes.c_void_p), len(moves), ctypes.c_void_p(condition.ctypes.data)
    (repeat, _), attach = _native(), runtime().attach

    def some_trips(most: int) -> int:
        made = repeat(*arguments, most)
        if made < 0:
            raise context.fault(-made)
        return made

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = [*inputs, *[np.empty(shape, dtype) for shape, dtype in specs]]
        for source, _ in feeds:
            arrays[source] = arrays[source].copy()  # every other trip writes it
        if trips:
            table[-2, 2] = arrays[0].nbytes // trips
            attach(context.words, tuple(arrays))
            made = some_trips(trips)
        else:
            arrays.append(condition)
            attach(context.words, tuple(arrays))
            made = most = some_trips(16)
            while condition:
                deadline.check()
                start = time.perf_counter()
                made += some_trips(most)
                most *= 4 if time.perf_counter() - start < _SECONDS_AT_ONCE / 4 else 1
        for source, result in () if made % 2 else feeds:
            arrays[first_output + result] = arrays[source]
        return arrays[first_output:]

    return run
