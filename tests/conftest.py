"""What all tests share: a clean environment, the backends to test, and the reference data."""

import functools
import os
import tempfile
from pathlib import Path

import pytest

import onert_py
from onert_py.cli import main

pytest_plugins = ["cuda_standin.fixtures", "simulated"]

SETTINGS = (
    *("BACKENDS", "OP_BACKEND_", "EXECUTOR", "NUM_THREADS", "FP16_ENABLE", "USE_SCHEDULER", "PROFILING_MODE"),
    *("CPU_MEMORY_PLANNER", "GRAPH_DOT_DUMP", "TRACE_FILEPATH", "TRACING_MODE", "WORKSPACE_DIR", "ONERT_LOG_ENABLE"),
)


def pytest_addoption(parser):
    parser.addoption("--backends", help="the backends to test, such as cuda,opencl (default: all that are available)")


def pytest_configure(config):
    environment, cache = pytest.MonkeyPatch(), tempfile.TemporaryDirectory()
    environment.setenv("ONERT_CACHE_DIR", cache.name)
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        environment.delenv(name)
    config.add_cleanup(environment.undo)
    config.add_cleanup(cache.cleanup)
    selected_backends(config.getoption("backends"))


@functools.cache
def selected_backends(option):
    """A backend that is asked for must be there: a run on a GPU machine must not pass by skipping it."""
    reasons = {status.backend: status.why_unavailable for status in onert_py.devices()}
    if not option:
        return [name for name, reason in reasons.items() if reason is None]
    names = option.replace(";", ",").replace(",", " ").split()
    for name in names:
        if reason := reasons.get(name, "there is no such backend"):
            raise pytest.UsageError(f"--backends: {name} is unavailable: {reason}")
    return names


def pytest_generate_tests(metafunc):
    """A test that takes `backend` runs once per selected backend, unless it lists its own."""
    if "backend" in metafunc.fixturenames and not any(
        "backend" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")
    ):
        metafunc.parametrize("backend", selected_backends(metafunc.config.getoption("backends")))


@pytest.fixture(scope="session")
def backends(request):
    """The selected backends' ids."""
    return selected_backends(request.config.getoption("backends"))


@pytest.fixture(scope="session")
def shared():
    """The folder of published models and reference data."""
    folder = Path(os.environ.get("ONERT_TEST_DATA") or Path(__file__).parents[2] / "shared")
    if not (folder / "models").is_dir():
        pytest.skip(f"no reference data in {folder}: set ONERT_TEST_DATA")
    return folder


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs a command line in an empty folder. Gives what it printed, or the message that it failed with."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code or capsys.readouterr().out

    return run
