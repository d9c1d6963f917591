"""The model that the manual's snippets run."""

from onert_py import ModelBuilder
from small_models import floats


def photo_classifier():
    b = ModelBuilder()
    pixels = b.add("DEQUANTIZE", [b.input("image", (-1, 8, 8, 3), "uint8", 1 / 255)], b.operand("float32"))
    colors = b.add("MEAN", [pixels, [1, 2]])
    return b.build(b.add("FULLY_CONNECTED", [colors, floats(3, 3), floats(3)], b.operand("float32", name="scores")))
