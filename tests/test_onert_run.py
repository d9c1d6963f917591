"""The onert_run command."""

import csv
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import onert_py
from onert_py import ModelBuilder
from onert_py.cli.onert_run import main
from small_models import accumulator, floats, three_steps, traced


@pytest.fixture
def onert_run(capsys, monkeypatch, tmp_path):
    """Gives what the command printed, or the message that it failed with."""
    monkeypatch.chdir(tmp_path)
    onert_py.save(three_steps(), "model.tflite")

    def run(*arguments):
        try:
            main(arguments)
        except SystemExit as ended:
            return ended.code or capsys.readouterr().out
        return capsys.readouterr().out

    return run


def test_the_output_is_onerts(onert_run):
    rule = "=" * 35
    assert re.sub(r"\d+\.\d{3} ms", "T", onert_run("model.tflite", "-r", "3")).splitlines() == [
        *("Model Filename model.tflite", rule, "MODEL_LOAD   takes T", "PREPARE      takes T", "EXECUTE      takes T"),
        *("- MEAN     :  T", "- MAX      :  T", "- MIN      :  T", "- GEOMEAN  :  T", rule),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_the_report(onert_run, monkeypatch):
    monkeypatch.setenv("BACKENDS", "cpu")
    onert_py.save(three_steps(), "=1+1.circle")
    output = onert_run("--nnpackage", "=1+1.circle", "-m", "1", "-g", "0", "-p", "-v", "1")
    assert "... warmup 1 takes" in output and re.search(r"PSS\n- MODEL_LOAD   takes [1-9]\d+ kb", output)
    [row] = csv.DictReader(Path("onert_run-=1+1.circle-cpu.csv").read_text().splitlines())
    assert list(row.values())[:2] == ["'=1+1.circle", "cpu"] and int(row["Peak_HWM"]) >= int(row["Prepare_RSS"]) > 0
    assert list(row)[2:9] == [
        *("ModelLoad_Time", "Prepare_Time", "Execute_Time_Min", "Execute_Time_Max", "Execute_Time_Mean"),
        *("ModelLoad_RSS", "Prepare_RSS"),
    ]


def test_raw_files(onert_run):
    onert_run("model.tflite", "--shape_prepare", "[0, [5]]", "--dump_input:raw", "in", "--dump:raw", "out", "-r", "2")
    x = np.fromfile("in.0", np.float32)
    assert x.shape == (5,) and np.fromfile("out.0", np.float32).tolist() == (-abs(x + 1)).tolist()
    onert_run("model.tflite", "--shape_run", "[0, [1, 5]]", "--load:raw", "in", "--dump:raw", "again")
    assert Path("again.0").read_bytes() == Path("out.0").read_bytes()
    assert "'in.0' has 20 bytes" in onert_run("model.tflite", "--load:raw", "in")


def test_every_run_takes_place(onert_run):
    onert_py.save(accumulator(), "model.tflite")
    np.float32([1, 2]).tofile("in.0")
    onert_run("model.tflite", "--load:raw", "in", "--dump:raw", "out", "-w", "2", "-r", "3", "--t", "10")
    assert np.fromfile("out.0", np.float32).tolist() == [15, 20]


def test_hdf5_files(onert_run):
    h5py = pytest.importorskip("h5py")
    model = traced(lambda b, x, k: [b.add("NEG", [x]), b.add("LOGICAL_NOT", [k])], (1, 3), np.array([True]))
    onert_py.save(model, "model.tflite")
    with h5py.File("in.h5", "w") as file:
        file["value/0"], file["value/1"] = floats(4, 3).astype(">f4"), np.uint8([1, 0])
    onert_run("model.tflite", "-l", "in.h5", "-d", "out.h5", "--output_shape", "[1, [2, 1]]")
    with h5py.File("out.h5") as file:
        assert [file[f"value/{k}"].dtype for k in "01"] == [">f4", "u1"] and list(file["name"].attrs) == ["0", "1"]
        assert (file["value/0"][()] == -floats(4, 3)).all() and file["value/1"][()].tolist() == [[0], [1]]


def test_floats_for_a_quantized_model(onert_run):
    b = ModelBuilder()
    x = b.input("x", (2,), "int8", 0.5, 3)
    onert_py.save(b.build(b.add("ADD", [x, x])), "model.tflite")
    np.float32([1.1, -4]).tofile("in.0")
    onert_run("model.tflite", "--force_float", "--load:raw", "in", "--dump:raw", "out")
    assert np.fromfile("out.0", np.float32).tolist() == [2, -8]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--color"], "unrecognized"),
        (["-r", "0"], "--num_runs"),
        (["--nnpackage", "other"], "one model"),
        (["--shape_run", "[1, [2]]"], "indices below 1"),
        (["--shape_run", "[0, [-2]]"], "--shape_run"),
        (["--shape_prepare", "{"], "--shape_prepare"),
        (["--shape_prepare", "h5"], "needs --load"),
        (["--output_sizes", "[0, 20]"], "24 bytes"),
        (["--output_shape", "[0, [5]]"], "6 values"),
        (["--load", "absent.h5"], "absent.h5"),
        (["--load", "model.tflite"], "model.tflite|h5py"),
        (["--dump:raw", "absent/out"], "cannot write"),
        (["--signature", "absent"], "unknown signature"),
        (["-q", "uint8"], "does not quantize"),
    ],
)
def test_bad_arguments_give_one_message(onert_run, arguments, message):
    assert re.fullmatch(f"onert_run: .*({message}).*", onert_run("model.tflite", *arguments))
