"""Compares a decoding op with TensorFlow's, exactly."""

from functools import cache

import numpy as np
import pytest

import tfparser
from tests.handlers.raw_ops import add_raw_op
from tests.reference import tf, trace_graph

DTYPES = (tf.uint8, tf.uint16, tf.float32)


@cache
def load_decoder(name, has_window, limits, **attrs):
    inputs = [np.array(b"", object), np.zeros(4, np.int32)][: 1 + has_window]
    graph_def, outputs = trace_graph(lambda *placeholders: add_raw_op(name, *placeholders, **attrs), *inputs)
    return tfparser.load(graph_def, outputs=outputs, backend="numpy", limits=limits), outputs[0]


def decode(name, data, *window, limits=tfparser.Limits(), **attrs):  # noqa: B008 (frozen)
    model, output = load_decoder(name, bool(window), limits, **attrs)
    inputs = [np.array(data, object), *np.array(window, np.int32)]
    return model.run({f"x{index}:0": value for index, value in enumerate(inputs)})[output]


def assert_same_pixels(name, data, *window, **attrs):
    expected = add_raw_op(name, data, *window, **attrs).numpy()
    actual = decode(name, data, *window, **attrs)
    np.testing.assert_array_equal(actual, expected, strict=True, err_msg=f"{name} {window} {attrs}")


def assert_both_refuse(name, data, *window, match, **attrs):
    with pytest.raises(tf.errors.InvalidArgumentError):
        add_raw_op(name, data, *window, **attrs)
    with pytest.raises(tfparser.Error, match=match):
        decode(name, data, *window, **attrs)
