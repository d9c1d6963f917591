"""`onert-py demo`. examples/train_digits.py makes the model and picks the digits."""

import statistics
import time
from pathlib import Path

import numpy as np

from onert_py.backend.discovery import devices
from onert_py.cli.report import duration, time_runs
from onert_py.session import Session

MODEL, DIGITS = (Path(__file__).with_name(name) for name in ("digits.tflite", "digits.npz"))
_SHADES = np.array(list(" .+#"))
_SHOWN = 8


def demo() -> None:
    """Classify handwritten digits with a small int8 CNN on every available backend."""
    with np.load(DIGITS) as stored:
        images, labels = stored["images"], stored["labels"]
    shades = _SHADES[(images[:_SHOWN, :, :, 0].astype(int) + 128) * len(_SHADES) // 256]
    for row in shades.transpose(1, 0, 2):
        print("  ".join(map("".join, row)).rstrip())
    print(f"\n{'backend':<9}{'answers':<18}{'right':<10}{'prepare':>10}{'one digit':>12}  device")
    for status in devices():
        if status.available:
            _classify(status.backend, images, labels)
        else:
            print(f"{status.backend:<9}unavailable: `onert-py devices` says why")


def _classify(backend: str, images: np.ndarray, labels: np.ndarray) -> None:
    start = time.perf_counter()
    with Session(MODEL, backends=backend, fallback=False) as session:
        prepare = time.perf_counter() - start
        answers = np.array([session.run(image[None])[0].argmax() for image in images])
        image = images[:1]
        each = statistics.median(time_runs(lambda: session.run(image), 0.1))
        shown, right = " ".join(map(str, answers[:_SHOWN])), f"{(answers == labels).sum()}/{len(labels)}"
        figures = f"{duration(prepare):>10}{duration(each):>12}"
        print(f"{backend:<9}{shown:<18}{right:<10}{figures}  {session.devices[backend].name}", flush=True)
