"""Cases for norms, searches, scatters, signals, and the operators of StableHLO, Circle, MediaPipe and TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, nan
from typing import Any

from onert_py.ir.builder import ModelBuilder
from onert_py.ir.graph import Model
from onert_py.ir.operand import Operand
from onert_py.selftest.layers import RELU, VALID, strides, window
from onert_py.selftest.sample import Case, Sample, data, each, fixed, given, in_kinds, positions, wide

IMAGE, BLOCK = data(3, 5, 7, 19), data(4, 6, 5)


def _norms() -> Iterator[Case]:
    yield from each("L2_NORMALIZATION", "float32 int8 | uint8", data(3, 5, 37))
    yield from each("L2_NORMALIZATION", "| float32 int8 uint8", given([[0, 0, 0], [0, 0.03, 0], [0.03, 0.05, 0]]))
    yield from each("LOCAL_RESPONSE_NORMALIZATION", "float32", IMAGE, radius=2, bias=1.5, alpha=0.3, beta=0.75)
    yield from each("LOCAL_RESPONSE_NORMALIZATION", "| float32", IMAGE, radius=30, bias=1.0, alpha=1.0, beta=0.5)
    yield from each("RMS_NORM", "float32 | float16!", data(3, 5, 70), fixed(70), epsilon=0.1)
    yield from each("INSTANCE_NORM", "float32", IMAGE, fixed(19), data(19), **RELU)
    for training in (False, True):
        statistics = fixed(19), data(19), data(19), data(19, low=0)
        yield from each("FusedBatchNormV3", "| float32", IMAGE, *statistics, is_training=training)
    yield from each("ROPE", "float32", data(3, 2, 5, 24), data(1, 1, 5, 24), data(1, 1, 5, 24))
    yield from each("ROPE", "| float32", data(3, 2, 5, 6), data(6), data(6), mode="GPT_J")
    for size in (8, 128):
        yield from each("aeq.hadamard_rotation", "| float32", data(3, 2, 256), hadamard_size=size)


def _searches() -> Iterator[Case]:
    yield from each("TOPK_V2", "float32 | int8 uint8 int32 int64!", data(3, 1001), 5)
    yield from each("TOPK_V2", "int8 | float32", data(2, 3, 21), 21)
    yield from each("TOPK_V2", "| float32", data(4001), 70)
    yield from each("TOPK_V2", "| float32", data(3, 67), 1)
    yield from each("TOPK_V2", "| float32", given([0.0, -inf, nan, -0.0, 0.0, inf, -1e-30, 2]), 8)
    yield from each("UNIQUE", "| float32! int32! int8!", data(30), to=["same", "int32"])
    yield from each("WHERE", "| bool! int32!", BLOCK)
    yield from each("BUCKETIZE", "| float32 int32 int64", BLOCK, boundaries=[-2.0, 0.0, 0.0, 0.5, 3.0])
    yield from each("HASHTABLE_LOOKUP", "| float32", given([7, -9, 3, 4, 99], "int32"), [-5, 3, 7], data(3, 6))
    yield from each("SKIP_GRAM", "| string!", given([b"the quick  brown fox jumps"]), ngram_size=3, max_skip_size=1)
    yield from each("SKIP_GRAM", "| string!", given([b"a b c d"]), ngram_size=2, include_all_ngrams=True)
    for width in (1, 3, 6, 15, 16, 31, 50):
        yield from each("LSH_PROJECTION", "| float32!", fixed(3, 8), data(5, width), data(5))
    yield from each("LSH_PROJECTION", "| float32!", fixed(4, 5), data(7, 2, kind="int8"), type="SPARSE")


def _scatters() -> Iterator[Case]:
    yield from each("SCATTER_ND", "float32 | int32 int8 bool", positions(7, 2, 2, below=3), data(7, 2, 5), [3, 4, 5])
    yield from each("SCATTER_ND", "| float32!", positions(999, 1, below=9999), data(999), [9999])
    places = given([[0, 1], [2, 3], [0, 1], [1, 0]], "int32")
    yield from each("SPARSE_TO_DENSE", "float32 | int32", places, [3, 5], data(4), data())
    yield from each("SPARSE_TO_DENSE", "| float32", positions(12, below=30, kind="int64"), [30], data(), fixed())
    yield from each("SEGMENT_SUM", "| float32 int32", BLOCK, [0, 0, 1, 2])
    for name in ("SUM", "PROD", "MAX", "MIN"):
        ids = given([[0, 3, -1, 3, 1, 0]] * 4, "int32")
        yield from each(f"UNSORTED_SEGMENT_{name}", "| float32 int32", BLOCK, ids, 5)
    for combiner in ("SUM", "MEAN", "SQRTN"):
        sparse = positions(4, below=4), [[0, 0], [2, 0], [2, 1], [2, 2]], [3, 3], data(4, low=1)
        yield from each("EMBEDDING_LOOKUP_SPARSE", "| float32!", *sparse, BLOCK, combiner=combiner)


def _detections() -> Iterator[Case]:
    boxes, scores = data(150, 4, low=0, high=1), data(150, low=0, high=1)
    yield from each("NON_MAX_SUPPRESSION_V4", "| float32!", boxes, scores, 140, 0.4, 0.1)
    for sigma in (0.0, 0.5):
        yield from each("NON_MAX_SUPPRESSION_V5", "| float32!", boxes, scores, 40, 0.6, 0.3, sigma)
    inputs = data(1, 150, 4), data(1, 150, 4, low=0, high=1), fixed(150, 4, low=0.1, high=1)
    options: dict[str, Any] = {"num_classes": 3, "max_detections": 12, "nms_score_threshold": 0.2}
    options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    name = "TFLite_Detection_PostProcess"
    yield from each(name, "| float32! uint8!", *inputs, **options)
    yield from each(name, "| float32!", *inputs, **options, max_classes_per_detection=2)
    yield from each(name, "| float32! uint8!", *inputs, **options, use_regular_nms=True, detections_per_class=3)

    def pooled_and_back(s: Sample) -> list[Operand]:
        settings = window(2, 3) | strides(2, 3)
        values, places = s.op("MaxPoolingWithArgmax2D", s.op("FLOOR", data(3, 4, 9, 17)), **settings)
        return [places, s.op("MaxUnpooling2D", values, places, **settings)]

    yield from in_kinds("MaxUnpooling2D", "float32", "", pooled_and_back)
    yield from each("MaxPoolingWithArgmax2D", "| float32", IMAGE, **window(4, 3), **strides(2, 1), **RELU)


def _volumes() -> Iterator[Case]:
    x, steps = data(2, 4, 5, 6, 3), {"stride_d": 2, **strides(1, 2)}
    spread = {"dilation_d_factor": 2, "dilation_w_factor": 2}
    yield from each("CONV_3D", "float32", x, fixed(3, 2, 3, 3, 7), fixed(7), **steps, **RELU)
    yield from each("CONV_3D", "| float32", x, data(2, 3, 2, 3, 5), **VALID, **spread)
    yield from each("CONV_3D_TRANSPOSE", "| float32", [2, 7, 5, 12, 4], fixed(3, 2, 4, 4, 3), x, fixed(4), **steps)
    yield from each("CONV_3D_TRANSPOSE", "| float32", [2, 6, 7, 8, 2], data(2, 3, 2, 2, 3), x, **VALID, **spread)


def _signals() -> Iterator[Case]:
    yield from each("RFFT2D", "float32", data(3, 1, 400), [1, 512])
    yield from each("RFFT2D", "| float32", data(2, 3, 70, 9), [64, 8])
    yield from each("RFFT2D", "| float32", data(1, 4096), [2, 4096])
    for squared in (False, True):
        yield from each(
            "AudioSpectrogram", "| float32", data(300, 2), window_size=90, stride=35, magnitude_squared=squared
        )
    yield from each("Mfcc", "| float32", data(2, 3, 257, low=0), 16000)

    def filtered(s: Sample) -> Operand:
        spectrum = s.op("SQUEEZE", s.op("RFFT2D", data(3, 1, 64), [1, 64]), squeeze_dims=[1])
        product = s.op("MUL", s.op("TRANSPOSE", spectrum, [1, 0]), fixed(33, 1, kind="complex64"))
        return s.op("COMPLEX_ABS", s.op("MUL", s.op("RESHAPE", product, [3, 33]), data(33, kind="complex64")))

    yield from in_kinds("filtered_spectrum", "| float32", "", filtered)


def _random() -> Iterator[Case]:
    seeds = {"seed": 7, "seed2": -(2**40) - 5}
    yield from each("RANDOM_UNIFORM", "| float32!", [3, 7], **seeds)
    yield from each("RANDOM_STANDARD_NORMAL", "| float32!", [3, 6], **seeds)
    yield from each("MULTINOMIAL", "| float32!", data(3, 9), 11, to="int64", **seeds)
    yield from each("StatelessRandomUniform", "| int32!", [3, 5], data(2))
    for algorithm, size in (("THREEFRY", 2), ("PHILOX", 2), ("DEFAULT", 3)):

        def bits(s: Sample, algorithm: str = algorithm, size: int = size) -> Any:
            out = s.output("uint32")
            out.shape = (3, 7)
            state = s.tensor(data(size, low=0, high=2.0**63))
            return s.builder.add("STABLEHLO_RNG_BIT_GENERATOR", [state], [s.output("uint64"), out], algorithm=algorithm)

        yield from in_kinds("STABLEHLO_RNG_BIT_GENERATOR", "| uint64!", algorithm, bits)


def joining(operator: str, kind: str) -> Model:
    """A subgraph that joins two values, or without one gives the second."""
    builder = ModelBuilder()
    pair = [builder.input(name, [], kind) for name in "ab"]
    return builder.build(builder.add(operator, pair) if operator else pair[1])


def _stablehlo() -> Iterator[Case]:
    for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        yield from each(f"STABLEHLO_{name}", "| float32 int32 bool", BLOCK, BLOCK)
    for name in ("AND", "OR"):
        yield from each(f"STABLEHLO_{name}", "| int32 bool", BLOCK, BLOCK)
    yield from each("STABLEHLO_SHIFT_LEFT", "| int32", BLOCK, data(4, 6, 5, low=0, high=30))
    edges = {"edge_padding_low": [1, -2, -3], "edge_padding_high": [0, 2, -1], "interior_padding": [0, 0, 2]}
    yield from each("STABLEHLO_PAD", "float32 | int32", BLOCK, data(), **edges)

    def gather(kinds: str, ids: Any, *axes: Any) -> Iterator[Case]:
        names = "offset_dims", "collapsed_slice_dims", "start_index_map", "index_vector_dim", "slice_sizes"
        return each("STABLEHLO_GATHER", kinds, BLOCK, ids, **dict(zip(names, axes)))

    yield from gather("float32 | int32", data(3, 2, 2, low=0, high=9, kind="int64"), [1, 3], [0], [2, 0], 2, [1, 6, 2])
    yield from gather("| float32", positions(7, 1, below=6), [0, 2], [1], [1], 1, [4, 1, 5])

    for name, kind in (("", "float32"), ("STABLEHLO_ADD", "float32"), ("STABLEHLO_MAXIMUM", "int32")):
        body, detail = joining(name, kind), name or "set"

        def rows(s: Sample, body: Model = body) -> Any:
            axes = {"update_window_dims": [0, 2], "inserted_window_dims": [1], "scatter_dims_to_operand_dims": [1]}
            inputs = BLOCK, positions(11, 1, below=7), data(4, 11, 5)
            return s.op("STABLEHLO_SCATTER", *inputs, **axes, index_vector_dim=1, update_computation_subgraph=body)

        def windows(s: Sample, body: Model = body) -> Any:
            axes = {"update_window_dims": [2, 3], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [2, 0]}
            inputs = BLOCK, positions(2, 3, 2, below=4, kind="int64"), data(2, 3, 4, 2)
            return s.op("STABLEHLO_SCATTER", *inputs, **axes, index_vector_dim=2, update_computation_subgraph=body)

        def reduced(s: Sample, body: Model = body) -> Any:
            sweep = {"window_dimensions": [2, 3, 2], "window_strides": [1, 2, 1], "window_dilations": [1, 1, 3]}
            sweep |= {"base_dilations": [2, 1, 1], "padding": [0, 1, 2, -1, 1, 1]}
            return s.op("STABLEHLO_REDUCE_WINDOW", BLOCK, fixed(low=0, high=0), **sweep, body_subgraph=body)

        yield from in_kinds("STABLEHLO_SCATTER", f"| {kind}" if name else kind, f"{detail},rows", rows)
        yield from in_kinds("STABLEHLO_SCATTER", f"| {kind}", f"{detail},windows", windows)
        if name:
            yield from in_kinds("STABLEHLO_REDUCE_WINDOW", f"| {kind}", detail, reduced)
    for function, kind in (("ADD", "float32"), ("MINIMUM", "int32"), ("ANY", "bool")):
        sweep = wide([2, 2, 3]), wide([2, 1, 1]), wide([1, 2, 1])
        yield from each("REDUCE_WINDOW", f"| {kind}", BLOCK, fixed(low=0, high=0.4), *sweep, reduce_function=function)

    def convolved(s: Sample) -> Any:
        layout = {"input_feature_dimension": 1, "input_spatial_dimensions": [2, 3], "feature_group_count": 2}
        layout |= {"kernel_input_feature_dimension": 2, "kernel_output_feature_dimension": 3}
        layout |= {
            "kernel_spatial_dimensions": [0, 1],
            "output_feature_dimension": 3,
            "output_spatial_dimensions": [1, 2],
        }
        sweep = {"window_strides": [1, 2], "padding": [1, 2, 0, 1], "lhs_dilation": [2, 1], "rhs_dilation": [1, 2]}
        return s.op("STABLEHLO_CONVOLUTION", data(3, 4, 5, 7), fixed(3, 2, 2, 6), **layout, **sweep)

    yield from in_kinds("STABLEHLO_CONVOLUTION", "| float32", "", convolved)


def _tensorflow() -> Iterator[Case]:
    yield from each("AddV2", "| float32", BLOCK, data(5))
    yield from each("All", "| bool", BLOCK, [1], keep_dims=True)
    yield from each("BatchMatMulV2", "| float32", BLOCK, data(1, 3, 5), adj_y=True)
    yield from each("BroadcastTo", "| float32", data(3, 1), [2, 3, 5])
    yield from each("MatrixBandPart", "| float32", BLOCK, given(1, "int32"), -1)
    yield from each("Einsum", "| float32", data(2, 5, 3, 4), data(2, 6, 3, 4), equation="bqhd,bkhd->bhqk")
    yield from each("Einsum", "| float32", data(2, 1, 3, 3, 4), data(5, 4, 2), equation="...iij,...jk->i...")


def cases() -> Iterator[Case]:
    families = (_norms, _searches, _scatters, _detections, _volumes, _signals, _random, _stablehlo, _tensorflow)
    for family in families:
        yield from family()
