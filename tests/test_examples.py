"""Runs the examples, and the snippets of the manual."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from flatbuffers import flexbuffers
from PIL import Image

import onert_py
from onert_py.cli import onert_run
from photo_model import photo_classifier
from small_models import floats, traced

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(ROOT / "examples" / name, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_classify_photo(example, shared):
    files = "models/mobilenet_v1_0.75_192_uint8.tflite", "inputs/coffee.png", "inputs/imagenet_labels.txt"
    assert re.match(r"0\.\d+  espresso\n", example("classify_photo.py", *(shared / name for name in files)))


def test_detect_objects(example, shared):
    files = "models/ssd_mobilenet_v1_coco_uint8.tflite", "inputs/astronaut.png", "inputs/coco_labels.txt"
    assert example("detect_objects.py", *(shared / name for name in files), "boxes.png").startswith("person")
    assert (np.asarray(Image.open("boxes.png")) == (0, 255, 0)).all(-1).sum() > 3000


def test_stream_audio(example, shared):
    soundfile.write("noisy.wav", floats(16000) / 20, 16000)
    example("stream_audio.py", shared / "models/dtln_1_f32.tflite", "noisy.wav", "clean.wav")
    clean = soundfile.read("clean.wav")[0]
    assert len(clean) == 16000 and 0 < clean[8000:].std() < 1 / 20 / 3


def test_custom_kernel(example):
    lines = example("custom_kernel.py").splitlines()
    assert lines and all("[-3.0, -1.0, 0.0, 0.0, 0.0, 1.0, 3.0]" in line for line in lines)
    assert all(line.endswith("on opencl") for line in lines if line.startswith("opencl"))


def test_torch_to_circle(example):
    pytest.importorskip("tico")
    assert example("torch_to_circle.py", "network.circle").endswith("The scores are PyTorch's.\n")


def scaler():
    def layer(b, x):
        y = b.operand("float32")
        y.shape = x.shape
        b.add_custom("Scale", [x], [y], flexbuffers.Dumps({"factor": 2.0}))
        return y

    return traced(layer, (1, 4))


@pytest.mark.parametrize("page", ["api", "cli", "litert", "onert", "packages"])
def test_snippets(page, command, monkeypatch):
    """A page's snippets run in order, in a folder with the files that they name. Ray's runs on its test's cluster."""
    pytest.importorskip("h5py")
    for name in ("model.tflite", "model.circle", "encoder.tflite"):
        onert_py.save(photo_classifier(), name)
    onert_py.save(traced(lambda b, x: b.add("SOFTMAX", [x], beta=1.0), (1, 3)), "head.circle")
    onert_py.save(traced(lambda b, x: b.add("MEAN", [x, [1]]), (1, 100)), "sound.tflite")
    onert_py.save(scaler(), "custom.tflite")
    Path("photos").mkdir(), Path("labels.txt").write_text("a\nb\nc"), soundfile.write("clip.wav", floats(250), 8000)
    for name in ("cat.jpg", "photos/dog.png"):
        Image.new("RGB", (9, 7), "red").save(name)
    image = np.zeros((1, 8, 8, 3), np.uint8)
    np.savez("inputs.npz", image)
    names = {"image": image, "weights": floats(2, 4), "bias": floats(2)}
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / f"docs/{page}.md").read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    for language, text in blocks:
        if language == "python":
            exec(text, names)
        for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines() if language == "sh"):
            if program == "onert_run":
                onert_run.main(arguments)
            else:
                assert program == "onert-py" and not command(*arguments).startswith("onert-py:")
