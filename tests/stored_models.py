"""Files that store things in ways that our writer does not: packed, sparse and blockwise weights."""

import flatbuffers
import numpy as np
from circle_schema import circle

from onert_py.formats import serialize
from small_models import floats, traced


def table(name, /, **fields):
    made = getattr(getattr(circle, name), name + "T")()
    vars(made).update(fields)
    return made


def packed(root, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), identifier)
    return bytes(builder.Output())


def edited(model, edit, format="tflite"):
    """The model's file, changed through the schema's own classes."""
    data = serialize(model, format)
    root = circle.Model.ModelT.InitFromPackedBuf(data, 0)
    edit(root)
    return packed(root, data[4:8])


def stored_as(model, type_name, raw, format="tflite", **fields):
    """The model's file, with these bytes for its first constant."""

    def edit(root):
        tensor = next(tensor for tensor in root.subgraphs[0].tensors if tensor.buffer)
        vars(tensor).update({"type": getattr(circle.TensorType.TensorType, type_name)} | fields)
        root.buffers[tensor.buffer].data = np.frombuffer(raw, np.uint8)

    return edited(model, edit, format)


def block_sparsity():
    """Three of the four 1x2 blocks of a 2x4 matrix."""
    rows = table("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=1)
    rows.arraySegments, rows.arrayIndices = (table("Int32Vector", values=x) for x in ([0, 1, 3], [1, 0, 1]))
    levels = [table("DimensionMetadata", denseSize=2), rows, table("DimensionMetadata", denseSize=2)]
    return table("SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels)


def stored_seeds():
    def dense(depth):
        return traced(lambda b, x: b.add("FULLY_CONNECTED", [x, floats(2, depth)]), (1, depth))

    scales = table("QuantizationParameters", scale=[0.5, 0.25], zeroPoint=[0, 0])
    return {
        "sparse": stored_as(dense(4), "FLOAT32", floats(6).tobytes(), sparsity=block_sparsity()),
        "int4": stored_as(dense(4), "INT4", b"\x8f\x07\x12\x34", quantization=scales),
        "bfloat16": stored_as(dense(4), "BFLOAT16", bytes(range(16))),
        "ggml": stored_as(dense(32), "GGML_Q4_0", bytes(range(36)), "circle"),
    }
