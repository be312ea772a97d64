"""Arena offsets of buffers."""

import numpy as np
import pytest

from tfparser.network.backends.native.memory.planner import assign_buffer_offsets
from tfparser.network.backends.native.memory.views import Buffer
from tfparser.network.support.arithmetic import ceil_divide


@pytest.mark.parametrize("seed", range(20))
def test_each_buffer_gets_the_lowest_aligned_offset_that_is_free(seed):
    rng = np.random.default_rng(seed)
    live_ranges = {
        Buffer(int(rng.choice([1, 64, 65, 640, rng.integers(1, 5000)]))): (
            first_use,
            first_use + rng.geometric(0.15) - 1,
        )
        for first_use in sorted(rng.integers(60, size=150))
    }
    arena_bytes = assign_buffer_offsets(live_ranges)
    ends = {}
    for buffer, (first_use, _) in live_ranges.items():
        occupied = [(other.start, end) for other, end in ends.items() if live_ranges[other][1] >= first_use]
        assert buffer.start == min(
            offset
            for offset in (0, *(end for _, end in occupied))
            if all(offset + buffer.nbytes <= start or end <= offset for start, end in occupied)
        )
        ends[buffer] = ceil_divide(buffer.start + buffer.nbytes, 64) * 64
    assert arena_bytes == max(ends.values())
