"""The stand-in itself: it has the real libraries' interface, and it catches planted faults."""

import ctypes
import dataclasses
import enum
import inspect
import re

import numpy as np
import pytest

import cuda_standin
from cuda_standin import Fault, card
from cuda_standin.fixtures import HAS_GPU, contraction, cuda_generator, session, wrong_tiles
from gpu_cases import convolution, single
from kernels_cl.trial import Trial
from onert_py.errors import BackendError

without_gpu = pytest.mark.skipif(HAS_GPU, reason="about the stand-in, and there is a real GPU")

# ---- The interface


def parameters(function):
    """[(name, whether it has a default)]. Cython gives some signatures only in the docstring."""
    try:
        found = [(p.name, p.default is not p.empty) for p in inspect.signature(function).parameters.values()]
    except ValueError:
        items = re.search(r"\((.*?)\)", function.__doc__)[1].split(", ")
        found = [(item.partition("=")[0].split()[-1], "=" in item) for item in items if item not in ("", "*")]
    return [item for item in found if item[0] != "self"]


def differences(ours, real, path):
    """Whatever can be written for our module or class must mean the same to the real one."""
    if isinstance(ours, int):
        yield from [f"{path} is {real!r}"] * (ours != real)
    elif isinstance(ours, enum.EnumType):
        for member in ours:
            yield from differences(member, getattr(real, member.name, None), f"{path}.{member.name}")
    elif dataclasses.is_dataclass(ours):
        yield from (f"{path}.{f.name} does not exist" for f in dataclasses.fields(ours) if not hasattr(real, f.name))
    elif inspect.isclass(ours) and issubclass(ours, Exception):
        yield from [f"{path} has another base"] * (not issubclass(real, ours.__base__))
    else:
        if callable(ours) and (own := parameters(ours)):
            theirs = parameters(real)
            if own != theirs[: len(own)] or not all(optional for _, optional in theirs[len(own) :]):
                yield f"{path} takes {theirs}"
        for name, member in {} if inspect.isfunction(ours) else vars(ours).items():
            is_ours = isinstance(member, int) or getattr(member, "__module__", None) == module_of(ours)
            if (name.startswith("_") and not name.startswith(("__dlpack", "__enter"))) or not is_ours:
                continue
            if hasattr(real, name):
                yield from differences(member, getattr(real, name), f"{path}.{name}")
            else:
                yield f"{path}.{name} does not exist"


def module_of(item):
    return inspect.getmodule(item).__name__


@pytest.mark.parametrize("name", cuda_standin.MODULES)
def test_names_and_signatures_are_the_installed_libraries(name):
    assert not list(differences(cuda_standin.MODULES[name], pytest.importorskip(name), name))


def test_a_name_or_signature_of_our_own_is_noticed(monkeypatch):
    real, ours = pytest.importorskip("cupy.cuda"), cuda_standin.cupy_cuda
    monkeypatch.setattr(ours.Graph, "update", ours.Graph.launch, raising=False)
    monkeypatch.setattr(ours.Stream, "record", ours.Stream.wait_event)
    assert list(differences(ours, real, "")) == [
        ".Graph.update does not exist",
        ".Stream.record takes [('event', True)]",
    ]


# ---- Faults planted in the real kernels

# (core, feed, pattern, replacement, the stand-in's complaint or None for wrong results)
KERNEL_FAULTS = {
    "no barriers": ("scalar", "local", r"__syncthreads\(\)", "(void)0", "race"),
    "no wait for the previous kernel": ("scalar", "direct", r"griddepcontrol\.wait;", "", "griddepcontrol.wait"),
    "no wait for copies": ("mma", "pipelined", r"cp\.async\.wait_group \S+;", "", "cp.async was waited for"),
    "swapped fragments": ("mma", "direct", r"\{%4, %5, %6, %7\}", "{%4, %6, %5, %7}", None),
    "unsigned bytes": ("mma", "direct", '#define BYTE "s8"', '#define BYTE "u8"', None),
    "no proxy fence": ("wgmma", "pipelined", r"fence\.proxy\.async[^;]*;", "", "fence.proxy.async"),
    "no fence for sums": ("wgmma", "pipelined", r"wgmma\.fence[^;]*;", "", "wgmma.fence"),
    "no wait for the last sums": ("wgmma", "pipelined", r"wgmma\.wait_group\.sync\.aligned 0;", "", None),
    "another swizzle": ("wgmma", "pipelined", "1ull << 62", "2ull << 62", None),
}


@without_gpu
@pytest.mark.parametrize("fault", KERNEL_FAULTS)
def test_a_fault_in_a_template_is_caught(gpu, plant, fault):
    core, feed, pattern, replacement, complaint = KERNEL_FAULTS[fault]
    generator = cuda_generator()
    kernel, setting, kinds = contraction(convolution("int8", (1, 4, 4, 48), 17, 3), generator.target)
    trial = Trial(kernel, setting, [kinds["scalar", "direct"][0], kinds[core, feed][0]])
    plant(pattern, replacement)
    if complaint:
        with pytest.raises(Fault, match=complaint):
            wrong_tiles(generator, trial)
    else:
        assert wrong_tiles(generator, trial) == trial.tiles[1:]


# ---- Faults planted in the real host code


@without_gpu
def test_a_missing_wait_gives_wrong_results(gpu, monkeypatch):
    negate, x = session(single("NEG", (5,))), np.ones(5, np.float32)
    negate.run(x)
    monkeypatch.setattr(gpu.cuda.Stream, "synchronize", lambda stream: None)
    assert not np.array_equal(negate.run(x + 1)[0], -x - 1)


@without_gpu
def test_a_missing_wait_for_the_callers_stream_gives_wrong_results(gpu, monkeypatch):
    negate, x = session(single("NEG", (5,))), np.ones(5, np.float32)
    monkeypatch.setattr(gpu.cuda.Stream, "wait_event", lambda stream, event: None)
    assert not np.array_equal(negate.run(gpu.asarray(x))[0], -x)


# ---- Small kernels, each of which breaks one rule


class Kernel:
    """`body` sees `t`, the thread's number; `out`, 256 words; and `shared`, 256 words."""

    def __init__(self, body):
        import cupy
        from cuda.bindings import driver

        from onert_cuda.compiler import compile_kernels

        self.out, self.stream = cupy.empty((256,), np.uint32), cupy.cuda.Stream(non_blocking=True)
        text = f"""ENTRY(64) k(uint* out) {{
            LOCAL_MEMORY(memory, 64);
            uint *shared = (uint*)memory, t = THREAD;
            {body}
        }}"""
        [cubin] = compile_kernels({"k": text}, cuda_generator().target.arch)
        _, self.module = driver.cuModuleLoadData(cubin.image)
        _, self._function = driver.cuModuleGetFunction(self.module, b"k")

    def launch(self, types=(ctypes.c_void_p,), **changes):
        from cuda.bindings import driver

        config = driver.CUlaunchConfig()
        settings = {f"{kind}Dim{axis}": 1 for kind in ("grid", "block") for axis in "XYZ"}
        settings |= {"blockDimX": 64, "sharedMemBytes": 1024, "hStream": self.stream.ptr}
        for name, value in (settings | changes).items():
            setattr(config, name, value)
        driver.cuLaunchKernelEx(config, self._function, ((self.out.data.ptr,) * len(types), types), 0)

    def run(self, **changes):
        self.launch(**changes)
        self.stream.synchronize()
        return self.out.get()

    def capture(self):
        self.stream.begin_capture()
        self.launch()
        return self.stream.end_capture()


@pytest.mark.parametrize("transposed", [False, True])
def test_ldmatrix_deals_out_matrices(gpu, transposed):
    """On a real GPU, this checks the layout that the stand-in is held to."""
    body = f"""for (int k = t; k < 512; k += 32) ((ushort*)shared)[k] = k;
        BARRIER();
        uint* r = out + 4 * t;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4{".trans" * transposed}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
            : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"((uint)__cvta_generic_to_shared(memory + 2 * t)));"""
    by_lane = Kernel(body).run(blockDimX=32)[:128].view(np.uint16).reshape(8, 4, 4, 2)  # row, pair, matrix, half
    matrices = np.arange(512).reshape(4, 8, 16)[..., :8]
    np.testing.assert_array_equal(
        by_lane.transpose(2, 0, 1, 3).reshape(4, 8, 8), matrices.mT if transposed else matrices
    )


@without_gpu
@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("out[t + 193] = 0;", "out of bounds: store"),
        ("out[t] = out[(int)t - 1];", "out of bounds: load"),
        ("shared[t + 193] = 0;", "out of bounds.*shared memory"),
        ("*(uint4*)(out + 2) = make_uint4(0, 0, 0, 0);", "misaligned"),
        ("*(uint2*)(shared + 2 * t + 1) = make_uint2(t, t);", "misaligned"),
        ("const uint4 v = *(uint4*)(out + 2); shared[t] = v.x;", "misaligned"),
        ("shared[t] = t; out[t] = shared[t ^ 1];", "race"),
        ("out[t] = shared[t ^ 32]; shared[t] = t;", "race"),
        ("if (t < 32) BARRIER();", "divergent barrier"),
        ("if (t % 2) out[t] = __shfl_xor_sync(~0u, t, 1);", "divergent warp instruction"),
    ],
)
def test_a_faulty_kernel_is_caught(gpu, body, complaint):
    with pytest.raises(Fault, match=complaint):
        Kernel(body).run()


@without_gpu
def test_an_instruction_that_the_architecture_lacks_is_refused(standin):
    standin(card(75))
    with pytest.raises(BackendError, match=r"cp\.async\.commit_group for sm_75"):
        Kernel('asm volatile("cp.async.commit_group;");')


@without_gpu
@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"types": (ctypes.c_uint32,)}, "widths"),
        ({"types": (ctypes.c_void_p,) * 2}, "count"),
        ({"gridDimX": 0}, "limits"),
        ({"gridDimY": 65536}, "limits"),
        ({"blockDimX": 128}, "launch bounds"),
        ({"sharedMemBytes": (48 << 10) + 1}, "more shared memory"),
    ],
)
def test_a_faulty_launch_is_caught(gpu, changes, complaint):
    kernel = Kernel("out[t] = t;")
    np.testing.assert_array_equal(kernel.run()[:64], np.arange(64))
    with pytest.raises(Fault, match=complaint):
        kernel.run(**changes)


@without_gpu
def test_what_a_capture_forbids_is_caught(gpu):
    kernel, pageable, runtime = Kernel("out[t] = t;"), np.zeros(1), gpu.cuda.runtime
    with pytest.raises(Fault, match="default stream"):
        gpu.cuda.get_current_stream().begin_capture()
    kernel.stream.begin_capture()
    copy = (kernel.out.data.ptr, pageable.ctypes.data, 8, runtime.memcpyDefault, kernel.stream.ptr)
    for action in (kernel.stream.synchronize, kernel.stream.begin_capture, lambda: runtime.memcpyAsync(*copy)):
        with pytest.raises(Fault, match="during a capture"):
            action()


@without_gpu
@pytest.mark.parametrize("freed", ["memory", "module"])
def test_a_graph_that_outlives_what_it_uses_is_caught(gpu, freed):
    kernel = Kernel("out[t] = t;")
    graph = kernel.capture()
    graph.launch(kernel.stream)
    if freed == "memory":
        del kernel.out
    else:
        cuda_standin.driver.cuModuleUnload(kernel.module)
    with pytest.raises(Fault, match="was freed"):
        graph.launch(kernel.stream)


@without_gpu
def test_an_array_dropped_while_another_stream_uses_it_is_caught(gpu):
    kernel = Kernel("out[t] = t;")
    kernel.launch()
    del kernel.out
    with pytest.raises(Fault, match="another stream still used it"):
        kernel.stream.synchronize()


@without_gpu
def test_a_launch_on_the_wrong_device_is_caught(standin):
    standin(card(90), card(90))
    kernel = Kernel("out[t] = t;")
    with cuda_standin.cupy.cuda.Device(1), pytest.raises(Fault, match="current device"):
        kernel.launch()
