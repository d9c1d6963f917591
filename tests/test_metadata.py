"""What a model's embedded metadata says of its inputs and outputs."""

import json
import random
import zipfile

import flatbuffers
import numpy as np
import pytest
import soundfile
from PIL import Image

import onert_py
from onert_py import ModelBuilder
from onert_py.execution.inputs import as_array, declared_ends
from onert_py.formats.metadata import describe
from onert_py.passes.edges import Edges
from small_models import traced


def flatbuffer(root):
    """A dict from slots is a table, a list is a vector of tables, and an array one of floats."""
    b = flatbuffers.Builder()

    def write(value):
        if isinstance(value, str | np.ndarray):
            return b.CreateString(value) if isinstance(value, str) else b.CreateNumpyVector(value)
        if isinstance(value, list):
            items = list(map(write, value))
            b.StartVector(4, len(items), 4)
            for item in reversed(items):
                b.PrependUOffsetTRelative(item)
            return b.EndVector()
        offsets = {slot: write(item) for slot, item in value.items() if not isinstance(item, int)}
        b.StartObject(8)
        for slot, item in value.items():  # little-endian, so a wide number also reads as a narrow one
            (b.PrependUOffsetTRelativeSlot if slot in offsets else b.PrependUint32Slot)(
                slot, offsets.get(slot, item), 0
            )
        return b.EndObject()

    b.Finish(write(root), b"M001")
    return bytes(b.Output())


def described(model, source=(), result=()):
    model.metadata["TFLITE_METADATA"] = flatbuffer({3: [{2: [dict(source)], 3: [dict(result)]}]})
    return model


def normalization(mean, std):
    return {4: [{0: 1, 1: {0: np.float32(mean), 1: np.float32(std)}}]}


def fed(model):
    [info], _ = declared_ends(model, None, Edges())
    return as_array(Image.new("RGB", (3, 3), (255, 0, 51)), info)[0, 0, 0].tolist()


@pytest.mark.parametrize(("mean", "wanted"), [([127.5], [255, 0, 51]), ([130, 100, 50], [253, 28, 129])])
def test_an_8_bit_input_follows_what_is_more_than_rounding(mean, wanted):
    b = ModelBuilder()
    model = b.build(b.add("RELU", [b.input("x", (1, 1, 1, 3), "uint8", 1 / 128, 128)]))
    assert fed(described(model, normalization(mean, [127.5]))) == wanted


def test_published_normalizations(shared):
    for name, wanted in (("mp_selfie_segmentation", [1, 0, 0.2]), ("deeplabv3_257_f32", [1, -1, -0.6])):
        assert fed(onert_py.load(shared / f"models/{name}.tflite")) == pytest.approx(wanted)


def test_a_sound_takes_the_models_rate(command):
    onert_py.save(described(traced(lambda b, x: b.add("ABS", [x]), (-1,)), {3: {0: 4, 1: {0: 16000}}}), "model.tflite")
    soundfile.write("clip.wav", np.zeros(100), 8000)
    assert json.loads(command("run", "model.tflite", "clip.wav", "--json"))["outputs"][0]["shape"] == [200]


def test_a_package_keeps_the_metadata_of_its_ends(command):
    first = traced(lambda b, x: b.add("MEAN", [x, [1, 2]]), (1, 2, 2, 3))
    onert_py.save(described(first, normalization([0], [255])), "first.tflite")
    last = traced(lambda b, x: b.add("ABS", [x]), (1, 3))
    onert_py.save(described(last, normalization([9], [9]), {6: [{0: "names", 2: 2}]}), "last.tflite")
    with zipfile.ZipFile("last.tflite", "a") as archive:
        archive.writestr("names", "red\ngreen\nblue\n")
    Image.new("RGB", (3, 3), (0, 0, 51)).save("photo.png")
    command("pack", "first.tflite", "last.tflite", "-o", "both.zip")
    assert command("run", "both.zip", "photo.png", "--top", 1).endswith(" 0.2000  blue\n")


def test_damaged_metadata_counts_as_none():
    b, rng = ModelBuilder(), random.Random(0)
    model = b.build(b.add("RELU", [b.input("x", (1, 1, 1, 3), "uint8", 1 / 128, 128)]))
    whole = described(model, normalization([1, 2, 3], [4]), {6: [{0: "names", 2: 2}]}).metadata["TFLITE_METADATA"]
    for _ in range(1000):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 127, 255])
        model.metadata["TFLITE_METADATA"] = bytes(data)
        mean, std = describe(model)["x"].normalization
        assert np.isfinite([*mean, *std]).all() and all(std)
