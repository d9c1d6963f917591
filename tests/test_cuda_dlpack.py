"""Arrays that are on the GPU go in and come out with no host copy, in the order of the caller's stream."""

import functools

import numpy as np
import pytest

import cuda_standin
from cuda_standin.fixtures import assert_as_on_cpu, made_up_inputs, needs_gpu, session
from gpu_cases import CASES, single
from onert_py.errors import InputError

X = np.arange(1, 6001, dtype=np.float32).reshape(60, 100)
DELAY_CYCLES = 200_000_000  # about 0.1 s


def negation(shape=X.shape, **options):
    """Warmed up, since allocating can wait for the whole device, which would hide a missing wait."""
    import cupy

    negate, zeros = session(single("NEG", shape), **options), cupy.asarray(np.zeros(shape, np.float32))
    for on_device in (False, True):
        negate.run(zeros, on_device=on_device)
    return negate


@functools.cache
def _spin():
    import cupy

    loop = f"for (long long start = clock64(); clock64() - start < {DELAY_CYCLES};);"
    return cupy.RawKernel(f'extern "C" __global__ void spin() {{ {loop} }}', "spin")


def slowly_filled(cupy, values):
    """An array that gets its values late, on the current stream. On the stand-in all work is late."""
    source, array = cupy.asarray(values), cupy.asarray(np.zeros_like(values))
    cupy.cuda.get_current_stream().synchronize()
    if cupy is not cuda_standin.cupy:
        _spin()((1,), (1,), ())
    cupy.copyto(array, source)
    return array


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_a_cupy_input_is_waited_for(gpu, own_stream, step):
    negate = negation(X[:, ::step].shape)
    with gpu.cuda.Stream(non_blocking=True) if own_stream else gpu.cuda.get_current_stream():
        for values in (X, X + 1):  # the first round also compiles CuPy's own kernels
            [y] = negate.run(slowly_filled(gpu, values)[:, ::step])
            np.testing.assert_array_equal(y, -values[:, ::step], strict=True)


def test_run_async_takes_a_gpu_array_as_it_is_at_the_call(gpu):
    negate = negation()
    with gpu.cuda.Stream(non_blocking=True) as stream:
        x, zeros = slowly_filled(gpu, X), gpu.asarray(np.zeros_like(X))
        future = negate.run_async(x)
        gpu.copyto(x, zeros)
        stream.synchronize()
    np.testing.assert_array_equal(future.result()[0], -X)


@pytest.mark.parametrize("rows", [1, 60])
def test_outputs_stay_on_the_device_and_belong_to_the_caller(gpu, rows):
    x, negate = X[:rows], negation(X[:rows].shape)
    with gpu.cuda.Stream(non_blocking=True):
        [first] = negate.run(x, on_device=True)
        [second] = negate.run(first, on_device=True)
    assert isinstance(first, gpu.ndarray)
    np.testing.assert_array_equal(first.get(), -x, strict=True)
    np.testing.assert_array_equal(second.get(), x, strict=True)


def test_no_tensor_passes_through_the_host(gpu, monkeypatch):
    negate, x, copies = negation(), gpu.asarray(X), []
    copy = gpu.cuda.runtime.memcpyAsync
    monkeypatch.setattr(gpu.cuda.runtime, "memcpyAsync", lambda *given: (copies.append(given[:3]), copy(*given)))
    [y] = negate.run(x, on_device=True)
    [(_, first_source, _), (last_destination, _, _)] = [item for item in copies if item[2] >= X.nbytes]
    assert (first_source, last_destination) == (x.data.ptr, y.data.ptr)
    np.testing.assert_array_equal(y.get(), -X)


def test_a_gpu_array_reaches_a_backend_on_the_host(gpu):
    [y] = session(single("NEG", X.shape), "cpu").run(slowly_filled(gpu, X))
    np.testing.assert_array_equal(y, -X, strict=True)


def test_a_gpu_array_of_another_type_is_refused(gpu):
    negate = negation()
    with pytest.raises(InputError, match="float64"):
        negate.run(gpu.asarray(X.astype(np.float64)))
    np.testing.assert_array_equal(negate.run(gpu.asarray(X))[0], -X)


def test_host_and_gpu_arrays_mix_and_a_bad_second_one_does_no_harm(gpu):
    model = CASES["matmul int8"]()
    product, (a, b) = session(model), made_up_inputs(model)
    with pytest.raises(InputError, match="uint8"):
        product.run([gpu.asarray(a), gpu.asarray(b.view(np.uint8))])
    for inputs in ([a, gpu.asarray(b)], [gpu.asarray(a), b], [gpu.asarray(a[::-1].copy())[::-1], gpu.asarray(b)]):
        assert_as_on_cpu(product.run(inputs), model, [a, b])


@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_an_array_on_another_gpu_is_waited_for(standin, step):
    standin(cuda_standin.card(90), cuda_standin.card(75))
    cupy, negate = cuda_standin.cupy, negation(X[:, ::step].shape, device=0)
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True):
        [y] = negate.run(slowly_filled(cupy, X)[:, ::step], on_device=True)
    assert y.device.id == 0
    np.testing.assert_array_equal(y.get(), -X[:, ::step])


@needs_gpu
@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_a_torch_input_is_waited_for(gpu, own_stream, step):
    torch = pytest.importorskip("torch")
    negate = negation(X[:, ::step].shape)
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for values in (X, X + 1):
            source, x = torch.from_numpy(values).cuda(), torch.zeros(X.shape, device="cuda")
            torch.cuda.synchronize()
            torch.cuda._sleep(DELAY_CYCLES)
            x.copy_(source)
            [y] = negate.run(x[:, ::step], on_device=True)
            np.testing.assert_array_equal(torch.from_dlpack(y).cpu().numpy(), -values[:, ::step], strict=True)


@needs_gpu
def test_torch_tensors_that_do_not_fit_are_refused(gpu):
    torch = pytest.importorskip("torch")
    negate, x = negation(), torch.from_numpy(X).cuda()
    for bad in (x.half(), x.bfloat16(), x.clone().requires_grad_()):
        with pytest.raises(InputError):
            negate.run(bad)
    np.testing.assert_array_equal(negate.run(x)[0], -X)


@needs_gpu
def test_a_jax_input_is_waited_for(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA plugin")

    @jax.jit
    def slowly(x, identity):
        power = functools.reduce(lambda product, _: product @ identity, range(30), identity)
        return x * power[0, 0]

    negate, identity = negation(), jax.numpy.eye(8192)
    for values in (X, X + 1):
        [y] = negate.run(slowly(values, identity), on_device=True)
        np.testing.assert_array_equal(jax.numpy.from_dlpack(y), -values)
