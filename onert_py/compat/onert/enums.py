"""The enumerations of onert's C API. A call takes a member, its number or its name."""

from __future__ import annotations

from enum import IntEnum
from typing import TypeVar

from onert_py.compat.errors import ArgumentError

Member = TypeVar("Member", bound=IntEnum)


class NNFW_TYPE(IntEnum):
    FLOAT32 = 0
    INT32 = 1
    QUANT8_ASYMM = 2
    BOOL = 3
    UINT8 = 4
    INT64 = 5
    QUANT8_ASYMM_SIGNED = 6
    QUANT16_SYMM_SIGNED = 7


class NNFW_LAYOUT(IntEnum):
    NONE = 0
    CHANNELS_LAST = NHWC = 1
    CHANNELS_FIRST = NCHW = 2


class NNFW_RUN_CONFIG(IntEnum):
    DUMP_MINMAX = 0
    TRACE = 1
    PROFILE = 2


class prepare_config(IntEnum):
    PREPARE_CONFIG_PROFILE = PROFILE = 0
    ENABLE_INTERNAL_OUTPUT_ALLOC = 1


def member(kind: type[Member], value: int | str) -> Member:
    """A name may have the prefix that it has in C."""
    for name, found in sorted(kind.__members__.items(), key=lambda item: -len(item[0])):
        if f"_{value}".upper().endswith(f"_{name}") if isinstance(value, str) else value == found:
            return found
    raise ArgumentError(f"{value!r} is not one of {', '.join(kind.__members__)}")
