"""Reads the commands' inputs, and makes up inputs where none are given."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onert_py.errors import ConfigError, InputError
from onert_py.execution.inputs import TensorInfo, as_array, in_order
from onert_py.formats.metadata import Normalization
from onert_py.ir.operand import STRING

_SOUNDS = (".wav", ".flac", ".ogg", ".mp3")
_MINUS_ONE_TO_ONE = Normalization((127.5,), (127.5,))


@dataclass(frozen=True)
class Reader:
    """The options beat the model's metadata."""

    infos: Sequence[TensorInfo]
    normalization: Normalization | None = None
    sample_rate: int | None = None

    def steps(self, paths: Sequence[Path]) -> list[list[np.ndarray]]:
        """The inputs of each run. Only a recording that is longer than its input takes more than one."""
        values: list[Any] = []
        for path in paths:
            arrays: dict = _read_arrays(path) if path.suffix.lower() in (".npy", ".npz") else {None: path}
            is_named = set(arrays) == {info.name for info in self.infos}
            values += [arrays[info.name] for info in self.infos] if is_named else arrays.values()
        columns = list(map(self._read, in_order(values, self.infos), self.infos))
        count = max(map(len, columns), default=1)
        if any(len(column) not in (1, count) for column in columns):
            raise InputError("the recordings are not of the same length")
        return [[column[step % len(column)] for column in columns] for step in range(count)]

    def first(self, paths: Sequence[Path] | None) -> list[np.ndarray]:
        return self.steps(paths)[0] if paths else made_up_inputs(self.infos)

    def _read(self, value: Path | np.ndarray, info: TensorInfo) -> list[np.ndarray]:
        if not isinstance(value, Path):
            lacks_batch_axis = info.shape[:1] == (1,) and value.ndim == len(info.shape) - 1
            return [as_array(value[None] if lacks_batch_axis else value, info)]
        if value.suffix.lower() in _SOUNDS:
            return _read_sound(value, info, self.sample_rate or info.description.sample_rate)
        is_real = info.dtype.kind == "f" or (info.scale and info.dtype.itemsize > 1)
        usual = info.description.normalization or (_MINUS_ONE_TO_ONE if is_real else None)
        return [_read_image(value, info, self.normalization or usual)]


def normalization_of(mean: str | None, std: str | None) -> Normalization | None:
    def numbers(text: str, option: str) -> tuple[float, ...]:
        try:
            values = tuple(map(float, text.replace(",", " ").split()))
        except ValueError:
            values = ()
        if not values or not all(map(math.isfinite, values)) or (option == "--std" and not all(values)):
            raise ConfigError(f"{option} must be a number, or one for each channel, and --std not 0; it is {text!r}")
        return values

    if mean is None and std is None:
        return None
    return Normalization(numbers(mean or "0", "--mean"), numbers(std or "1", "--std"))


def _unreadable(path: Path, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or getattr(error, "error_string", None) or error
    return InputError(f"cannot read {str(path)!r}: {reason}")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from error


def _read_arrays(path: Path) -> dict[str | None, Any]:
    """An archive's arrays count in the order in which it holds them, unless they have the inputs' names."""
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            arrays: dict = {None: stored} if isinstance(stored, np.ndarray) else dict(stored)
        return {name: np.asarray(array) for name, array in arrays.items()}
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise _unreadable(path, error) from error


def _read_image(path: Path, info: TensorInfo, normalization: Normalization | None) -> np.ndarray:
    from PIL import Image

    from onert_py.execution.images import image_array

    try:
        with Image.open(path) as image:
            return image_array(image, info, normalization)
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise _unreadable(path, error) from error


def _read_sound(path: Path, info: TensorInfo, rate: int) -> list[np.ndarray]:
    """Mixed to one channel and cut into windows of the input's length. Silence fills up the last."""
    import soundfile

    long_axes = [axis for axis, size in enumerate(info.shape) if size > 1]
    axes = long_axes or [axis for axis, size in enumerate(info.shape_signature) if size < 0][-1:]
    if len(axes) != 1 or not (info.dtype.kind == "f" or info.scale or info.dtype == np.int16):
        raise InputError(f"input {info} is not a waveform: give its features in a .npy file, not {str(path)!r}")
    try:
        with path.open("rb") as file:
            channels, stored_rate = soundfile.read(file, dtype="float32", always_2d=True)
        if not len(samples := channels.mean(1)):
            raise ValueError("it holds no sound")
        if rate and rate != stored_rate:
            count = max(1, round(len(samples) * rate / stored_rate))
            samples = np.fft.irfft(np.fft.rfft(samples, norm="forward"), count, norm="forward")
    except (OSError, ValueError, MemoryError, soundfile.SoundFileError) as error:
        raise _unreadable(path, error) from error
    length = info.shape[axes[0]] if long_axes else len(samples)
    samples = np.pad(samples, (0, -len(samples) % length))
    values = info.stored(samples if info.dtype.kind == "f" or info.scale else samples * 32768)
    return list(values.reshape(-1, *(length if axis == axes[0] else 1 for axis in range(len(info.shape)))))


def made_up_inputs(infos: Sequence[TensorInfo], seed: int = 0) -> list[np.ndarray]:
    """Wide integers are taken for ids or masks, and are 0 or 1."""
    rng = np.random.default_rng(seed)

    def made_up(info: TensorInfo) -> np.ndarray:
        if info.dtype == STRING:
            return np.full(info.shape, b"text", STRING)
        if info.dtype.kind in "fc":
            return np.asarray(rng.random(info.shape), info.dtype)
        is_narrow = info.dtype.kind in "iu" and info.dtype.itemsize <= 2
        low, high = (np.iinfo(info.dtype).min, np.iinfo(info.dtype).max) if is_narrow else (0, 1)
        return np.asarray(rng.integers(low, high, info.shape, endpoint=True), info.dtype)

    return list(map(made_up, infos))
