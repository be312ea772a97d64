from functools import partial

import numpy as np
import pytest

from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

OPS = ("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic", "ResizeArea")
MODES = [(op, flag) for op in OPS for flag in ("", "align_corners", "half_pixel_centers")][:-1]


def add_resize(op, flag, images, size):
    return getattr(tf.raw_ops, op)(images=images, size=size, **({flag: True} if flag else {}))


@covers(*OPS)
@pytest.mark.parametrize(("op", "flag"), MODES)
@repeat_with_seeds(4)
def test_resize(rng, op, flag):
    input_size, output_size = ([choose_one(rng, 1, 2, 3, 4, 8, 9, 25) for _ in range(2)] for _ in range(2))
    x = sample_array(
        rng,
        (choose_one(rng, 1, 2), *input_size, choose_one(rng, 1, 3, 9)),
        choose_one(rng, np.float32, np.float32, np.float64, np.uint8),
    )
    function = partial(add_resize, op, flag)
    compare_with_tensorflow(
        *choose_one(
            rng,
            (function, x, np.int32(output_size)),
            (partial(function, size=output_size), x),
            (partial(function, size=output_size), x),
        )
    )


@pytest.mark.parametrize(("op", "flag"), MODES)
def test_source_coordinates_round_as_in_float32(rng, op, flag):
    compare_with_tensorflow(
        partial(add_resize, op, flag, size=[82, 333]), sample_array(rng, (1, 2, 999, 1)), shapes=["static"]
    )


def test_constant_image_stays_exactly_constant():
    compare_with_tensorflow(
        lambda x: tf.cast(add_resize(OPS[1], "", x, [37, 41]), tf.uint8), np.full((1, 7, 9, 3), 255, np.uint8)
    )


def test_zero_output_size_is_refused(rng):
    assert_refused(
        partial(add_resize, OPS[1], ""), sample_array(rng, (1, 2, 2, 1)), np.int32([0, 3]), match="must be positive"
    )
