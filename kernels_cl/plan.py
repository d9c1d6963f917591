"""A partition as launches over an arena and constants: plain data, which is what the cache holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from kernels_cl.source import STATUS, Code, Setting
from onert_py.backend.planner import DEFAULT_PLANNER, Lifetime, plan_arena, round_up
from onert_py.errors import InputError
from onert_py.ir.operand import Shape

if TYPE_CHECKING:
    from onert_py.lowering.forms import Tensor
    from onert_py.lowering.program import Program


class Place(NamedTuple):
    """Where a tensor lies. A context has three blocks of memory, so that each copy to or from the host is one."""

    space: Literal["constants", "inputs", "outputs", "arena"]
    offset: int
    nbytes: int  # padded to 16, which vector loads may touch


class Port(NamedTuple):
    """An input or output of the partition."""

    place: Place
    shape: Shape
    dtype: np.dtype

    def view(self, block: np.ndarray) -> np.ndarray:
        """This tensor within a host copy of its space."""
        return np.ndarray(self.shape, self.dtype, block, self.place.offset)


class Launch(NamedTuple):
    name: str
    arguments: tuple[Place, ...]
    blocks: int
    threads: int
    local_bytes: int
    operations: tuple[int, ...]


@dataclass
class Plan:
    launches: list[Launch]
    sources: dict[str, str]  # by kernel name; each compiles after the prelude
    constants: dict[Place, np.ndarray]
    inputs: list[Port]
    outputs: list[Port]
    status: Port  # among the outputs, so that it comes back with them
    sizes: dict[str, int]  # bytes, by space
    faults: Sequence[str]
    reads_outputs: bool  # whether a kernel loads from an output

    def raise_fault(self, status: int) -> None:
        if self.faults:
            raise InputError(self.faults[status - 1])

    def without_data(self) -> Plan:
        """What is worth keeping on the host once the constants and the code are on the device."""
        return replace(self, sources={}, constants={})


def make_plan(program: Program, codes: Sequence[Code], setting: Setting, planner: str = DEFAULT_PLANNER) -> Plan:
    """`codes` are the program's kernels, generated."""
    alignment = setting.target.alignment
    places: dict[Tensor, Place] = {}
    sizes = dict.fromkeys(("constants", "inputs", "outputs"), 0)

    def nbytes(tensor: Tensor) -> int:
        return round_up(tensor.size * setting.storage(tensor).itemsize, 16)

    def append(space: Literal["constants", "inputs", "outputs"], tensor: Tensor) -> Port:
        places[tensor] = Place(space, round_up(sizes[space], alignment), nbytes(tensor))
        sizes[space] = places[tensor].offset + places[tensor].nbytes
        if tensor in program.complex_edges:
            return Port(places[tensor], tensor.shape[:-1], np.dtype(np.complex64))
        return Port(places[tensor], tensor.shape, setting.storage(tensor))

    inputs = [append("inputs", tensor) for tensor in program.inputs]
    status = append("outputs", STATUS)
    outputs = [append("outputs", tensor) for tensor in program.outputs]
    constants = {
        append("constants", tensor).place: np.ascontiguousarray(tensor.data)
        for tensor in dict.fromkeys(tensor for code in codes for tensor in code.tensors)
        if tensor.data is not None
    }
    lifetimes = {t: Lifetime(nbytes(t), *span) for t, span in program.lifetimes().items() if t not in places}
    offsets, sizes["arena"] = plan_arena(lifetimes, alignment, planner)
    places |= {tensor: Place("arena", offset, nbytes(tensor)) for tensor, offset in offsets.items()}

    launches = [
        Launch(c.name, tuple(places[t] for t in c.tensors), c.blocks, c.threads, c.local_bytes, kernel.operations)
        for kernel, c in zip(program.kernels, codes, strict=True)
    ]
    sources = {code.name: code.text for code in codes}
    reads_outputs = any(not set(program.outputs).isdisjoint(kernel.reads) for kernel in program.kernels)
    return Plan(launches, sources, constants, inputs, outputs, status, sizes, setting.faults, reads_outputs)
