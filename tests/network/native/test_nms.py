"""Tests the non-maximum suppression loop, which is not part of any Executable, with guard pages."""

import os
from unittest.mock import patch

import numpy as np
import pytest

from tests.network.native.guard_pages import GuardedMemory
from tfparser.network.backends.native.runtime.custom_calls import get_native_override
from tfparser.network.backends.native.target import get_host_target
from tfparser.network.layers.image.nms import NonMaxSuppression

LANES = get_host_target().lanes


@pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("limit", [1, LANES - 1, LANES, LANES + 1, 2 * LANES + 1, 2000])
def test_tile_edges(rng, limit, side):
    allocations = []

    def copy_to_guarded_memory(array):
        allocations.append(GuardedMemory(array.nbytes, side))
        copy = allocations[-1].bytes.view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    boxes, order, threshold = rng.random((1025, 4), "f"), rng.permutation(1025), np.array(0.5, "f")
    native = get_native_override(NonMaxSuppression(False))
    expected = NonMaxSuppression(False).select_indices(boxes, order, limit, threshold)
    np.testing.assert_array_equal(native.select_indices(boxes, order, limit, threshold), expected)
    with patch.object(np, "zeros", lambda shape, dtype: copy_to_guarded_memory(np.full(shape, 0, dtype))):
        actual = native.select_indices(copy_to_guarded_memory(boxes), copy_to_guarded_memory(order), limit, threshold)
    np.testing.assert_array_equal(actual, expected)
    assert [allocation.has_clean_margins for allocation in allocations] == [True] * 4
