"""What a model says of its own inputs and outputs: the TFLITE_METADATA FlatBuffer, and the zip after the model."""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from onert_py.errors import OnertError
from onert_py.formats.table import INT8, UINT8, UINT32, Table
from onert_py.ir.graph import Model
from onert_py.ir.operand import Operand

_KEY = "TFLITE_METADATA"
_INPUTS, _OUTPUTS = 2, 3  # slots in the description of a subgraph
_NORMALIZATION, _AUDIO = 1, 4  # tags of the unions of process units and of contents
_AXIS_LABELS, _VALUE_LABELS = 2, 3  # types of associated files
_LARGEST_LABELS = 64 << 20  # bytes


class Normalization(NamedTuple):
    """A pixel becomes (pixel - mean) / std. Each holds one number, or one per channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Description(NamedTuple):
    normalization: Normalization | None = None
    sample_rate: int = 0
    labels_file: str = ""
    holds_classes: bool = False  # the values are numbers of classes, not a score for each


def sources(model: Model) -> dict[Operand, tuple[bytes, int, int]]:
    """Where each input and output is described: a FlatBuffer, the slot of a list in it, and a position in the list."""
    graph, found = model.graphs[0], {}
    sides = (_INPUTS, graph.inputs), (_OUTPUTS, graph.outputs)
    if (data := model.metadata.get(_KEY, b""))[4:8] == b"M001":
        return {x: (data, slot, position) for slot, side in sides for position, x in enumerate(side)}
    named = {(slot, x.name): x for slot, side in sides for x in side}
    for key, data in model.metadata.items():
        match = re.fullmatch(rf"{_KEY}:([23]):([0-9]{{1,9}}):(.*)", key, re.DOTALL)
        if match and (x := named.get((int(match[1]), match[3]))):
            found[x] = data, int(match[1]), int(match[2])
    return found


def borrowed(models: Sequence[Model], ends: Collection[Operand]) -> dict[str, bytes]:
    """The metadata of a model that is joined from these, and has `ends` as its inputs and outputs."""
    found = (item for model in models for item in sources(model).items())
    return {f"{_KEY}:{slot}:{position}:{x.name}": data for x, (data, slot, position) in found if x in ends}


def describe(model: Model) -> dict[str, Description]:
    """By tensor name. Damaged metadata counts as none, since the model runs without it."""
    graph, found = model.graphs[0], {}
    for x, (data, slot, position) in sources(model).items():
        with contextlib.suppress(struct.error, ValueError, IndexError):
            found[x.name] = _description(Table(data).tables(3)[0].tables(slot)[position])
    for x in graph.inputs:
        if x.scale > 0 and x.dtype.itemsize == 1:
            described = found.get(x.name, Description())
            found[x.name] = described._replace(normalization=_for_bytes(x, described.normalization))
    return found


def _for_bytes(x: Operand, stated: Normalization | None) -> Normalization:
    """An 8-bit input spreads the pixels over its range, unless the metadata differs from that by more than rounding."""
    spread = Normalization((float(x.zero_point - np.iinfo(x.dtype).min),), (1 / x.scale,))
    if stated is None:
        return spread
    darkest_and_brightest = np.array([[0], [255]])
    own, usual = ((darkest_and_brightest - mean) / std for mean, std in (stated, spread))
    return spread if np.abs(own - usual).max() <= 1.5 * x.scale else stated


def _description(tensor: Table) -> Description:
    found = Description()
    for unit in tensor.tables(4):
        if unit.scalar(0, UINT8) == _NORMALIZATION and (options := unit.table(1)):
            mean, std = (tuple(options.array(slot, np.float32).tolist()) for slot in (0, 1))
            if len({1, len(mean), len(std)}) < 3 and mean and std and all(std) and np.isfinite([*mean, *std]).all():
                found = found._replace(normalization=Normalization(mean, std))
    content = tensor.table(3)
    if content and content.scalar(0, UINT8) == _AUDIO and (audio := content.table(1)):
        found = found._replace(sample_rate=audio.scalar(0, UINT32))
    for file in tensor.tables(6):
        if (kind := file.scalar(2, INT8)) in (_AXIS_LABELS, _VALUE_LABELS):
            return found._replace(labels_file=file.text(0), holds_classes=kind == _VALUE_LABELS)
    return found


def attached_lines(data: bytes, name: str) -> list[str]:
    """A text file in the zip at the end of a model's bytes. No lines if it is missing or damaged."""
    from onert_py.formats.package import Zip
    from onert_py.formats.text import lines_of

    try:
        return lines_of(Zip(data).read(name, _LARGEST_LABELS))
    except OnertError:
        return []
