"""Runs a few seeds of scripts/checks/random_graphs.py."""

import pytest

from tests.random_graphs.generator import compute_expected, create_random_case, find_differences
from tests.reference import BACKENDS


@pytest.mark.parametrize("seed", range(30))
def test_random_graph_matches_tensorflow(seed):
    case = create_random_case(seed)
    expected_outputs = compute_expected(case)
    for backend in BACKENDS:
        assert not find_differences(case, expected_outputs, backend)
