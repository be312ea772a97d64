"""Selects the control flow version (1: Switch and Merge; 2: If and While) that TensorFlow generates."""

from contextlib import contextmanager

import pytest

from tests.reference import tf


@contextmanager
def use_control_flow_version(version):
    if version == 1:
        tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


both_control_flow_versions = pytest.mark.parametrize("control_flow_version", [1, 2])
