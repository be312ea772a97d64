import numpy as np
import pytest

from tests.handlers.raw_ops import add_raw_op
from tests.reference import assert_refused, choose_one, compare_with_tensorflow, covers, repeat_with_seeds, sample_array

STATIC_AND_UNRANKED = ("static", "unranked")


def sample_boxes(rng, *shape, extent=0.3):
    """Return random boxes, including flipped boxes, boxes of zero area and boxes that extend outside the image."""
    corners = rng.uniform(-0.05, 1, (*shape, 2))
    sizes = rng.uniform(-extent / 2, extent, (*shape, 2)) * (rng.random((*shape, 2)) > 0.03)
    return np.concatenate([corners, corners + sizes], -1).astype(np.float32)


@covers(*[f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")])
@pytest.mark.parametrize("box_count", [0, 1, 20, 128, 129, 900])
def test_non_max_suppression(rng, box_count):
    iou_threshold = choose_one(rng, 0.0, 0.2, 0.5)
    score_threshold = choose_one(rng, -9.0, 0.1)
    is_padded = choose_one(rng, False, True)

    def build_graph(*inputs):
        return [
            add_raw_op("NonMaxSuppression", *inputs, iou_threshold=iou_threshold),
            add_raw_op("NonMaxSuppressionV2", *inputs, 0.4),
            add_raw_op("NonMaxSuppressionV3", *inputs, iou_threshold, score_threshold),
            add_raw_op(
                "NonMaxSuppressionV4", *inputs, iou_threshold, score_threshold, pad_to_max_output_size=is_padded
            ),
            [
                add_raw_op(
                    "NonMaxSuppressionV5",
                    *inputs,
                    iou_threshold,
                    score_threshold,
                    sigma,
                    pad_to_max_output_size=is_padded,
                )
                for sigma in (0.0, 0.3)
            ],
        ]

    max_output_size = np.int32(choose_one(rng, box_count // 2, box_count + 3))
    compare_with_tensorflow(
        build_graph,
        sample_boxes(rng, box_count),
        sample_array(rng, box_count).round(1),
        max_output_size,
        shapes=STATIC_AND_UNRANKED,
    )


@covers("NonMaxSuppressionV2")
def test_non_max_suppression_with_non_finite_scores(rng):
    scores = np.float32([np.nan, -np.inf, np.inf, 0, np.finfo(np.float32).min])
    compare_with_tensorflow(
        lambda *inputs: add_raw_op("NonMaxSuppressionV2", *inputs, 9, 1.0),
        sample_boxes(rng, 5),
        scores,
        shapes=STATIC_AND_UNRANKED,
    )


@covers("CombinedNonMaxSuppression")
@repeat_with_seeds(6)
def test_combined_non_max_suppression(rng):
    class_count = choose_one(rng, 1, 5)
    limits = (choose_one(rng, 2, 30), choose_one(rng, 7, 200), 0.2, choose_one(rng, -5.0, 0.5))
    attrs = {"pad_per_class": choose_one(rng, False, True), "clip_boxes": choose_one(rng, False, True)}
    inputs = sample_boxes(rng, 2, 40, choose_one(rng, 1, class_count)), sample_array(rng, (2, 40, class_count))
    compare_with_tensorflow(
        lambda *inputs: add_raw_op("CombinedNonMaxSuppression", *inputs, *limits, **attrs),
        *inputs,
        shapes=STATIC_AND_UNRANKED,
    )


@covers("CropAndResize")
@repeat_with_seeds(10)
def test_crop_and_resize(rng):
    attrs = {
        "method": choose_one(rng, "bilinear", "bilinear", "nearest"),
        "extrapolation_value": choose_one(rng, 0, -3.5),
    }
    images = sample_array(
        rng,
        (2, choose_one(rng, 1, 9), 12, choose_one(rng, 1, 3, 19)),
        choose_one(rng, np.float32, np.float32, np.uint8),
    )
    box_count, size = choose_one(rng, 0, 6, 6, 40), [choose_one(rng, 1, 5, 24), choose_one(rng, 1, 7, 24)]
    boxes = sample_boxes(rng, box_count, extent=0.8)
    boxes[:1] = 0, 0, 1, 1
    compare_with_tensorflow(
        lambda *inputs: add_raw_op("CropAndResize", *inputs, size, **attrs),
        images,
        boxes,
        rng.integers(0, 2, box_count, np.int32),
    )


@pytest.mark.parametrize(
    ("coordinate", "box_index", "message"), [(0, 1, "index 1 is out of range"), (np.nan, 0, "finite")]
)
def test_invalid_crop_boxes_are_refused(rng, coordinate, box_index, message):
    inputs = sample_array(rng, (1, 4, 4, 1)), np.float32([[coordinate, 0, 1, 1]]), np.int32([box_index])
    assert_refused(lambda *inputs: add_raw_op("CropAndResize", *inputs, [2, 2]), *inputs, match=message)


@covers("DrawBoundingBoxes", "DrawBoundingBoxesV2")
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_draw_bounding_boxes(rng, channels):
    def build_graph(images, boxes, colors):
        return add_raw_op("DrawBoundingBoxes", images, boxes), add_raw_op("DrawBoundingBoxesV2", images, boxes, colors)

    boxes = sample_boxes(rng, 2, 25, extent=0.9) - np.float32(0.1)
    compare_with_tensorflow(
        build_graph,
        sample_array(rng, (2, 30, 20, channels)),
        boxes,
        sample_array(rng, (3, 4)),
        shapes=STATIC_AND_UNRANKED,
    )
