"""Choosing among overlapping boxes. A box is (y1, x1, y2, x2)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onert_py.errors import InputError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, INT32
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import FLOATS, QUANTIZED, dtypes, require, require_rank, require_shape, require_type, sizes
from onert_py.ops.custom import FlexOptions
from onert_py.ops.scaling import dequantize, require_quantized

_BOXES_AT_ONCE = 64


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over the union, for each pair. It is 0 where a box has no area."""
    a, b = first.T[:, :, None], second.T[:, None]
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    height, width = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = height * width
    return np.where((area_a > 0) & (area_b > 0), shared / (area_a + area_b - shared), 0)


def suppress(boxes: np.ndarray, scores: np.ndarray, least_score: float, most_overlap: float, count: int) -> np.ndarray:
    """The best boxes, bar each that overlaps a chosen one by more than allowed."""
    order = np.flatnonzero(scores >= least_score)
    order = order[np.argsort(-scores[order], kind="stable")]
    chosen: list[int] = []
    for start in range(0, len(order), _BOXES_AT_ONCE):  # the best few usually fill the result
        batch = order[start : start + _BOXES_AT_ONCE]
        clashes = overlaps(boxes[[*chosen, *batch]], boxes[batch]) > most_overlap
        beaten, clashes = np.asarray(clashes[: len(chosen)].any(0)), clashes[len(chosen) :]
        for k, index in enumerate(batch):
            if len(chosen) == count:
                return np.array(chosen, np.intp)
            if not beaten[k]:
                chosen.append(index)
                beaten |= clashes[k]
    return np.array(chosen, np.intp)


def _filled(values: np.ndarray | list, count: int, dtype: np.dtype) -> np.ndarray:
    """Zeros follow the values."""
    result = np.zeros((count, *np.shape(values)[1:]), dtype)
    result[: len(values)] = values
    return result


@register("NON_MAX_SUPPRESSION_V4", "NonMaxSuppressionV4Options")
class NonMaxSuppressionV4(Op):
    arity = (5, 5)

    def infer(self, boxes: Operand, scores: Operand, count: Operand, *thresholds: Operand) -> list[Shape]:
        require_rank(scores, 1)
        require_shape(boxes, (scores.size, 4))
        for operand in (boxes, scores, *thresholds):
            require_type(operand, dtypes("float32"))
        require(all(threshold.size == 1 for threshold in thresholds), "its thresholds must be single values")
        return [sizes(count, 1)] * (len(thresholds) - 1) + [()]

    def result_dtype(self, *inputs: Operand) -> list[np.dtype | None]:
        return [INT32, *[FLOAT32] * (len(inputs) - 5), INT32]

    def reference(self, node: Operation) -> Computation:
        count = node.output.size

        def compute(boxes: np.ndarray, scores: np.ndarray, _: np.ndarray, *settings: np.ndarray) -> list[np.ndarray]:
            overlap, least, sigma = (*(setting.ravel()[0] for setting in settings), np.float32(0))[:3]
            if sigma < 0:
                raise InputError("its sigma must not be negative")
            boxes = np.hstack([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])])
            if sigma > 0:
                chosen, kept = _soft_suppress(boxes, scores, least, overlap, count, sigma)
            else:  # here a box that is exactly at a threshold is dropped
                bounds = np.nextafter(least, np.float32(np.inf)), np.nextafter(overlap, np.float32(-np.inf))
                chosen = suppress(boxes, scores, *bounds, count)
                kept = scores[chosen]
            soft = [_filled(kept, count, FLOAT32)] * (len(settings) - 2)
            return [_filled(chosen, count, INT32), *soft, np.array(len(chosen), INT32)]

        return compute


def _soft_suppress(
    boxes: np.ndarray, scores: np.ndarray, least: np.float32, overlap: np.float32, count: int, sigma: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """Each chosen box lowers the scores of those that it overlaps. Gives the boxes and their lowered scores."""
    left, scores = np.flatnonzero(scores > least), scores.copy()
    chosen: list[int] = []
    while len(left) and len(chosen) < count:
        best = left[scores[left].argmax()]
        chosen.append(best)
        left = left[left != best]
        [shared] = overlaps(boxes[[best]], boxes[left])
        scores[left] *= np.exp(-0.5 / sigma * shared * shared)
        left = left[(shared < overlap) & (scores[left] > least)]
    return np.array(chosen, np.intp), scores[chosen]


@register("NON_MAX_SUPPRESSION_V5", "NonMaxSuppressionV5Options")
class NonMaxSuppressionV5(NonMaxSuppressionV4):
    arity = (6, 6)


@register("TFLite_Detection_PostProcess", custom=True)
@dataclass(frozen=True)
class DetectionPostProcess(FlexOptions):
    """Gives boxes, classes, scores and their count, for each image of the batch. Unused entries are zero."""

    arity = (3, 3)
    max_detections: int = 0
    max_classes_per_detection: int = 1
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.5
    num_classes: int = 0
    y_scale: float = 1.0
    x_scale: float = 1.0
    h_scale: float = 1.0
    w_scale: float = 1.0

    def infer(self, codes: Operand, scores: Operand, anchors: Operand) -> list[Shape]:
        for operand in (codes, scores, anchors):
            require_type(operand, FLOATS | QUANTIZED)
            if operand.dtype in QUANTIZED:
                require_quantized(operand)
        require_rank(codes, 3)
        require_rank(scores, 3)
        require(codes.shape[2] >= 4 and codes.shape[:2] == scores.shape[:2], f"{codes} does not fit {scores}")
        require_shape(anchors, (codes.shape[1], 4))
        fits = self.num_classes > 0 and scores.shape[2] - self.num_classes in (0, 1)
        require(fits, f"{scores} does not hold {self.num_classes} classes")
        require(0 < self.nms_iou_threshold <= 1, "its nms_iou_threshold must be above 0 and at most 1")
        counts = self.max_detections + 1, self.max_classes_per_detection, self.detections_per_class + 1
        require(min(counts) > 0, "its counts of detections must not be negative")
        shape = (codes.shape[0], self.max_detections * self.max_classes_per_detection)
        return [(*shape, 4), shape, shape, shape[:1]]

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return FLOAT32

    def _decoded(self, codes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        y, x, h, w = codes[:, :4].T / np.array([[self.y_scale], [self.x_scale], [self.h_scale], [self.w_scale]])
        centres = (np.array([y, x]) * anchors[2:] + anchors[:2]).astype(FLOAT32)
        halves = (0.5 * np.exp([h, w]) * anchors[2:]).astype(FLOAT32)
        return np.concatenate([centres - halves, centres + halves]).T

    def _suppress(self, boxes: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
        return suppress(boxes, scores, self.nms_score_threshold, self.nms_iou_threshold, count)

    def _by_class(self, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = min(self.detections_per_class, self.max_detections)
        found = [self._suppress(boxes, column, count) for column in scores.T]
        rows, classes = np.concatenate(found), np.repeat(np.arange(len(found)), list(map(len, found)))
        best = np.argsort(-scores[rows, classes], kind="stable")[: self.max_detections]
        return rows[best], classes[best]

    def reference(self, node: Operation) -> Computation:
        code_type, score_type, anchor_type = node.operands
        size, per_box = node.output.shape[1], min(self.max_classes_per_detection, self.num_classes)

        def compute(all_codes: np.ndarray, all_scores: np.ndarray, anchors: np.ndarray) -> list[np.ndarray]:
            anchors = np.ascontiguousarray(dequantize(anchor_type, anchors).T)
            outputs = [np.zeros(out.shape, FLOAT32) for out in node.outputs]
            for image, (codes, stored) in enumerate(zip(all_codes, all_scores[..., -self.num_classes :])):
                boxes = self._decoded(dequantize(code_type, codes), anchors)
                if self.use_regular_nms:
                    rows, classes = self._by_class(boxes, dequantize(score_type, stored))
                    places = np.arange(len(rows))
                else:  # each box competes with its best score
                    rows = self._suppress(boxes, dequantize(score_type, stored.max(1)), self.max_detections)
                    classes = np.argsort(-dequantize(score_type, stored[rows]), kind="stable")[:, :per_box]
                    places = np.arange(size).reshape(-1, self.max_classes_per_detection)[: len(rows), :per_box]
                    rows = rows[:, None]
                for output, values in zip(
                    outputs, (boxes[rows], classes, dequantize(score_type, stored[rows, classes]))
                ):
                    output[image, places] = values
                outputs[3][image] = len(rows)
            return outputs

        return compute
