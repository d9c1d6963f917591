"""The run, bench, devices and demo commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import onert_py
from onert_py import ModelBuilder
from small_models import floats, traced


def save_identity(shape, dtype="float32", *quantization):
    b = ModelBuilder()
    onert_py.save(b.build(b.input("x", shape, dtype, *quantization)), "model.tflite")


def result_of(command, *arguments):
    assert command("run", "model.tflite", *arguments, "--output", "out.npz").startswith("Ran on")
    return np.load("out.npz")["arr_0"]


@pytest.mark.parametrize(
    ("tensor", "options", "wanted"),
    [
        (["uint8", 0.5, 7], [], [255, 0, 51]),
        (["int8", 0.5, 7], [], [127, -128, -77]),
        (["float32"], [], [1, -1, -0.6]),
        (["float32"], ["--std", "255"], [1, 0, 0.2]),
        (["float32"], ["--mean", "5,10,1", "--std", "2"], [125, -5, 25]),
        (["int8", 0.5, 7], ["--mean", "51"], [127, -95, 7]),
    ],
)
def test_an_image_is_resized_and_normalized(command, tensor, options, wanted):
    Image.new("RGB", (9, 7), (255, 0, 51)).save("photo.png")
    save_identity((1, 2, 5, 3), *tensor)
    np.testing.assert_allclose(result_of(command, "photo.png", *options), np.tile(wanted, (1, 2, 5, 1)), rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [((1, 3, 6, 8), (1, 3, 6, 8)), ((1, 6, 8), (1, 6, 8)), ((6, 8, 4), (6, 8, 4)), ((1, -1, -1, 3), (1, 6, 8, 3))],
)
def test_image_layouts(command, shape, wanted):
    pixels = np.arange(48, dtype=np.uint8).reshape(6, 8)
    Image.fromarray(pixels.astype(np.uint16) * 257).save("gray.png")
    save_identity(shape, "uint8")
    result = result_of(command, "gray.png")
    assert result.shape == wanted
    np.testing.assert_array_equal(result[..., 0].squeeze() if wanted[-1] < 8 else result.reshape(-1, 6, 8)[0], pixels)


def test_a_photo_is_turned_as_its_camera_says(command):
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(np.uint8([[1, 2], [3, 4]])).save("photo.png", exif=exif)
    save_identity((1, 2, 2, 1), "uint8")
    assert result_of(command, "photo.png").ravel().tolist() == [4, 3, 2, 1]


def test_arrays_come_in_order_or_by_name(command):
    onert_py.save(traced(lambda b, x, y: b.add("SUB", [x, y]), (2,), (2,)), "model.tflite")
    x, y = floats(2), floats(2, seed=1)
    np.save("x.npy", x), np.save("y.npy", y), np.savez("ordered.npz", x, y), np.savez("named.npz", x1=y, x0=x)
    for files in (["x.npy", "y.npy"], ["ordered.npz"], ["named.npz"]):
        np.testing.assert_array_equal(result_of(command, *files), x - y)


@pytest.mark.parametrize(
    ("text", "best"),
    [
        (b"a\nb\nc d\n", "c d"),
        (b"\xef\xbb\xbfa\r\n\r\nb\r\nc\r\n\r\n", "c"),
        ("a\nb\nc".encode("utf-16"), "c"),
        (b"a\n\nc\n", "c"),
        (b"b\nc\n", "c"),
        (b"0 a\n2  c d\n", "c d"),
        ("background\na\nb\nc\xa0d\n".encode(), "c d"),
        (b"a\nb\n\x1b[2J\n", r"\x1b[2J"),
    ],
)
def test_labels(command, text, best):
    save_identity((1, 3))
    np.save("x.npy", np.float32([[0.25, 0, 0.75]]))
    Path("labels.txt").write_bytes(text)
    output = command("run", "model.tflite", "x.npy", "--labels", "labels.txt", "--top", "1")
    assert output.endswith(f" 0.7500  {best}\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tflite"], "absent.tflite"),
        (["model.tflite", "absent.png"], "absent.png.*No such file"),
        (["model.tflite", "model.tflite"], "cannot identify image"),
        (["model.tflite", "text.npy"], "text.npy"),
        (["model.tflite", "bytes.npy"], "'x'.*uint8"),
        (["model.tflite", "photo.png", "photo.png"], "takes 1 inputs, but 2"),
        (["model.tflite", "photo.png", "--std", "0"], "--std"),
        (["model.tflite", "photo.png", "--mean", "1,2"], "mean.*3 channels"),
        (["model.tflite", "--labels", "absent.txt"], "absent.txt"),
        (["model.tflite", "--labels", os.devnull], "no labels"),
        (["model.tflite", "--backends", "tpu"], "unknown backend 'tpu'"),
        (["model.tflite", "--output", "model.tflite"], r"\.npz"),
    ],
)
def test_bad_input_gives_one_message(command, arguments, message):
    save_identity((1, 2, 2, 3))
    Image.new("RGB", (2, 2)).save("photo.png")
    np.save("bytes.npy", np.zeros((1, 2, 2, 3), np.uint8))
    Path("text.npy").write_text("1, 2")
    assert re.fullmatch(f"onert-py: .*{message}.*", command("run", *arguments))


def test_the_installed_command_fails_without_a_traceback():
    ended = subprocess.run(
        [Path(sys.executable).with_name("onert-py"), "run", "absent"], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1)


def test_a_label_that_the_terminal_cannot_show(command):
    save_identity((1, 2))
    Path("labels.txt").write_text("café\nb", "utf-8")
    line = [Path(sys.executable).with_name("onert-py"), "run", "model.tflite", "--labels", "labels.txt"]
    assert rb"caf\xe9" in subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_bench(command):
    onert_py.save(traced(lambda b, x: b.add("NEG", [x]), (2,)), "model.tflite")
    output = command("bench", "model.tflite", "--runs", "7", "--backends", "cpu")
    assert output.startswith("Ran 7 times on cpu") and re.search(r"median +[\d.]+ .?s", output)


def test_help_and_devices(command):
    assert all(name in command("--help") for name in ("run", "bench", "devices", "demo"))
    assert re.search(r"^cpu +0: NumPy", command("devices"), re.MULTILINE)


def test_the_demo_gives_the_same_answers_everywhere(command, backends):
    rows = dict(re.findall(r"^(\w+) +([\d ]+\d+/200)", command("demo"), re.MULTILINE))
    assert set(backends) <= set(rows) and set(rows.values()) == {rows["cpu"]} and rows["cpu"].endswith("198/200")


def test_a_published_model_sees_the_cat(command, shared):
    model, inputs = shared / "models/mobilenet_v2_1.0_224_int8.tflite", shared / "inputs"
    lines = command("run", model, inputs / "chelsea.png", "--labels", inputs / "imagenet_labels.txt").splitlines()
    assert re.match("Ran on (jit|opencl|cuda) ", lines[0]) and lines[2].endswith("Egyptian cat")
