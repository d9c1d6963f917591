"""The opencl backend's host side: devices, limits, memory, and processes."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import onert_py
from gpu_cases import CASES
from kernels_cl.tuner import tune
from onert_opencl import devices, kernel_generator, tensor_builder
from onert_opencl.config import OpenClConfig
from onert_opencl.driver import build_options
from onert_opencl.kernel_generator import OpenClKernelGenerator
from onert_opencl.pocl import is_pocl_cpu
from onert_py import ModelBuilder, Session
from onert_py.backend.contract import Options

GPU, CPU = cl.device_type.GPU, cl.device_type.CPU
OCLGRIND_ICD = next(Path("/usr").glob("lib/oclgrind/liboclgrind-rt-icd.so"), None)


def initialized(**options):
    config = OpenClConfig(Options(**options))
    assert config.initialize() is None
    return config


class Platform:
    name, version = "Made up", "OpenCL 1.2"

    def __init__(self, *devices):
        self.devices = devices
        for device in devices:
            device.platform = self

    def get_devices(self):
        if not self.devices:
            raise cl.LogicError("the driver found no hardware")
        return self.devices


def made_up(name, kind=GPU, units=8, unified=False, **limits):
    fields = {
        **{"available": True, "compiler_available": True, "endian_little": True, "driver_version": "1"},
        **{"max_work_group_size": 1024, "max_work_item_sizes": [1024] * 3, "local_mem_size": 48 << 10},
        **{"mem_base_addr_align": 4096, "native_vector_width_float": 1, "single_fp_config": 0, "extensions": ""},
    }
    return SimpleNamespace(
        name=name, type=kind, max_compute_units=units, host_unified_memory=unified, **fields | limits
    )


@pytest.fixture
def install(monkeypatch):
    monkeypatch.delenv("ONERT_OPENCL_TILES", raising=False)
    return lambda *platforms: monkeypatch.setattr(cl, "get_platforms", lambda: platforms)


@pytest.fixture
def workstation(install):
    nvidia = Platform(made_up("RTX 3060", units=28), made_up("RTX 4090 ", units=128))
    others = made_up("Xeon", CPU, 256, True), made_up("Iris", units=192, unified=True), made_up("Off", available=False)
    install(Platform(), Platform(*others), nvidia, nvidia)


def test_the_default_is_the_largest_discrete_gpu(workstation):
    config = initialized()
    assert [device.name for device in config.devices()] == ["Xeon", "Iris", "RTX 3060", "RTX 4090"]
    assert config.device.name == "RTX 4090"


@pytest.mark.parametrize(("wanted", "name"), [("0", "Xeon"), ("2", "RTX 3060"), ("iris", "Iris"), ("3060", "RTX 3060")])
def test_a_device_is_chosen_by_index_or_name(workstation, wanted, name):
    assert initialized(device=wanted).cl_device.name == name


@pytest.mark.parametrize("wanted", ["4", "radeon"])
def test_a_wrong_device_is_refused_with_the_list(workstation, monkeypatch, wanted):
    monkeypatch.setenv("ONERT_DEVICE", wanted)
    with pytest.raises(onert_py.OnertError, match=f"no device matches '{wanted}'; there are 0: Xeon, 1: Iris"):
        Session(CASES["softmax"](), backends="opencl")


def test_no_driver_says_what_to_install(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", Platform().get_devices)
    assert "onert-py[pocl]" in OpenClConfig(Options()).initialize()


@pytest.mark.parametrize(
    ("name", "kind", "family"),
    [
        ("Mali-G78", GPU, "register"),
        ("QUALCOMM Adreno(TM)", GPU, "register"),
        ("Xeon", CPU, "register"),
        ("gfx90a", GPU, "local"),
    ],
)
def test_the_tile_family_suits_the_device_unless_it_is_forced(install, monkeypatch, name, kind, family):
    install(Platform(made_up(name, kind)))
    assert initialized().target().family == family
    for forced in ("local", "register"):
        monkeypatch.setenv("ONERT_OPENCL_TILES", forced)
        assert initialized().target().family == forced
    monkeypatch.setenv("ONERT_OPENCL_TILES", "big")
    with pytest.raises(onert_py.OnertError, match="ONERT_OPENCL_TILES is 'big'"):
        initialized().target()


def test_limits_come_from_the_device(install):
    install(Platform(made_up("Small", units=3, max_work_item_sizes=[96, 1, 1], local_mem_size=8192)))
    target = initialized().target()
    assert (target.units, target.max_threads, target.alignment) == (3, 64, 512)
    assert 8000 < target.local_bytes <= 8192


def test_dot_product_instructions_are_used_where_the_device_has_them():
    def nvidia(*capability):
        fields = dict(zip(("compute_capability_major_nv", "compute_capability_minor_nv"), capability))
        return made_up("", extensions="cl_nv_device_attribute_query", **fields)

    assert "-DHAS_DP4A" in build_options(nvidia(6, 1))
    assert "-DHAS_DP4A" not in build_options(nvidia(6, 0))
    assert "-cl-std=CL3.0" in build_options(made_up("", extensions="cl_khr_integer_dot_product", version="OpenCL 3.0"))


def run_python(code, **environment):
    environment = {name: value for name, value in (os.environ | environment).items() if value is not None}
    child = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=environment,
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert child.returncode == 0, child.stderr
    return child.stdout


@pytest.mark.skipif(not OCLGRIND_ICD, reason="Oclgrind, which plays NVIDIA's library here, is not installed")
def test_nvidias_library_is_found_though_no_file_registers_it(tmp_path):
    (tmp_path / devices.NVIDIA_LIBRARY).symlink_to(OCLGRIND_ICD)
    code = "from onert_opencl.devices import all_devices; print([device.name for device in all_devices()])"
    assert "Oclgrind" in run_python(code, LD_LIBRARY_PATH=str(tmp_path), OCL_ICD_FILENAMES=None, OCL_ICD_VENDORS=None)


@pytest.fixture
def device(backends):
    if "opencl" not in backends:
        pytest.skip("opencl is not among the backends")
    return initialized().cl_device


@pytest.fixture
def pocl(device):
    if not is_pocl_cpu(device):
        pytest.skip("the device is not PoCL's")
    return device


def two_layers():
    """Two products, so that a tensor lies between kernels, and a gather, which can fault."""
    builder, rng = ModelBuilder(), np.random.default_rng(0)
    y, rows = builder.input("x", (40, 24)), builder.input("rows", (5,), "int32")
    for _ in range(2):
        y = builder.add("FULLY_CONNECTED", [y, rng.standard_normal((24, 24), np.float32), None])
    return builder.build([y, builder.add("GATHER", [y, rows])])


def inputs(seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((40, 24), np.float32), rng.integers(0, 40, 5, np.int32)]


def error_of(outputs, seed=0):
    wanted = Session(two_layers(), backends="cpu").run(inputs(seed))
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outputs, wanted, strict=True))


def opencl(**options):
    return Session(two_layers(), backends="opencl", fallback=False, **options)


@pytest.mark.parametrize("unified", [True, False], ids=["zero-copy", "staged"])
def test_both_ways_to_the_device(device, monkeypatch, unified):
    monkeypatch.setattr(tensor_builder, "shares_host_memory", lambda device: unified)
    session, copies, enqueue_copy = opencl(), [], cl.enqueue_copy
    session.run(inputs())
    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_copy", lambda *args, **options: copies.append(1) or enqueue_copy(*args, **options))
        first = session.run(inputs(1))
    assert len(copies) == (0 if unified else 2)

    with pytest.raises(onert_py.InputError, match="GATHER"):
        session.run([inputs()[0], np.full(5, 40, np.int32)])
    assert error_of(session.run(inputs(2)), 2) < 1e-5
    assert error_of(first, 1) < 1e-5


def test_threads_share_a_session(device):
    session = opencl()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session.run, map(inputs, range(40))))
    assert max(map(error_of, results, range(40))) < 1e-5


def test_fp16_enable_stores_halves(device, monkeypatch):
    monkeypatch.setenv("FP16_ENABLE", "1")
    assert 1e-5 < error_of(opencl().run(inputs())) < 3e-3
    assert error_of(opencl(fp16=False).run(inputs())) < 1e-5


def test_threads_limit_a_cpu_device(pocl, monkeypatch):
    units, enqueue = set(), cl.enqueue_nd_range_kernel

    def recording(queue, *launch):
        units.add(queue.device.max_compute_units)
        return enqueue(queue, *launch)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", recording)
    assert error_of(opencl(threads=1).run(inputs())) < 1e-5
    assert units == {1}


def test_other_drivers_start_from_cached_binaries(device, monkeypatch, tmp_path):
    monkeypatch.setenv("ONERT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_generator, "PoclKernelGenerator", OpenClKernelGenerator)
    built, build = [], kernel_generator.build
    monkeypatch.setattr(kernel_generator, "build", lambda device, code: built.append(type(code)) or build(device, code))
    for _ in range(2):
        assert error_of(opencl().run(inputs())) < 1e-5
    assert built == [str, bytes, bytes]


@pytest.fixture
def allow_kernels(device, monkeypatch, tmp_path):
    """Sets how many work-items the driver allows each kernel. Gives the group sizes that are then launched."""
    sizes, enqueue = set(), cl.enqueue_nd_range_kernel
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lambda *launch: sizes.add(launch[3][0]) or enqueue(*launch))
    monkeypatch.setenv("ONERT_OPENCL_TILES", "local")
    monkeypatch.setenv("ONERT_CACHE_DIR", str(tmp_path))
    return lambda most: monkeypatch.setattr(OpenClKernelGenerator, "most_threads", lambda *_: most) or sizes


def test_groups_shrink_to_a_kernels_own_limit(allow_kernels):
    sizes = allow_kernels(48)
    assert error_of(opencl().run(inputs())) < 1e-5
    assert max(sizes) <= 48


def test_the_tuner_passes_over_groups_that_are_too_large(allow_kernels):
    sizes = allow_kernels(128)
    [outcome] = tune(initialized().kernel_generator(), CASES["transpose"]().graphs[0], candidates=3)
    assert max(sizes) <= 128
    assert [tile.threads for tile in outcome.rejected] == [256]


def test_a_tensor_beyond_the_largest_buffer_falls_back(device, monkeypatch):
    monkeypatch.setattr(cl.Device, "max_mem_alloc_size", 1000)
    assert set(Session(two_layers(), backends="opencl").placement.values()) == {"cpu"}
    with pytest.raises(onert_py.OnertError, match="largest buffer, which is 1000 bytes"):
        opencl()


def test_a_block_beyond_the_largest_buffer_is_refused(device, monkeypatch):
    monkeypatch.setattr(cl.Device, "max_mem_alloc_size", 40 * 24 * 4)
    with pytest.raises(onert_py.OnertError, match=r"would take \d+ bytes, and the largest buffer on"):
        opencl()


def test_a_compiler_error_is_ours(device, monkeypatch, tmp_path):
    monkeypatch.setenv("ONERT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_generator, "prelude", lambda target: "#error planted\n")
    with pytest.raises(onert_py.OnertError, match=r"(?s)OpenCL failed.*planted"):
        opencl()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_gets_an_error_and_ends(device):
    output = run_python("""
        import gc, os, signal, sys, onert_py
        from test_opencl import error_of, inputs, opencl, two_layers
        session = opencl()
        session.run(inputs())
        if os.fork() == 0:
            signal.alarm(60)
            for attempt in (lambda: session.run(inputs()), opencl):
                try:
                    attempt()
                except onert_py.OnertError as error:
                    print(error)
            session.close()
            gc.collect()
            sys.exit(int(error_of(onert_py.Session(two_layers()).run(inputs())) > 1e-5))
        assert os.wait()[1] == 0
        assert error_of(session.run(inputs())) < 1e-5
    """)
    assert output.count("opencl does not survive a fork") == 2


def test_pocl_without_a_linker_is_unavailable(pocl, tmp_path):
    code = """
        import onert_py, test_opencl
        try:
            test_opencl.opencl().run(test_opencl.inputs())
        except onert_py.OnertError as error:
            print(error)
    """
    assert "PoCL links kernels with `ld`" in run_python(code, PATH=str(tmp_path), POCL_CACHE_DIR=str(tmp_path))


def test_pocl_from_pip_needs_the_c_libraries_too(pocl, monkeypatch, tmp_path):
    pytest.importorskip("pocl_binary_distribution")
    monkeypatch.setattr("onert_opencl.pocl.SYSTEM", tmp_path)
    for library in ("lib/gcc/x86_64-linux-gnu/12/libgcc.a", "lib64/libc.so"):
        assert "libc6-dev" in OpenClConfig(Options()).initialize()
        (tmp_path / library).parent.mkdir(parents=True)
        (tmp_path / library).touch()
    initialized()


def test_tensor_cores_are_dropped_if_the_driver_cannot_build_them(pocl, monkeypatch, caplog):
    """PoCL, passed off as an NVIDIA card, cannot build PTX."""
    monkeypatch.setenv("ONERT_OPENCL_TILES", "local")
    monkeypatch.setattr(devices, "nvidia_arch", lambda device: 80)
    model = CASES["conv int8 deep"]()
    x = np.random.default_rng(0).integers(-128, 128, model.graphs[0].inputs[0].shape, np.int8)
    [got] = Session(model, backends="opencl", fallback=False).run(x)
    np.testing.assert_array_equal(got, Session(model, backends="cpu").run(x)[0])
    assert "cannot build tensor-core kernels" in caplog.text


@pytest.mark.parametrize("network", ["mobilenet_v2", "resnet50"])
def test_a_discrete_device_gets_no_overlapping_sub_buffers(device, monkeypatch, network):
    from networks import build_model  # not above, since child processes import this file without the benchmarks

    monkeypatch.setattr(tensor_builder, "shares_host_memory", lambda device: False)
    model, x = build_model(network, "int8", 1, small=True)
    session = Session(model, backends="opencl", fallback=False)
    np.testing.assert_array_equal(session.run(x)[0], Session(model, backends="cpu").run(x)[0])
    context = session._executor().steps[0].sequence.tensors.new_context()
    in_arena = {place: buffer for place, buffer in context._buffers.items() if place.space == "arena"}
    assert all(buffer.associated_memobject is None and buffer.size >= p.nbytes for p, buffer in in_arena.items())
    assert len(set(in_arena.values())) < len(in_arena)
