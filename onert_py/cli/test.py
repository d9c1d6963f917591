"""`onert-py test`"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from onert_py.cli import options
from onert_py.cli.files import made_up_inputs, read_bytes
from onert_py.cli.report import backends_of, print_json, ran_on
from onert_py.errors import ConfigError, ModelError, OnertError
from onert_py.formats import hdf5, read_source
from onert_py.formats.package import TEST_INPUTS, TEST_OUTPUTS, Folder, Zip
from onert_py.session import Session

_FLOAT32_ROUNDING = 1e-5  # of an output's largest value; it matters only where that is far above 1


def test(
    package: Annotated[Path, typer.Argument(metavar="PACKAGE", help="An nnpackage: a folder or a zip.")],
    tolerance: Annotated[float, typer.Option(min=0, help="How far a float may be off.")] = 0.001,
    json: options.Json = False,
    backends: options.Backends = None,
    threads: options.Threads = None,
    device: options.Device = None,
    fp16: options.Fp16 = None,
) -> None:
    """Check a package's outputs against those in its metadata/tc."""
    loaded = read_source(package)
    if "" in loaded.files:
        raise ConfigError(f"{str(package)!r} is a model, not a package: `onert-py pack --test` makes one")
    files = Folder(package) if package.is_dir() else Zip(read_bytes(package))
    has_data = any(files.size(name) is not None for name in (TEST_INPUTS, TEST_OUTPUTS))
    with Session(loaded, backends=backends, threads=threads, device=device, fp16=fp16) as session:
        if has_data:
            inputs, expected = (
                hdf5.read(files.read(name), name, [info.dtype for info in infos])
                for name, infos in ((TEST_INPUTS, session.inputs), (TEST_OUTPUTS, session.outputs))
            )
        else:
            inputs, expected = made_up_inputs(session.inputs), []
        pairs = zip(session.outputs, session.run(inputs), expected)
        checks = [{"name": info.name, **_compare(got, wanted, tolerance)} for info, got, wanted in pairs]
        failed = sum(not check["passed"] for check in checks)
        if json:
            print_json({"passed": not failed, "backends": backends_of(session), "outputs": checks})
        else:
            print(f"Ran on {ran_on(session)}")
            for check in checks:
                print(f"{'pass' if check['passed'] else 'FAIL'}  {check['name']!r}: {check['detail']}")
            if not has_data:
                print("The package loads and runs. It has no metadata/tc, so its outputs were not checked.")
    if failed:
        raise OnertError(f"{failed} of {len(checks)} outputs differ from {TEST_OUTPUTS}")


def _compare(got: np.ndarray, wanted: np.ndarray, tolerance: float) -> dict[str, Any]:
    if wanted.dtype.kind not in "biufc" and not got.dtype.hasobject:
        raise ModelError(f"{TEST_OUTPUTS} holds values of type {wanted.dtype}, which are not numbers")
    if got.shape != wanted.shape:
        return {"passed": False, "detail": f"shape {list(got.shape)}, expected {list(wanted.shape)}"}
    if got.dtype.kind not in "fc":
        differing = np.count_nonzero(got != wanted)
        return {"passed": not differing, "detail": f"{differing} of {got.size} values differ"}
    differs = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
    worst = np.abs(got[differs].astype(np.complex128) - wanted[differs]).max(initial=0)
    allowed = tolerance + _FLOAT32_ROUNDING * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    return {"passed": bool(worst <= allowed), "detail": f"off by {worst:.3g}, allowed {allowed:.3g}"}
