"""Ways to damage a file. Each takes a `random.Random`, so that a mutant's number gives it again."""

import copy
import io
import json
import math
import struct
import zipfile

import numpy as np
from circle_schema import circle

from onert_py.formats import encodings, schema
from stored_models import packed, table

INTEGERS = [0, 0, 1, 1, -1, -1, 2, 2, 3, 4, 5, -2, 7, 16, 33, 127, -129, 256, 2**15, 2**16 + 1, 2**31 - 1, -(2**31)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1 / 256, 1e-9, 1e-42, 1e9, 3e38, math.inf, -math.inf, math.nan]
TYPES = {number: encodings.PLAIN_TYPES.get(name) for number, name in schema.names("TensorType").items()}
NAMES = ["", '"); */ #error\n', "%0 = {x} \\", "\0", "é" * 300]


def _like(value, rng):
    if isinstance(value, bool | np.bool_):
        return not value
    if isinstance(value, float | np.floating):
        return rng.choice([*FLOATS, float(value) * 2, float(value) / 3])
    if isinstance(value, bytes | str):
        return rng.choice(NAMES)
    return rng.choice([int(value) + 1, int(value) - 1, -int(value), int(value) * 2, *rng.choices(INTEGERS, k=6)])


def _changed_list(items, rng, blank=1):
    """With an item changed, dropped, repeated, added or moved."""
    items, way = [] if items is None else list(items), rng.random()
    k = rng.randrange(len(items)) if items else None
    if k is None or way < 0.12:
        items.insert(rng.randint(0, len(items)), blank if k is None else copy.deepcopy(items[k]))
    elif way < 0.24:
        del items[k]
    elif way < 0.27:
        items.clear()
    elif way < 0.4 or _is_table(items[k]):
        items.insert(rng.randrange(len(items)), items.pop(k))
    else:
        items[k] = _like(items[k], rng)
    return items


def _is_table(value):
    return hasattr(value, "Pack")


def _tables(owner):
    yield owner
    for value in vars(owner).values():
        for item in value if isinstance(value, list) else [value]:
            if _is_table(item):
                yield from _tables(item)


def _change_field(owner, rng):
    present = [name for name, value in vars(owner).items() if value is not None]
    if not present:
        return
    name = rng.choice(present)
    value = getattr(owner, name)
    if _is_table(value) or (isinstance(value, list | np.ndarray) and not len(value)):
        value = None
    else:
        value = _changed_list(value, rng) if isinstance(value, list | np.ndarray) else _like(value, rng)
    setattr(owner, name, value)


def _pick(root, rng, field):
    return rng.choice(getattr(rng.choice(root.subgraphs), field))


def _values(root, tensor):
    dtype, raw = TYPES.get(tensor.type), root.buffers[tensor.buffer].data
    if dtype is None or dtype.kind in "OV" or raw is None:
        return None
    return np.frombuffer(bytes(raw), dtype, len(raw) // dtype.itemsize).copy()


def _store(root, tensor, values):
    root.buffers[tensor.buffer].data = np.frombuffer(values.tobytes(), np.uint8)


def _reshape(root, tensor, shape):
    """A constant stays as long as its shape asks, so that the mutant gets past the reader."""
    tensor.shape = shape
    if (values := _values(root, tensor)) is not None and 0 <= math.prod(map(int, shape)) < 1 << 16:
        _store(root, tensor, np.resize(values, math.prod(shape)))


def _retype(root, tensor, number):
    if (values := _values(root, tensor)) is not None and TYPES[number] is not None and TYPES[number].kind not in "OV":
        _store(root, tensor, values.real.astype(TYPES[number]))
    tensor.type = number


def any_field(root, rng):
    _change_field(rng.choice(list(_tables(root))), rng)


def option(root, rng):
    operator = _pick(root, rng, "operators")
    if operator.customOptions is not None:
        operator.customOptions = np.frombuffer(damage_bytes(bytes(operator.customOptions), rng), np.uint8)
    else:
        _change_field(operator.builtinOptions or operator.builtinOptions2 or operator, rng)


def shape(root, rng):
    tensor = _pick(root, rng, "tensors")
    _reshape(root, tensor, _changed_list(tensor.shape, rng))


def size_everywhere(root, rng):
    """One size changes in all tensors, which keeps them fitting each other."""
    old = rng.choice(_pick(root, rng, "tensors").shape)
    new = _like(old, rng)
    for tensor in (tensor for graph in root.subgraphs for tensor in graph.tensors):
        _reshape(root, tensor, [new if size == old else size for size in tensor.shape])


def number_type(root, rng):
    _retype(root, _pick(root, rng, "tensors"), rng.choice(list(TYPES)))


def type_everywhere(root, rng):
    old, new = _pick(root, rng, "tensors").type, rng.choice([k for k, dtype in TYPES.items() if dtype is not None])
    for tensor in (tensor for graph in root.subgraphs for tensor in graph.tensors if tensor.type == old):
        _retype(root, tensor, new)


def quantization(root, rng):
    tensor = _pick(root, rng, "tensors")
    if tensor.quantization and rng.random() < 0.85:
        _change_field(tensor.quantization, rng)
        return
    count = rng.choice([0, 1, 1, 2, *tensor.shape[:4]]) % 1000
    tensor.quantization = table("QuantizationParameters", scale=[0.1] * count, zeroPoint=[rng.choice([0, 3])] * count)
    tensor.quantization.quantizedDimension = rng.randrange(-1, 4)


def constant(root, rng):
    """Small ones are axes, sizes, strides and permutations."""
    constants = [tensor for tensor in rng.choice(root.subgraphs).tensors if tensor.buffer]
    tensor = min(rng.choices(constants, k=2), key=lambda tensor: math.prod(map(int, tensor.shape)))
    if (values := _values(root, tensor)) is not None:
        _store(root, tensor, damage_values(values, rng))


def constancy(root, rng):
    """A constant becomes an input, or the other way round."""
    graph = root.subgraphs[0]
    index, graph.inputs = rng.randrange(len(graph.tensors)), list(graph.inputs)
    tensor = graph.tensors[index]
    if index in graph.inputs:
        graph.inputs.remove(index)
        root.buffers.append(table("Buffer", data=np.zeros(16, np.uint8)))
        tensor.buffer = len(root.buffers) - 1
        _reshape(root, tensor, tensor.shape)
    else:
        graph.inputs.append(index)
        tensor.buffer = 0


def wiring(root, rng):
    graph = rng.choice(root.subgraphs)
    owner, side = rng.choice([graph, *graph.operators * 3]), rng.choice(["inputs", "inputs", "outputs"])
    tensors = _changed_list(getattr(owner, side), rng)
    setattr(owner, side, [k if -1 <= k < len(graph.tensors) else rng.randrange(len(graph.tensors)) for k in tensors])


def other_operator(root, rng):
    rng.choice(root.operatorCodes).builtinCode = rng.randrange(-9, 210)


STRUCTURAL = [any_field, option, shape, size_everywhere, constant] * 2
STRUCTURAL += [number_type, type_everywhere, quantization, constancy, wiring, other_operator]


def damage_tables(seed, rng):
    """Changes fields of the schema, in a file that stays a sound FlatBuffer."""
    while True:
        root = seed.unpacked()
        try:
            with np.errstate(all="ignore"):
                for mutation in rng.choices(STRUCTURAL, k=rng.choice([1, 1, 1, 2, 2, 3])):
                    mutation(root, rng)
                data = packed(root, seed.data[4:8])
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, struct.error):
            continue  # there was nothing to change, or the schema cannot hold the change
        return data


def damage_values(values, rng):
    flat = values.ravel().copy()
    if flat.size and flat.dtype.kind in "iuf":
        k = rng.randrange(flat.size)
        value = _like(flat[k], rng)
        with np.errstate(all="ignore"):
            flat[k] = np.array(value if flat.dtype.kind == "f" else value % 2**64).astype(flat.dtype)
    return flat.reshape(values.shape)


def damage_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        # The writer puts the tables before and after the weights, and most of a file is weights.
        near_start = min(rng.randrange(600), max(len(data) - 1, 0))
        k, way = rng.choice([near_start, max(len(data) - 1 - near_start, 0), rng.randint(0, len(data))]), rng.random()
        if way < 0.5:
            data[k : k + 1] = [rng.choice([0, 1, 2, 4, 8, 127, 128, 255, rng.randrange(256)])]
        elif way < 0.85:
            data[k & ~3 : (k & ~3) + 4] = struct.pack("<i", rng.choice(INTEGERS))
        elif way < 0.95:
            source = rng.randint(0, len(data))
            data[k : k + rng.choice([0, 4, 16])] = data[source : source + rng.choice([0, 4, 16])]
        else:
            del data[k:]
    return bytes(data)


JSON_VALUES = [None, True, 0, 1e999, "", "a.tflite", "../a.tflite", "/a.tflite", ".", "metadata", "a\0", "\ud800"]
JSON_VALUES += ["0:0:0", "1:0:0", "1:0:7", "2:0:0", "0:1:0", "-1:0:0", "circle", "tvn", [], {}, [[]], {"from": 1}]
CONFIG = b"NUM_THREADS=1\nFP16_ENABLE=0 # full precision\nOP_BACKEND_Add=cpu\nEXECUTOR=Linear\n"


def _damage_json(value, rng):
    if not isinstance(value, list | dict) or not value or rng.random() < 0.1:
        return rng.choice(JSON_VALUES)
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    elif isinstance(value, list) and rng.random() < 0.15:
        value.append(value[key])
    else:
        value[key] = _damage_json(value[key], rng)
    return value


def damage_package(seed, rng):
    """A zip in which the seed feeds a second model, with one of its layers damaged."""
    graph = seed.unpacked().subgraphs[0]
    result = copy.copy(graph.tensors[graph.outputs[0]])
    result.buffer = 0
    second = table("SubGraph", tensors=[result], inputs=[0], outputs=[0])
    manifest = {
        "major-version": "1",
        "models": ["a.tflite", "b.tflite"],
        "model-types": ["tflite", "tflite"],
        "configs": ["config.cfg"],
        "pkg-inputs": [f"0:0:{k}" for k in range(len(graph.inputs))],
        "pkg-outputs": ["1:0:0"],
        "model-connect": [{"from": "0:0:0", "to": ["1:0:0"]}],
    }
    layer = rng.choice(["manifest", "manifest", "model", "file", "zip"])
    files = {
        "metadata/MANIFEST": json.dumps(_damage_json(manifest, rng) if layer == "manifest" else manifest).encode(),
        "metadata/config.cfg": CONFIG,
        "a.tflite": damage_tables(seed, rng) if layer == "model" else seed.data,
        "b.tflite": packed(table("Model", subgraphs=[second], buffers=[circle.Buffer.BufferT()])),
    }
    if layer == "file":
        name = rng.choice(list(files))
        files[name] = damage_bytes(files[name], rng)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]), 1)
    return damage_bytes(stream.getvalue(), rng) if layer == "zip" else stream.getvalue()
