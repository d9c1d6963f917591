"""Gives a custom operator a kernel in Python, and the same in C for the GPU backends.

python examples/custom_kernel.py
"""

import numpy as np
from flatbuffers import flexbuffers

import onert_py


def shrink(inputs, outputs, user_data):
    limit = user_data.options["limit"]
    outputs[0][...] = inputs[0] - inputs[0].clip(-limit, limit)


def shrink_text(input_shapes, user_data):
    limit = float(user_data.options["limit"])  # as a number, since it comes from the model and goes into code
    return f"output[id] = input0[id] - fmin(fmax(input0[id], {-limit}f), {limit}f);"


builder = onert_py.ModelBuilder()
shrunk = builder.operand("float32")
builder.add_custom("Shrink", [builder.input("x", (-1,))], [shrunk], flexbuffers.Dumps({"limit": 1.5}))
model = builder.build(builder.add("MUL", [shrunk, 2.0]))

kernel = onert_py.CustomOp(shrink, shapes=lambda shapes, user_data: shapes, opencl=shrink_text, cuda=shrink_text)
for status in onert_py.devices():
    if status.available:
        with onert_py.Session(model, backends=status.backend, custom_ops={"Shrink": kernel}) as session:
            [result] = session.run(np.arange(-3.0, 4.0))
            print(f"{status.backend:<8}{result.tolist()}, with Shrink on {session.placement[0]}")
