"""The whole table."""

from __future__ import annotations

import functools

from onert_py.selftest import chains, elementwise, layers, rearranging, recurrent, special
from onert_py.selftest.sample import Case


@functools.cache
def all_cases() -> tuple[Case, ...]:
    modules = layers, elementwise, rearranging, special, recurrent, chains
    return tuple(case for module in modules for case in module.cases())
