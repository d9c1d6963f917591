"""The predictor, alone and on a local Ray cluster."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from onert_py import ConfigError, InputError, Session
from onert_py.ray import Predictor
from small_models import accumulator, classifier, floats, traced


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("row", [(5, 5, 2), (1, 5, 5, 2)])
def test_rows_give_what_single_runs_give(count, row):
    session, images = Session(classifier(), backends="cpu"), floats(count, *row).astype(np.float64)
    predictor = Predictor(pickle.loads(pickle.dumps(session)), "image", "scores", batch=3)
    result = predictor({"id": np.arange(count), "image": images})
    assert list(result) == ["id", "scores"] and set(predictor.session.placement.values()) == {"cpu"}
    wanted = np.float32([session.run(image.reshape(1, 5, 5, 2))[0][0] for image in images]).reshape(count, 3)
    np.testing.assert_allclose(result["scores"], wanted, atol=1e-5, strict=True)


def test_rows_share_no_state():
    [result] = Predictor(accumulator())({"any": np.ones((3, 2))}).values()
    assert result.tolist() == [[11, 11]] * 3


def test_rows_of_different_shapes():
    predictor = Predictor(traced(lambda b, x: b.add("CUMSUM", [x, 0]), (-1,)), outputs=["sums"], keep_inputs=True)
    result = predictor({"x0": np.fromiter(map(np.ones, (1, 3, 2)), object)})
    assert [row.tolist() for row in result["sums"]] == [[1], [1, 2, 3], [1, 2]] and "x0" in result


def test_columns_are_checked():
    model, x = traced(lambda b, x, y: b.add("SUB", [x, y], b.operand("float32", name="out")), (1,), (1,)), floats(4)
    assert Predictor(model, {"x1": "b"}, batch=2)({"b": x, "x0": x * 2})["out"].tolist() == x.tolist()
    for batch, message in (({"x0": x}, "no column 'x1'"), ({"x0": x, "x1": x, "out": x}, "'out' already")):
        with pytest.raises(InputError, match=message):
            Predictor(model)(batch)
    for arguments in ({"inputs": ["a"]}, {"outputs": {"z": "a"}}, {"batch": 0}):
        with pytest.raises(ConfigError):
            Predictor(model, **arguments)


def test_no_row_is_lost_when_a_worker_is_killed(tmp_path):
    parquet, _ = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("ray")
    script = Path(__file__).with_name("ray_cluster.py")
    environment = os.environ | {"PYTHONPATH": str(script.parent)}
    ended = subprocess.run([sys.executable, script, tmp_path], env=environment, capture_output=True, timeout=600)
    assert ended.returncode == 0, ended.stderr.decode()[-4000:]
    result, session = np.load(tmp_path / "result.npz"), Session(classifier(), backends="cpu")
    assert sorted(result["id"]) == list(range(400))
    np.testing.assert_allclose(result["scores"], session.run(floats(400, 5, 5, 2)[result["id"]])[0], atol=1e-4)
    killed = int((tmp_path / "killed").read_text())
    assert killed in result["worker"] and len(set(result["worker"])) > 1
    table = parquet.read_table(tmp_path / "scores")
    assert (table.column_names, table.num_rows) == (["path", "scores"], 3)


def test_importing_loads_nothing_heavy():
    code = "import sys, onert_py.compat.litert, onert_py.compat.onert, onert_py.ray; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ray", "h5py", "PIL", "typer", "llvmlite", "pyopencl", "cupy", "ai_edge_litert"} & set(modules)
