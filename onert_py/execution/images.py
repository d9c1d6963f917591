"""Turns a Pillow image into a model's input."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from onert_py.errors import InputError
from onert_py.formats.metadata import Normalization

if TYPE_CHECKING:
    from onert_py.execution.inputs import TensorInfo

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def image_array(image: Image.Image, info: TensorInfo, normalization: Normalization | None) -> np.ndarray:
    """Upright, and in the input's size, channels and layout."""
    # A size that the model leaves open is stored as 1. The image then keeps its own.
    sizes = [-1 if (size, open) == (1, -1) else size for size, open in zip(info.shape, info.shape_signature)]
    has_batch = len(sizes) == 4 or (len(sizes) == 3 and abs(sizes[0]) == 1 and sizes[2] not in _MODES)
    sizes = sizes[has_batch:]
    is_flat = len(sizes) == 2
    channels_first = len(sizes) == 3 and sizes[2] not in _MODES
    sizes = [*sizes, 1] if is_flat else [*sizes[1:], sizes[0]] if channels_first else sizes
    if len(sizes) != 3 or sizes[2] not in _MODES or info.dtype.kind not in "fiu":
        raise InputError(f"input {info} is not an image")
    height, width, channels = sizes
    image = _in_mode(ImageOps.exif_transpose(image), _MODES[channels])
    size = image.width if width < 0 else width, image.height if height < 0 else height
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    values = _normalized(np.atleast_3d(pixels), info, normalization)
    values = values[..., 0] if is_flat else values.transpose(2, 0, 1) if channels_first else values
    return np.ascontiguousarray(values[None] if has_batch else values)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I;16"):  # converting would clip it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":  # the colors under transparent pixels are arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _normalized(pixels: np.ndarray, info: TensorInfo, normalization: Normalization | None) -> np.ndarray:
    if normalization is None:
        if info.dtype.itemsize == 1:  # such models spread the pixels over their range
            return (pixels.astype(np.int16) + np.iinfo(info.dtype).min).astype(info.dtype)
        if info.scale or info.dtype.kind == "f":
            raise InputError(f"the model does not say how pixels are scaled for input {info}: give it a scaled array")
        return pixels.astype(info.dtype)
    if not {len(normalization.mean), len(normalization.std)} <= {1, pixels.shape[2]}:
        raise InputError(f"the mean and the std must each be a number, or one for each of {pixels.shape[2]} channels")
    mean, std = (np.array(numbers, np.float32) for numbers in normalization)
    return info.stored((pixels - mean) / std)
