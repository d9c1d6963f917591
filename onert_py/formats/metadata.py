"""What a model says of its own inputs and outputs: the TFLITE_METADATA FlatBuffer, and the zip after the model."""

from __future__ import annotations

import contextlib
import struct
from typing import NamedTuple

import numpy as np

from onert_py.errors import OnertError
from onert_py.formats.table import INT8, UINT8, UINT32, Table
from onert_py.ir.graph import Model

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


def describe(model: Model) -> dict[str, Description]:
    """By tensor name. Damaged metadata counts as none, since the model runs without it."""
    graph, data = model.graphs[0], model.metadata.get("TFLITE_METADATA", b"")
    if data[4:8] == b"M001":
        with contextlib.suppress(struct.error, ValueError, IndexError):
            main = Table(data).tables(3)[0]
            pairs = [*zip(graph.inputs, main.tables(2)), *zip(graph.outputs, main.tables(3))]
            return {operand.name: _description(table) for operand, table in pairs}
    return {}


def _description(tensor: Table) -> Description:
    found = Description()
    for unit in tensor.tables(4):
        if unit.scalar(0, UINT8) == _NORMALIZATION and (options := unit.table(1)):
            mean, std = (tuple(options.array(slot, np.float32).tolist()) for slot in (0, 1))
            if mean and std and all(std) and np.isfinite([*mean, *std]).all():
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
    from onert_py.formats.text import decode

    try:
        return [line.strip() for line in decode(Zip(data).read(name, _LARGEST_LABELS)).rstrip().splitlines()]
    except OnertError:
        return []
