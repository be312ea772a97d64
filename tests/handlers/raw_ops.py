"""TensorFlow's ops by name, with their inputs by position."""

import inspect

from tests.reference import tf


def add_raw_op(name, *inputs, **attrs):
    function = getattr(tf.raw_ops, name)
    keywords = list(inspect.signature(function).parameters)[: len(inputs)]
    return function(**dict(zip(keywords, inputs, strict=True)), **attrs)
