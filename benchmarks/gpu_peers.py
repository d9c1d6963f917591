"""The benchmark's networks in other frameworks, each as a function from a NumPy input to a NumPy result.

Each gets its usual best: channels last, its own fused layer norm and attention, page-locked staging, and no TF32,
since the comparison is at equal precision.
"""

import os

import numpy as np


class _Constants:
    """Converts each weight once, so that tracing and graph capture find it on the device."""

    def __init__(self, convert):
        self._convert, self.values, self._next = convert, [], 0

    def restart(self):
        self._next = 0

    def __call__(self, array):
        if self._next == len(self.values):
            self.values.append(self._convert(array))
        self._next += 1
        return self.values[self._next - 1]


class TorchLayers:
    def __init__(self, constant):
        import torch

        self.torch, self.functional, self.constant = torch, torch.nn.functional, constant

    def _activate(self, x, activation):
        return {"NONE": lambda x: x, "RELU": self.torch.relu_, "RELU6": self.functional.relu6}[activation](x)

    def conv(self, x, weights, bias, stride, activation, groups=1):
        margin, weights = weights.shape[1] // 2, self.constant(weights).permute(0, 3, 1, 2)
        y = self.functional.conv2d(x, weights, self.constant(bias), stride, margin, groups=groups)
        return self._activate(y, activation)

    def depthwise(self, x, weights, *arguments):
        return self.conv(x, weights, *arguments, groups=len(weights))

    def linear(self, x, weights, bias):
        return self.functional.linear(x, self.constant(weights), self.constant(bias))

    def add(self, a, b, activation):
        return self._activate(a + b, activation)

    def max_pool(self, x):
        return self.functional.max_pool2d(x, 3, 2, 1)

    def mean(self, x):
        return x.mean((2, 3))

    def embed(self, tokens, table, positions):
        return self.functional.embedding(tokens, self.constant(table)) + self.constant(positions)

    def gelu(self, x):
        return self.functional.gelu(x)

    def norm(self, x, gain, bias):
        return self.functional.layer_norm(x, gain.shape, self.constant(gain), self.constant(bias))

    def attend(self, q, k, v, heads):
        split = [x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v)]
        return self.functional.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)


def torch_runner(network, sample, fp16, small, compiled=False):
    """cuDNN under a CUDA graph, optionally after torch.compile; plain eager calls where there is no GPU."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", torch.float16 if fp16 else torch.float32
    constants = _Constants(lambda array: torch.from_numpy(array).to(device, dtype))

    def forward(x):
        constants.restart()
        x = x.to(dtype).permute(0, 3, 1, 2) if x.is_floating_point() else x
        return network(TorchLayers(constants), x, small).float()

    x = torch.from_numpy(sample).to(device)
    forward(x)
    if compiled:  # traced first, which leaves the compiler nothing but tensor operations
        forward = torch.compile(make_fx(forward)(x), fullgraph=True, dynamic=False, options={"freezing": True})
    if device == "cpu":
        return lambda array: forward(torch.from_numpy(array)).numpy()

    for _ in range(3):
        forward(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = forward(x)
    staged_in, staged_out = (torch.empty(t.shape, dtype=t.dtype, pin_memory=True) for t in (x, y))

    def run(array, keep_alive=forward):
        staged_in.copy_(torch.from_numpy(array))
        x.copy_(staged_in, non_blocking=True)
        graph.replay()
        staged_out.copy_(y)
        return staged_out.clone().numpy()

    return run


class JaxLayers:
    def __init__(self, constant):
        import jax

        self.jax, self.constant = jax, constant

    def _activate(self, x, activation):
        return {"NONE": lambda x: x, "RELU": self.jax.nn.relu, "RELU6": self.jax.nn.relu6}[activation](x)

    def conv(self, x, weights, bias, stride, activation, groups=1):
        margins, layout = [(weights.shape[1] // 2,) * 2] * 2, ("NHWC", "OHWI", "NHWC")
        y = self.jax.lax.conv_general_dilated(
            x, self.constant(weights), (stride, stride), margins, dimension_numbers=layout, feature_group_count=groups
        )
        return self._activate(y + self.constant(bias), activation)

    def depthwise(self, x, weights, *arguments):
        return self.conv(x, weights, *arguments, groups=len(weights))

    def linear(self, x, weights, bias):
        return x @ self.constant(weights).T + self.constant(bias)

    def add(self, a, b, activation):
        return self._activate(a + b, activation)

    def max_pool(self, x):
        lax, margins = self.jax.lax, ((0, 0), (1, 1), (1, 1), (0, 0))
        return lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins)

    def mean(self, x):
        return x.mean((1, 2))

    def embed(self, tokens, table, positions):
        return self.jax.numpy.take(self.constant(table), tokens, axis=0) + self.constant(positions)

    def gelu(self, x):
        return self.jax.nn.gelu(x, approximate=False)

    def norm(self, x, gain, bias):
        scaled = self.jax.nn.standardize(x.astype(np.float32), epsilon=1e-5).astype(x.dtype)
        return scaled * self.constant(gain) + self.constant(bias)

    def attend(self, q, k, v, heads):
        split = [x.reshape(*x.shape[:2], heads, -1) for x in (q, k, v)]
        return self.jax.nn.dot_product_attention(*split).reshape(q.shape)


def jax_runner(network, sample, fp16, small):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the others need the GPU's memory too
    import jax

    jax.config.update("jax_default_matmul_precision", "default" if fp16 else "highest")
    dtype = np.float16 if fp16 else np.float32
    constants = _Constants(lambda array: array.astype(dtype))

    def forward(weights, x):
        constants.restart()
        constants.values = list(weights)
        x = x.astype(dtype) if x.dtype.kind == "f" else x
        return network(JaxLayers(constants), x, small).astype(np.float32)

    jax.eval_shape(forward, [], sample)  # collects the weights
    weights = jax.device_put(constants.values)
    compiled = jax.jit(forward).lower(weights, sample).compile()
    return lambda array: np.asarray(compiled(weights, array))


def litert_runner(model_bytes, gpu):
    """LiteRT's compiled model, on its GPU accelerator or on the CPU."""
    from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator

    model = CompiledModel.from_buffer(model_bytes, HardwareAccelerator.GPU if gpu else HardwareAccelerator.CPU)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    details = outputs[0].get_tensor_details()
    shape, dtype = details["shape"], np.dtype(details["dtype"])

    def run(array):
        inputs[0].write(array)
        model.run_by_index(0, inputs, outputs)
        return outputs[0].read(int(np.prod(shape)), dtype.type).reshape(shape)

    return run
