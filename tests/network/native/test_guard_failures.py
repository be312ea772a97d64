"""Data that a fast kernel cannot process does not cause a second run of its Executable."""

from unittest.mock import patch

import numpy as np
import pytest

import tfparser
from tests.network.native.builders import TILE_CHOICES, build_test_network, run_native, run_numpy
from tfparser.network.backends.native.runtime.execution_context import ExecutionContext
from tfparser.network.layers.signal.audio import Spectrogram
from tfparser.network.layers.tensor.search import TopK


@pytest.mark.parametrize("target", ["AVX2", "NEON"])
def test_weak_bins_of_pure_tone_are_accurate_in_native_kernel(rng, target):
    audio = np.sin(np.arange(1500, dtype=np.float32)[:, None] * np.float32(0.4))
    network, inputs = build_test_network(
        lambda builder: builder.add(Spectrogram(256, 100, True), builder.add_feed(audio)), rng
    )
    (actual,), step_names = run_native(network, inputs, TILE_CHOICES[target])
    assert step_names == ["Spectrogram"]
    np.testing.assert_allclose(actual, run_numpy(network, inputs)[0], rtol=1e-4)


def test_guard_failure_in_fast_path_falls_back_directly_to_interpreter(rng):
    network, (x,) = build_test_network(
        lambda builder: builder.add_all(TopK(), builder.add_random_input(64, 1000), 3)[1], rng
    )
    model = tfparser.Model(network)
    model(x)
    x[5, 0] = np.nan
    with patch.object(
        ExecutionContext, "run_phases", autospec=True, side_effect=ExecutionContext.run_phases
    ) as run_phases:
        actual = model(x)
    assert run_phases.call_count == 1
    np.testing.assert_array_equal(actual, run_numpy(network, [x])[0])
