"""Measured times of operations, kept in the cache for each device."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onert_py import cache
from onert_py.backend.contract import Device, Options
from onert_py.ir.graph import Operation


def signature(operation: Operation) -> str:
    """Operations that share this take the same time."""
    operands = [x and (x.dtype.char, x.shape, x.data is None) for x in (*operation.inputs, *operation.outputs)]
    return f"{operation.op.name}{operands}"


def _means(times: Iterator[tuple[str, float]]) -> dict[str, float]:
    samples = defaultdict(list)
    for key, seconds in times:
        samples[key].append(seconds)
    return {key: sum(values) / len(values) for key, values in samples.items()}


class Profile(NamedTuple):
    seconds: dict[str, float]  # by signature
    stamp: bytes  # changes whenever they do


def _key(id: str, device: Device, options: Options) -> tuple:
    return "profile", id, device, options.fp16 if device.is_gpu else options.threads


def load_profile(id: str, device: Device, options: Options) -> Profile:
    return cache.lookup(_key(id, device, options)) or Profile({}, b"")


def add_to_profile(id: str, device: Device, options: Options, times: Mapping[Operation, float]) -> None:
    measured = _means((signature(operation), seconds) for operation, seconds in times.items())
    cache.store(_key(id, device, options), Profile(load_profile(id, device, options).seconds | measured, os.urandom(8)))
