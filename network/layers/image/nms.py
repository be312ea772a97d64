"""Non-maximum suppression (NMS): of overlapping boxes, select the one with the highest score.

A box is (y1, x1, y2, x2), with either pair of opposite corners. A box of zero area overlaps nothing. Candidates are
the boxes with a score above `score_threshold`, by descending score and then by index. A selected box suppresses those
whose intersection over union (IoU) with it exceeds `iou_threshold`.
"""

import heapq

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, INT32, Array
from ...graph.ir import Descriptor
from ...graph.tensor_info import TensorInfo, get_common_dtype, merge_sizes
from ...support.errors import Error, require
from ..common.parameters import check_kind, check_scalar, read_count, read_scalar

_CANDIDATE_BLOCK_SIZE = 128
"""Large enough to amortize numpy's call overhead, and small enough to stay in the cache."""
_SELECTED_BLOCK_SIZE = 256


def _compute_corners(boxes: Array) -> Array:
    """Return [5, len(boxes)]: the rows are top, left, bottom, right and area."""
    points = boxes.T.astype(FLOAT32)
    corners = np.empty((5, len(boxes)), FLOAT32)
    np.minimum(points[:2], points[2:], out=corners[:2])
    np.maximum(points[:2], points[2:], out=corners[2:4])
    sides = corners[2:4] - corners[:2]
    np.multiply(sides[0], sides[1], out=corners[4])
    return corners


def _compute_iou(rows: Array, columns: Array) -> Array:
    """Return the IoU of each box of `rows` with each of `columns`. Two empty boxes give NaN, which never suppresses."""
    rows, columns = rows[:, :, None], columns[:, None]
    sides = np.minimum(rows[2:4], columns[2:4])
    sides -= np.maximum(rows[:2], columns[:2])
    heights, widths = np.maximum(sides, 0, out=sides)
    intersection = np.multiply(heights, widths, out=heights)
    union = np.subtract(np.add(rows[4], columns[4], out=widths), intersection, out=widths)
    iou: Array = np.divide(intersection, union, out=intersection)
    return iou


def _rank_candidates(scores: Array, score_threshold: Array) -> Array:
    (candidates,) = (scores > score_threshold).nonzero()
    if len(candidates) < _SELECTED_BLOCK_SIZE or scores.dtype != FLOAT32:
        return candidates[(-scores[candidates]).argsort(kind="stable")]
    # Sorting integers that hold both score and index is several times faster than a stable sort.
    bits = (0 - scores[candidates]).view(INT32).astype(np.int64)
    return np.sort((bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | candidates) & 0xFFFFFFFF


def _select_greedily(boxes: Array, order: Array, limit: int, iou_threshold: Array) -> Array:
    corners = _compute_corners(boxes.take(order, 0))
    selected: list[int] = []
    for start in range(0, corners.shape[1], _CANDIDATE_BLOCK_SIZE):
        if len(selected) >= limit:
            break
        block = corners[:, start : start + _CANDIDATE_BLOCK_SIZE]
        remaining = np.arange(start, start + block.shape[1])
        for first in range(0, len(selected), _SELECTED_BLOCK_SIZE):
            earlier = corners.take(selected[first : first + _SELECTED_BLOCK_SIZE], 1)
            remaining = remaining[~(_compute_iou(block, earlier) > iou_threshold).any(1)]
            block = corners.take(remaining, 1)
        # Selection within a block is sequential, and fastest with Python integers as bit sets.
        suppression_masks = np.packbits(_compute_iou(block, block) > iou_threshold, 1, bitorder="little")
        rows, width, suppressed = suppression_masks.tobytes(), suppression_masks.shape[1], 0
        for bit, position in enumerate(remaining.tolist()):
            if not suppressed >> bit & 1:
                selected.append(position)
                suppressed |= int.from_bytes(rows[bit * width : (bit + 1) * width], "little")
    return order[selected[:limit]]


def _select_with_soft_nms(
    corners: Array, scores: Array, limit: int, score_threshold: Array, sigma: Array
) -> tuple[Array, Array]:
    """Return the selected indices and scores. A score decays lazily, when its box is popped from the queue."""
    queue = sorted([(-float(score), position, 0) for position, score in enumerate(scores)])
    decays: Array = np.empty((len(scores), 0), scores.dtype)
    selected: list[int] = []
    scores = scores.copy()
    while queue and len(selected) < limit:
        _, position, applied_count = heapq.heappop(queue)
        previous_score = score = scores[position]
        for decay in decays[position, applied_count : len(selected)][::-1]:
            score *= decay
            if score <= score_threshold:
                break
        scores[position] = score
        if score == previous_score:
            if len(selected) == decays.shape[1]:
                decays = np.pad(decays, ((0, 0), (0, len(selected) + 8)))
            iou = np.nan_to_num(_compute_iou(corners[:, [position]], corners)[0]).astype(scores.dtype)
            decays[:, len(selected)] = np.exp(-0.5 / sigma * iou * iou)
            selected.append(position)
        elif score > score_threshold:
            heapq.heappush(queue, (-float(score), position, len(selected)))
    return np.array(selected, np.intp), scores[selected]


def _check_boxes(boxes: TensorInfo, scores: TensorInfo, coordinate_count: int | None, *thresholds: TensorInfo) -> None:
    get_common_dtype(boxes, scores)
    require(coordinate_count in (4, None), f"a box has 4 coordinates, not {coordinate_count}")
    for info in (boxes, *thresholds):
        check_kind(info, "f", "boxes, scores and thresholds")
    for threshold in thresholds:
        check_scalar(threshold, "a threshold")


def _check_iou_threshold(iou_threshold: Array) -> None:
    if not 0 <= iou_threshold.item() <= 1:
        raise Error(f"the threshold of overlap must be from 0 to 1, not {iou_threshold}")


class NmsBase(Descriptor):
    def select_indices(self, boxes: Array, order: Array, limit: int, iou_threshold: Array) -> Array:
        """Return the first `limit` indices in `order` whose boxes no previously selected box suppresses."""
        return _select_greedily(boxes, order, limit, iou_threshold)


@frozen
class NonMaxSuppression(NmsBase):
    """(boxes, scores, limit, iou_threshold, score_threshold, sigma) -> (indices, their scores, their count).

    A positive `sigma` selects Soft-NMS: an overlap multiplies a score by exp(-IoU² / (2 sigma)), and suppresses no box.
    """

    padded: bool
    """Whether the results are zero-padded to length `limit`."""

    def infer(
        self,
        boxes: TensorInfo,
        scores: TensorInfo,
        limit: TensorInfo,
        iou_threshold: TensorInfo,
        score_threshold: TensorInfo,
        sigma: TensorInfo,
    ) -> list[TensorInfo]:
        box_count, coordinate_count = boxes.require_rank(2, "the boxes")
        _check_boxes(boxes, scores, coordinate_count, iou_threshold, score_threshold, sigma)
        merge_sizes(box_count, scores.require_rank(1, "the scores")[0], "the counts of boxes and of scores")
        max_count = read_count(limit, "the number of boxes to keep")
        shape = (max_count if self.padded else None,)
        return [TensorInfo(shape, INT32), scores.with_shape(shape), TensorInfo((), INT32)]

    def evaluate(
        self, boxes: Array, scores: Array, limit: Array, iou_threshold: Array, score_threshold: Array, sigma: Array
    ) -> list[Array]:
        _check_iou_threshold(iou_threshold)
        require(sigma.item() >= 0, f"sigma must not be negative, but is {sigma.item()}")
        order = _rank_candidates(scores, score_threshold)
        if sigma.item():
            order.sort()
            selected, scores = _select_with_soft_nms(
                _compute_corners(boxes[order]), scores[order], limit.item(), score_threshold, sigma
            )
            indices = order[selected]
        else:
            indices = self.select_indices(boxes, order, limit.item(), iou_threshold)
            scores = scores[indices]
        results = [indices.astype(INT32), scores]
        if self.padded:
            results = [np.pad(result, (0, limit.item() - len(indices))) for result in results]
        return [*results, np.array(len(indices), INT32)]


@frozen
class CombinedNonMaxSuppression(NmsBase):
    """(boxes, scores, class_limit, limit, iou_threshold, score_threshold): NMS for each class of each image.

    `boxes` is [batch, n, 1 or classes, 4] and `scores` is [batch, n, classes]. The outputs are the best boxes of all
    classes, their scores and their classes, all zero-padded, and their counts.
    """

    pad_per_class: bool
    """Whether the length of the results is capped at `class_limit` * classes."""

    def infer(
        self,
        boxes: TensorInfo,
        scores: TensorInfo,
        class_limit: TensorInfo,
        limit: TensorInfo,
        iou_threshold: TensorInfo,
        score_threshold: TensorInfo,
    ) -> list[TensorInfo]:
        *sizes, box_class_count, coordinate_count = boxes.require_rank(4, "the boxes")
        *score_sizes, classes = scores.require_rank(3, "the scores")
        _check_boxes(boxes, scores, coordinate_count, iou_threshold, score_threshold)
        batch, _ = [merge_sizes(a, b, "the counts of boxes and of scores") for a, b in zip(sizes, score_sizes)]
        merge_sizes(None if box_class_count == 1 else box_class_count, classes, "the classes of boxes and of scores")
        max_per_class, length = limits = [read_scalar(info, "a limit") for info in (class_limit, limit)]
        require(
            all(max_count is None or max_count > 0 for max_count in limits),
            f"the limits must be positive, not {limits}",
        )
        if self.pad_per_class:
            length = (
                None
                if length is None or max_per_class is None or classes is None
                else min(length, max_per_class * classes)
            )
        row = scores.with_shape((batch, length))
        return [boxes.with_shape((batch, length, 4)), row, row, TensorInfo((batch,), INT32)]

    def evaluate(self, *inputs: Array) -> list[Array]:
        boxes, scores, class_limit, _, iou_threshold, score_threshold = inputs
        _check_iou_threshold(iou_threshold)
        results = [np.zeros(info.sizes, info.dtype) for info in self.infer(*map(TensorInfo.from_value, inputs))]
        length = results[1].shape[1]
        for image, image_scores in enumerate(scores):
            class_boxes = np.broadcast_to(boxes[image], (*image_scores.shape, 4))
            indices, classes, min_score = np.empty(0, np.intp), np.empty(0, np.intp), score_threshold
            for label, class_scores in enumerate(np.ascontiguousarray(image_scores.T)):
                if (order := _rank_candidates(class_scores, min_score)).size:
                    max_count = min(class_limit.item(), length)
                    selected = self.select_indices(class_boxes[:, label], order, max_count, iou_threshold)
                    indices, classes = np.append(indices, selected), np.append(classes, [label] * len(selected))
                    best = (-image_scores[indices, classes]).argsort(kind="stable")[:length]
                    indices, classes = indices[best], classes[best]
                    # Once the results are full, a later class needs only its scores above the lowest result.
                    min_score = image_scores[indices[-1], classes[-1]] if len(best) == length else min_score
            for result, values in zip(
                results, (class_boxes[indices, classes], image_scores[indices, classes], classes)
            ):
                result[image, : len(indices)] = values
            results[-1][image] = len(indices)
        return results
