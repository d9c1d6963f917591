"""`onert-py run` on folders, sounds and models with metadata, and its JSON."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import onert_py
from onert_py import ModelBuilder, Session
from onert_py.cli import main
from small_models import accumulator, classifier, floats, traced


def save_identity(*tensor):
    b = ModelBuilder()
    onert_py.save(b.build(b.input("x", *tensor)), "model.tflite")


def outputs_of(command, *arguments, model="model.tflite"):
    return json.loads(command("run", model, *arguments, "--json"))["outputs"]


def values_of(command, *arguments):
    return np.array(outputs_of(command, *arguments)[0]["values"])


def lines_of(text):
    return {Path(line["file"]).name: line for line in map(json.loads, text.splitlines())}


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_are_white(command, mode):
    Image.fromarray(np.uint8([[[0, 0, 0, 255], [90, 0, 0, 0]]])).convert(mode).save("photo.png")
    save_identity((1, 1, 2, 3), "uint8")
    assert values_of(command, "photo.png").ravel().tolist() == [0, 0, 0, 255, 255, 255]


def test_float_io_keeps_a_photos_meaning(command):
    Image.new("L", (1, 1), 200).save("photo.png")
    save_identity((1, 1, 1, 1), "int8", 0.5, -100)
    assert values_of(command, "photo.png") == 72 and values_of(command, "photo.png", "--float-io") == 86


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize(("tensor", "unit"), [(["float32"], 1), (["int16"], 32768), (["int8", 1 / 64], 64)])
def test_a_sound_is_mixed_and_cut_into_windows(command, subtype, tensor, unit):
    soundfile.write("clip.WAV", np.array([[0.5, 0], [-0.5, -0.5], [0, 0.25]]), 8000, subtype, format="WAVEX")
    save_identity((1, 2, 1), *tensor)
    assert (values_of(command, "clip.WAV") / unit).tolist() == [[[[0.25], [-0.5]]], [[[0.125], [0]]]]


def test_a_sound_is_resampled(command):
    soundfile.write("clip.wav", np.sin(np.arange(441) / 44100 * 2000 * np.pi), 44100, "FLOAT")
    save_identity((-1,))
    wanted = np.sin(np.arange(160) / 16000 * 2000 * np.pi)
    np.testing.assert_allclose(values_of(command, "clip.wav", "--sample-rate", 16000), wanted, atol=1e-5)
    save_identity((1, 49, 10))
    assert "not a waveform" in command("run", "model.tflite", "clip.wav")


def test_json_holds_every_value(command):
    save_identity((4,))
    np.save("x.npy", np.float32([0.1, np.nan, np.inf, -np.inf]))
    assert outputs_of(command, "x.npy")[0]["values"] == [float(np.float32(0.1)), "NaN", "Infinity", "-Infinity"]
    assert json.loads(command("bench", "model.tflite", "--runs", 3, "--json"))["runs"] == 3
    assert any(entry["backend"] == "cpu" and entry["available"] for entry in json.loads(command("devices", "--json")))


def test_a_failed_run_leaves_the_output_as_it_was(command, monkeypatch):
    save_identity((2,))
    np.savez("out.npz", floats(2))
    assert "would overwrite" in command("run", "model.tflite", "out.npz", "-o", "out.npz")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left" in command("run", "model.tflite", "-o", "out.npz")
    assert (np.load("out.npz")["arr_0"] == floats(2)).all() and len(os.listdir()) == 2


@pytest.mark.parametrize("batch", [1, 3])
def test_a_folder_goes_on_past_bad_files(command, capsys, batch):
    onert_py.save(classifier(), "model.tflite")
    os.makedirs("in/more")
    inputs = {f"{k}.npy": floats(1, 5, 5, 2, seed=k) for k in range(7)}
    for k, (name, x) in enumerate(inputs.items()):
        np.save(f"in/{'more/' * (k % 2)}{name}", x[0] if k == 2 else x)
    np.save("in/3-shape.npy", floats(2, 2)), Path("in/1-empty.png").touch(), Path("in/.hidden").touch()
    os.mkfifo("in/pipe.npy")
    for output in ("in/out.jsonl", "out.npz"):
        assert command("run", "model.tflite", "in", "-o", output, "--batch", batch).startswith(
            "onert-py: 3 of 10 files"
        )
        assert "'in/1-empty.png' is left out" in capsys.readouterr().err
        if output.endswith("jsonl"):
            lines = lines_of(Path(output).read_text())
            os.remove(output)
    assert {name for name, line in lines.items() if "error" in line} == {"3-shape.npy", "1-empty.png", "pipe.npy"}
    saved, session = np.load("out.npz"), Session(classifier(), backends="cpu")
    assert len(saved["files"]) == 7
    for file, result in zip(saved["files"], saved["arr_0"]):
        [wanted], [output] = session.run(inputs[Path(file).name]), lines[Path(file).name]["outputs"]
        np.testing.assert_allclose([result, output["values"]], [wanted, wanted], atol=1e-4)


def test_one_bad_row_does_not_fail_its_batch(command):
    onert_py.save(traced(lambda b, k: b.add("GATHER", [np.float32([5, 6]), k]), np.int32([[0]])), "model.tflite")
    os.mkdir("in")
    for name, index in zip("abcd", (1, 0, 9, 1)):
        np.save(f"in/{name}.npy", np.int32([[index]]))
    assert command("run", "model.tflite", "in", "--batch", 2, "-o", "out.npz").startswith("onert-py: 1 of 4")
    assert np.load("out.npz")["arr_0"].ravel().tolist() == [6, 5, 6]


def test_files_do_not_mix_along_an_open_axis(command):
    onert_py.save(traced(lambda b, x: b.add("CUMSUM", [x, 0]), (-1, 2)), "model.tflite")
    os.mkdir("in")
    for name, length in zip("abc", (1, 1, 3)):
        np.save(f"in/{name}.npy", np.ones((length, 2)))
    command("run", "model.tflite", "in", "--batch", 2, "-o", "out.npz")
    assert [np.load("out.npz")[f"arr_0/{k}"][:, 0].tolist() for k in range(3)] == [[1], [1], [1, 2, 3]]


def test_state_lasts_through_a_recording_and_no_further(capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    onert_py.save(accumulator(), "model.tflite")
    os.mkdir("in")
    for name in "ab":
        soundfile.write(f"in/{name}.wav", [0.5] * 4, 8000)
    with pytest.raises(SystemExit, match="0"):
        main(["run", "model.tflite", "in"])
    results = [line["outputs"][0]["values"] for line in lines_of(capfd.readouterr().out).values()]
    assert results == [[[10.5, 10.5], [11, 11]]] * 2


def test_labels_come_from_the_metadata(command, shared):
    os.mkdir("in")
    for name in ("chelsea.png", "coffee.png"):
        shutil.copy(shared / "inputs" / name, "in")
    command("run", shared / "models/mobilenet_v1_0.75_192_uint8.tflite", "in", "-o", "out.jsonl", "--top", 1)
    best = [line["outputs"][0]["classes"][0]["label"] for line in lines_of(Path("out.jsonl").read_text()).values()]
    assert best == ["Egyptian cat", "espresso"]
