"""nnpackages: reading, linking, and the pack and test commands."""

import json
import os
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import onert_py
from onert_py import ModelBuilder, ModelError, OnertError, Session
from onert_py.formats import hdf5, package, serialize
from onert_py.formats.packing import write_package
from small_models import accumulator, floats, three_steps, traced


@pytest.fixture(params=["package", "package.zip"])
def packed(request, tmp_path):
    """Writes a package, as a folder and as a zip. Its models are 0.tflite, 1.circle, 2.tflite, ..."""

    def write(models, manifest=(), **files):
        kinds = [("tflite", "circle")[number % 2] for number in range(len(models))]
        contents = {f"{k}.{kind}": serialize(model, kind) for k, (model, kind) in enumerate(zip(models, kinds))}
        if not isinstance(manifest, bytes):
            manifest = json.dumps({"models": list(contents), "model-types": kinds, **dict(manifest)}).encode()
        metadata = {f"metadata/{name}": data for name, data in {"MANIFEST": manifest, **files}.items()}
        write_package(contents | metadata, tmp_path / request.param)
        return tmp_path / request.param

    return write


def chain(*targets, inputs=("0:0:0",), outputs=("1:0:0",)):
    return {"pkg-inputs": inputs, "pkg-outputs": outputs, "model-connect": [{"from": "0:0:0", "to": targets}]}


def subtraction():
    return traced(lambda b, x, y: b.add("SUB", [x, y]), (2, 3), (2, 3))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_model_runs_with_the_packages_settings(packed, monkeypatch, encoding):
    manifest = json.dumps({"models": ["./0.tflite", "1.circle"], "configs": ["cfg", "unread"]}).encode(encoding)
    config = '# settings\r\n backends = "cpu" # plain\r\n\r\nOP_BACKEND_ABS=jit\r\nTRACE_FILEPATH=trace'.encode(
        encoding
    )
    path = packed([three_steps(), subtraction()], manifest, cfg=config)
    session = Session(path)
    assert session.placement == {0: "cpu", 1: "jit", 2: "cpu"} and not session._runtime.trace
    np.testing.assert_array_equal(session.run(floats(2, 3))[0], -abs(floats(2, 3) + 1))
    assert set(Session(path, backends="jit").placement.values()) == {"jit"}
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    monkeypatch.setenv("OP_BACKEND_ALLOPS", "cpu")
    assert set(pickle.loads(pickle.dumps(session)).placement.values()) == {"cpu"}


def test_connected_models_are_one_partition(packed, backend):
    links = chain("1:0:1", "2:0:0", inputs=["1:0:0", "0:0:0"], outputs=["2:0:0", "1:0:0"])
    session = Session(packed([three_steps(), subtraction(), three_steps()], links), backends=backend)
    x, y = floats(2, 3), floats(2, 3, seed=1)
    np.testing.assert_array_equal(session.run([y, x]), [-abs(1 - abs(x + 1)), y + abs(x + 1)])
    assert [info.name for info in session.inputs] == ["1:x0", "0:x0"] and len(session._executor().steps) == 1


def test_connections_convert_quantized_tensors(packed):
    b = ModelBuilder()
    x = b.input("x", (6,), "int8", 0.5, 3)
    links = chain("1:0:0", outputs=["2:0:0"])
    links["model-connect"].append({"from": "1:0:0", "to": ["2:0:0"]})
    path = packed([three_steps(), b.build(b.add("ADD", [x, x])), three_steps((6,))], links)
    assert Session(path).run(np.full((2, 3), 2.1, np.float32))[0].tolist() == [-5] * 6


def test_connected_models_keep_their_own_state(packed):
    session = Session(packed([accumulator(), accumulator()], chain("1:0:0")))
    assert [session.run([1, 1])[0][0] for _ in range(2)] == [21, 33]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (b'{"models": ["0.tflite"] "a": 1}', "not valid JSON.*line 1"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "JSON object"),
        (b" " * (package.LARGEST_TEXT + 1), "past the limit"),
        ({"models": []}, "must list 1 to"),
        ({"models": "0.tflite"}, "list of strings"),
        ({"models": ["absent"]}, "no file 'absent'"),
        ({"models": ["a\0b"]}, r"'a\\x00b'"),
        ({"models": ["metadata/MANIFEST"]}, "not a .tflite"),
        ({"models": ["../outside.tflite"]}, "outside the package"),
        ({"models": ["metadata\\..\\..\\outside.tflite"]}, "outside the package"),
        ({"models": ["/outside.tflite"]}, "outside the package"),
        ({"configs": ["../../outside.tflite"]}, "outside the package"),
        ({"configs": ["MANIFEST"]}, "line 1 of the config file"),
        ({"model-types": ["tvn"]}, "'tvn'"),
        (chain(), "input 1:0:0 must be in"),
        (chain("1:0:0", "1:0:0"), "not 2 times"),
        (chain("1:0:5"), "position 5"),
        (chain("2:0:0"), "model 2"),
        (chain("first"), "not of the form"),
        (chain("0:0:0", "1:0:0", inputs=[]), "in a circle"),
        (chain("1:0:0", outputs=[]), "pkg-outputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_package_is_refused_with_its_cause(packed, tmp_path, manifest, message):
    onert_py.save(three_steps(), tmp_path / "outside.tflite")
    with pytest.raises(OnertError, match=message):
        Session(packed([three_steps(), three_steps()], manifest))


def test_links_do_not_lead_out_of_a_folder(tmp_path):
    onert_py.save(three_steps(), tmp_path / "outside.tflite")
    write_package({package.MANIFEST: b'{"models": ["link"]}'}, tmp_path / "package")
    (tmp_path / "package/link").symlink_to("../outside.tflite")
    with pytest.raises(ModelError, match="leads outside"):
        Session(tmp_path / "package")


def test_zips(tmp_path, monkeypatch):
    def zipped(files):
        with zipfile.ZipFile(tmp_path / "package.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return (tmp_path / "package.zip").read_bytes()

    files = {"a/metadata/MANIFEST": '{"models": ["m"]}', "a/m": serialize(three_steps()), "__MACOSX/a/._m": ""}
    assert Session(zipped(files)).inputs[0].shape == (2, 3)
    monkeypatch.setattr(package, "ALWAYS_UNPACKED", 0)
    for data, message in (
        (zipped(files | {"a/m": bytes(1 << 20)}), "past the limit"),
        (zipped(files | {"b/metadata/MANIFEST": ""}), "several packages"),
        (zipped({"m": ""}), "no file 'metadata/MANIFEST'"),
        (zipped(files)[:-30], "truncated or damaged"),
    ):
        with pytest.raises(ModelError, match=message):
            Session(data)


@pytest.mark.parametrize("name", ["out", "out.zip"])
def test_pack_then_test(command, name):
    pytest.importorskip("h5py")
    os.mkdir("other")
    onert_py.save(three_steps(), "model.tflite"), onert_py.save(subtraction(), "other/model.circle")
    models = ["model.tflite", "other/model.circle"]
    assert "--connect" in command("pack", *models, "-o", name)
    options = ["--connect", "0:0:0=1:0:1", "--config", "NUM_THREADS=1", "--test"]
    assert command("pack", *models, "-o", name, *options).startswith("Wrote")
    x, y = floats(2, 3), floats(2, 3, seed=1)
    np.testing.assert_array_equal(Session(name).run([x, y])[0], y + abs(x + 1))
    assert json.loads(command("test", name, "--json"))["passed"]


def test_pack_chains_models_and_damages_nothing(command):
    onert_py.save(three_steps(), "model.tflite")
    for name in ("out", "out.zip"):
        assert command("pack", "model.tflite", "model.tflite", "-o", name).startswith("Wrote")
    failing = {
        "cannot write 'out'": ["-o", "out"],
        "cannot write 'model.tflite'": ["-o", "model.tflite"],
        "TRACE_FILEPATH": ["-o", "out.zip", "--config", "TRACE_FILEPATH=x"],
        "unknown backend": ["-o", "out.zip", "--config", "BACKENDS=tpu"],
        "names position 1": ["-o", "out.zip", "--connect", "0:0:1=1:0:0"],
    }
    for message, options in failing.items():
        assert re.match(f"onert-py: .*{message}", command("pack", "model.tflite", *options))
    assert sorted(os.listdir()) == ["model.tflite", "out", "out.zip"]
    for name in ("out", "out.zip"):
        assert Session(name).run(np.full((2, 3), 4.0))[0].tolist() == [[-4] * 3] * 2
    assert "outputs were not checked" in command("test", "out")


@pytest.mark.parametrize(("error", "passes"), [(0.0009, True), (0.0012, False), (np.nan, False)])
def test_the_tolerance(command, packed, error, passes):
    pytest.importorskip("h5py")
    x = floats(2, 3)
    data = {"tc/input.h5": hdf5.write([x], ["x"]), "tc/expected.h5": hdf5.write([error - abs(x + 1)], ["y"])}
    assert command("test", packed([three_steps()], **data)).startswith("Ran on" if passes else "onert-py: 1 of 1")


def test_hdf5_files_refer_to_no_others(tmp_path):
    h5py = pytest.importorskip("h5py")
    (tmp_path / "other").write_bytes(bytes(8))
    makers = {
        "another file": lambda group: group.create_dataset("0", (2,), "f4", external=str(tmp_path / "other")),
        "of its own": lambda group: group.update({"0": h5py.ExternalLink(str(tmp_path / "other"), "/")}),
        "past the limit": lambda group: group.create_dataset("0", (1 << 40,), "f4", chunks=True),
        "holds 0 tensors": lambda group: None,
    }
    for message, make in makers.items():
        with h5py.File(tmp_path / "input.h5", "w") as file:
            make(file.create_group("value"))
        with pytest.raises(OnertError, match=message):
            hdf5.read((tmp_path / "input.h5").read_bytes(), "input.h5", [np.float32])


@pytest.mark.parametrize("is_zipped", [False, True])
def test_onerts_own_packages(command, shared, is_zipped):
    pytest.importorskip("h5py")

    def path(name):
        folder = shared / "nnpackages"
        return Path(shutil.make_archive(name, "zip", folder, name)) if is_zipped else folder / name

    for name in ("if_dynamic", "while_dynamic"):
        assert "\npass " in command("test", path(name))
    for name in ("add", "one_op_in_tflite"):
        assert "loads and runs" in command("test", path(name))
    assert "MANIFEST is not valid JSON" in command("test", path("add_invalid_manifest"))
    assert "'FillFrom'" in command("test", path("FillFrom"))
    session = Session(path("FillFrom"), custom_ops={"FillFrom": lambda inputs, outputs, _: outputs[0].fill(3)})
    assert (session.run([np.zeros(info.shape, info.dtype) for info in session.inputs])[0] == 3).all()
