"""Object detection ops: non-maximum suppression, cropping and drawing bounding boxes."""

import numpy as np

from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.common.parameters import check_choice
from ...network.layers.image.boxes import CropAndResize, DrawBoundingBoxes
from ...network.layers.image.nms import CombinedNonMaxSuppression, NonMaxSuppression
from ..formulas import Term


@handles("NonMaxSuppressionV5", outputs=("selected_indices", "selected_scores", "valid_outputs"))
def parse_non_max_suppression_v5(
    builder: Builder,
    boxes: Slot,
    scores: Slot,
    max_output_size: Slot,
    iou_threshold: Slot,
    score_threshold: Slot,
    soft_nms_sigma: Slot,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Slot, ...]:
    thresholds = [builder.cast(x, scores.info.dtype) for x in (iou_threshold, score_threshold, soft_nms_sigma)]
    return builder.add_all(NonMaxSuppression(pad_to_max_output_size), boxes, scores, max_output_size, *thresholds)


@handles("NonMaxSuppressionV4", outputs=("selected_indices", "valid_outputs"))
def parse_non_max_suppression_v4(
    builder: Builder,
    boxes: Slot,
    scores: Slot,
    max_output_size: Slot,
    iou_threshold: Slot,
    score_threshold: Slot,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Slot, Slot]:
    inputs = boxes, scores, max_output_size, iou_threshold, score_threshold, builder.constant(0, FLOAT32)
    indices, _, valid_count = parse_non_max_suppression_v5(
        builder, *inputs, pad_to_max_output_size=pad_to_max_output_size
    )
    return indices, valid_count


@handles("NonMaxSuppressionV3")
def parse_non_max_suppression_v3(
    builder: Builder, boxes: Slot, scores: Slot, max_output_size: Slot, iou_threshold: Slot, score_threshold: Slot
) -> Slot:
    return parse_non_max_suppression_v4(builder, boxes, scores, max_output_size, iou_threshold, score_threshold)[0]


@handles("NonMaxSuppressionV2")
def parse_non_max_suppression_v2(
    builder: Builder, boxes: Slot, scores: Slot, max_output_size: Slot, iou_threshold: Slot
) -> Slot:
    min_score = np.nextafter(np.array(-np.inf, scores.info.dtype), np.array(0, scores.info.dtype))
    score_threshold = builder.constant(min_score)
    return parse_non_max_suppression_v3(builder, boxes, scores, max_output_size, iou_threshold, score_threshold)


@handles("NonMaxSuppression")
def parse_non_max_suppression(
    builder: Builder, boxes: Slot, scores: Slot, max_output_size: Slot, *, iou_threshold: float = 0.5
) -> Slot:
    threshold = builder.constant(iou_threshold, FLOAT32)
    return parse_non_max_suppression_v2(builder, boxes, scores, max_output_size, threshold)


@handles("CombinedNonMaxSuppression", outputs=("nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"))
def parse_combined_non_max_suppression(
    builder: Builder,
    boxes: Slot,
    scores: Slot,
    max_output_size_per_class: Slot,
    max_total_size: Slot,
    iou_threshold: Slot,
    score_threshold: Slot,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Slot, ...]:
    limits = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    selected_boxes, *other_outputs = builder.add_all(CombinedNonMaxSuppression(pad_per_class), boxes, scores, *limits)
    return Term(builder, selected_boxes).clip(0, 1).slot if clip_boxes else selected_boxes, *other_outputs


@handles("CropAndResize")
def parse_crop_and_resize(
    builder: Builder,
    image: Slot,
    boxes: Slot,
    box_ind: Slot,
    crop_size: Slot,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Slot:
    check_choice(method, ("bilinear", "nearest"), "the method")
    return builder.add(CropAndResize(method == "nearest", extrapolation_value), image, boxes, box_ind, crop_size)


@handles("DrawBoundingBoxesV2")
def parse_draw_bounding_boxes_v2(builder: Builder, images: Slot, boxes: Slot, colors: Slot) -> Slot:
    return builder.add(DrawBoundingBoxes(), images, boxes, colors)


@handles("DrawBoundingBoxes")
def parse_draw_bounding_boxes(builder: Builder, images: Slot, boxes: Slot) -> Slot:
    return parse_draw_bounding_boxes_v2(builder, images, boxes, builder.constant(np.empty((0, 4)), FLOAT32))
