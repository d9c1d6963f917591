"""Reads the commands' inputs and labels, and makes up inputs where none are given."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onert_py.errors import ConfigError, InputError
from onert_py.execution.inputs import TensorInfo, in_order
from onert_py.ir.operand import STRING

_IMAGE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MIDDLE = 127.5  # as both mean and std, this maps pixels to -1 to 1


def read_inputs(paths: Sequence[Path], infos: Sequence[TensorInfo], mean: str | None, std: str | None) -> list[Any]:
    """An archive's arrays count in the order in which it holds them, unless they have the inputs' names."""
    values: list[Any] = []
    for path in paths:
        arrays: dict = _read_arrays(path) if path.suffix.lower() in (".npy", ".npz") else {None: path}
        is_named = set(arrays) == {info.name for info in infos}
        values += [arrays[info.name] for info in infos] if is_named else arrays.values()
    return [
        _read_image(value, info, mean, std) if isinstance(value, Path) else value
        for value, info in zip(in_order(values, infos), infos)
    ]


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"cannot read {str(path)!r}: {getattr(error, 'strerror', None) or error}")


def _read_arrays(path: Path) -> dict[str | None, Any]:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            return {None: stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise _unreadable(path, error) from error


def _read_image(path: Path, info: TensorInfo, mean: str | None, std: str | None) -> np.ndarray:
    from PIL import Image, ImageOps

    shape = info.shape[1:] if len(info.shape) > 2 and info.shape[0] == 1 else info.shape
    shape = (*shape, 1) if len(shape) == 2 else shape
    channels_first = len(shape) == 3 and shape[2] not in _IMAGE_MODES
    shape = (*shape[1:], shape[0]) if channels_first else shape
    if len(shape) != 3 or shape[2] not in _IMAGE_MODES or info.dtype.kind not in "fiu":
        raise InputError(f"input {info} is not an image: give a .npy or .npz file in place of {str(path)!r}")
    height, width, channels = shape
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # converting would clip it
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert(_IMAGE_MODES[channels])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise _unreadable(path, error) from error
    # A size that the model leaves open is stored as 1.
    is_open = height == width == 1 and -1 in info.shape_signature[1:]
    pixels = np.atleast_3d(np.asarray(image if is_open else image.resize((width, height), Image.Resampling.BILINEAR)))
    values = _normalized(pixels, info, mean, std)
    values = values.transpose(2, 0, 1) if channels_first else values
    if is_open and len(info.shape) == 4:
        return values[None]
    sizes = iter(pixels.shape[:2] if is_open else ())
    return values.reshape([next(sizes, n) if open < 0 else n for n, open in zip(info.shape, info.shape_signature)])


def _normalized(pixels: np.ndarray, info: TensorInfo, mean: str | None, std: str | None) -> np.ndarray:
    if mean is None and std is None and info.dtype.itemsize == 1:  # such models spread the pixels over their range
        return (pixels.astype(np.int32) + np.iinfo(info.dtype).min).astype(info.dtype)
    if mean is None and std is None and (info.scale or info.dtype.kind == "f"):
        mean = std = str(_MIDDLE)
    offset, divisor = _numbers(mean or "0", "--mean", pixels), _numbers(std or "1", "--std", pixels)
    if not divisor.all():
        raise ConfigError("--std must not be 0")
    real = (pixels - offset) / divisor
    if info.dtype.kind == "f":
        return real.astype(info.dtype)
    limits = np.iinfo(info.dtype)
    return np.clip(np.rint(real / (info.scale or 1)) + info.zero_point, limits.min, limits.max).astype(info.dtype)


def _numbers(text: str, option: str, pixels: np.ndarray) -> np.ndarray:
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, pixels.shape[2]) or not all(map(math.isfinite, numbers)):
        raise ConfigError(f"{option} must be a number, or one for each of {pixels.shape[2]} channels, not {text!r}")
    return np.array(numbers)


def read_lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from error
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    return [line.strip() for line in text.rstrip().splitlines()]


def class_names(lines: list[str], count: int) -> dict[int, str]:
    """For `count` scores. Each line is a label, or a class's number and its label."""
    filled = list(filter(None, lines))
    pairs = [line.split(maxsplit=1) for line in filled]
    if all(len(pair) == 2 and pair[0].removesuffix(":").isdecimal() for pair in pairs):
        names = {int(number.removesuffix(":")): label for number, label in pairs}
    else:  # blank lines stand for unnamed classes only where the count needs them
        names = dict(enumerate(lines if len(lines) == count else filled))
    # Many models have a background class in front, which lists of labels leave out.
    if count == len(names) + 1 and set(names) == set(range(count - 1)):
        return {0: "background"} | {number + 1: name for number, name in names.items()}
    return names


def made_up_inputs(infos: Sequence[TensorInfo]) -> list[np.ndarray]:
    """Seeded. Wide integers are taken for ids or masks, and are 0 or 1."""
    rng = np.random.default_rng(0)

    def made_up(info: TensorInfo) -> np.ndarray:
        if info.dtype == STRING:
            return np.full(info.shape, b"text", STRING)
        if info.dtype.kind in "fc":
            return np.asarray(rng.random(info.shape), info.dtype)
        is_narrow = info.dtype.kind in "iu" and info.dtype.itemsize <= 2
        low, high = (np.iinfo(info.dtype).min, np.iinfo(info.dtype).max) if is_narrow else (0, 1)
        return np.asarray(rng.integers(low, high, info.shape, endpoint=True), info.dtype)

    return list(map(made_up, infos))
