"""The whole table."""

from __future__ import annotations

import functools

from onert_py.selftest import chains, elementwise, layers, rearranging, special
from onert_py.selftest.sample import Case


@functools.cache
def all_cases() -> tuple[Case, ...]:
    return tuple(case for module in (layers, elementwise, rearranging, special, chains) for case in module.cases())
