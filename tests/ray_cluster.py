"""Runs a predictor on a loopback cluster, and kills a worker midway. Then runs the manual's snippet.

Its argument is a scratch folder.
"""

import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from onert_py import Session, save
from onert_py.ray import Predictor
from photo_model import photo_classifier
from small_models import classifier, floats

folder = Path(sys.argv[1])
# Even with statistics off, Ray asks the clouds' metadata addresses where it is, unless this file exists.
(folder / "ray_bootstrap_config.yaml").write_text("{}")
os.environ |= {"HOME": str(folder), "RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1"}
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on every system, this keeps Ray from taking an outer address

import ray  # noqa: E402


class Doomed(Predictor):
    """The first worker to compute its third batch dies before it has handed it in."""

    calls = 0

    def __call__(self, batch):
        assert self.session._arguments["threads"] == 1
        result, self.calls = super().__call__(batch), self.calls + 1
        if self.calls == 3 and not (folder / "killed").exists():
            (folder / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return result | {"worker": np.full(len(batch["id"]), os.getpid())}


def add_images(batch):
    return batch | {"image": floats(400, 5, 5, 2)[batch["id"]]}


def run_snippet():
    page = Path(__file__).parents[1] / "docs/ray.md"
    Path("photos").mkdir()
    for number in range(3):
        Image.new("L", (9, 7), number * 100).save(f"photos/{number}.png")
    save(photo_classifier(), "model.tflite")
    exec(re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1], {})


os.chdir(folder)
with tempfile.TemporaryDirectory() as sockets:  # their paths must be short
    ray.init(
        "local",
        num_cpus=2,
        num_gpus=0,
        object_store_memory=100 << 20,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=sockets,
    )
    try:
        arguments = Session(classifier(), backends="jit"), "image", "scores"
        rows = ray.data.range(400, override_num_blocks=8).map_batches(add_images)
        pool = ray.data.ActorPoolStrategy(size=1)
        rows = rows.map_batches(Doomed, fn_constructor_args=arguments, batch_size=50, compute=pool, num_cpus=1)
        np.savez(folder / "result.npz", **rows.materialize().take_batch(1000))
        run_snippet()
    finally:
        ray.shutdown()
