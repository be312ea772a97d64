"""Feed conversion and validation, and ownership of the results."""

import ml_dtypes
import numpy as np
import pytest

import tfparser
from tests.cli.helpers import get_error_message, save_identity_model
from tests.reference import BACKENDS, sample_array
from tfparser import Builder, Error, Model


def create_identity_model(dtype, shape=None):
    builder = Builder()
    return Model(builder.build({"y": builder.input("x", shape, dtype)}), "numpy")


def create_doubling_model(backend, shape):
    builder = Builder()
    x = builder.input("x", shape)
    doubled = builder.times(x, 2)
    return Model(builder.build({"y": doubled, "again": doubled, "x": x, "constant": builder.constant([1])}), backend)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float32", [[1, 2]], [[1, 2]]),
        ("float32", 0.1, 0.1),
        ("float32", [np.nan, -np.inf], [np.nan, -np.inf]),
        ("float32", np.array([1.5], ">f4"), [1.5]),
        ("float32", 1 + 0j, 1),
        ("float32", [1 << 24, 1 << 40, -(1 << 63)], [2.0**24, 2.0**40, -(2.0**63)]),
        ("float32", [1 << 70, 0.1], [2.0**70, 0.1]),
        ("float32", [16777217.0, 1], [16777216, 1]),
        ("float16", [True, False], [1, 0]),
        ("uint8", [0.0, 255.0], [0, 255]),
        ("int32", [], []),
        ("bool", [0, 1], [False, True]),
        ("complex64", 2, 2),
        (object, ["é", b"\0"], ["é".encode(), b"\0"]),
    ],
)
def test_representable_value_is_converted(dtype, value, expected):
    np.testing.assert_array_equal(create_identity_model(dtype)(value), np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("uint8", 0.5, "lose the value 0.5"),
        ("uint8", [1, -1], "lose the value -1"),
        ("int32", 1 << 31, "lose the value 2147483648"),
        ("int64", np.uint64(1 << 63), "lose the value"),
        ("int64", np.nan, "lose the value nan"),
        ("int64", 1 << 70, "input 'x' takes int64"),
        ("float32", 1e300, r"lose the value 1e\+300"),
        ("float32", np.array([16777217]), "lose the value 16777217"),
        ("float32", np.int32(-16777217), "lose the value -16777217"),
        ("float32", 16777217, "lose the value 16777217"),
        ("float32", [[0.5], [16777217]], "lose the value 16777217"),
        ("float32", (1 << 63) - 1, "lose the value 9223372036854775807"),
        ("float32", (1 << 70) + 1, "lose the value 1180591620717411303425"),
        ("float16", np.uint16(2049), "lose the value 2049"),
        ("float16", 70000, "lose the value 70000"),
        (ml_dtypes.bfloat16, 257, "lose the value 257"),
        ("float64", np.uint64((1 << 64) - 1), "lose the value 18446744073709551615"),
        ("float64", (1 << 53) + 1, "lose the value 9007199254740993"),
        ("float64", [0.5, (1 << 53) + 1], "lose the value 9007199254740993"),
        ("int64", [1.0, (1 << 53) + 1], "lose the value 9007199254740993"),
        ("int64", 2.0**63, "lose the value"),
        ("complex64", 16777217, "lose the value 16777217"),
        ("float32", 1j, "lose the value 1j"),
        ("bool", 2, "lose the value 2"),
        ("float32", "1", "got text"),
        ("float32", None, "not numbers"),
        ("float32", [[1], [2, 3]], "input 'x' takes float32"),
        (object, [1], "got int"),
    ],
)
def test_lossy_conversion_is_rejected(dtype, value, message):
    with pytest.raises(Error, match=message):
        create_identity_model(dtype)(value)


@pytest.mark.parametrize(
    ("declared_shape", "fed_shape", "message"),
    [
        ((None, 8, 8, 3), (8, 8, 3), r"add a batch axis with x\[None\]$"),
        ((None, 8, 8, 3), (1, 3, 8, 8), "channels last"),
        ((None, 3, 8, 8), (8, 8, 3), "batch axis .* and then .* channels first"),
        ((None, 8, 8, 3), (1, 9, 8, 3), r"takes shape \[\?,8,8,3\], but got \[1,9,8,3\]$"),
    ],
)
def test_shape_error_suggests_a_fix(declared_shape, fed_shape, message):
    with pytest.raises(Error, match=message):
        create_identity_model("float32", declared_shape)(np.zeros(fed_shape))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.run({"xx": 1}), "no input 'xx'; did you mean 'x'"),
        (lambda model: model.run({}), "no value was given for the input 'x'"),
        (lambda model: model.run(np.ones(1)), "takes a dict"),
        (lambda model: model(1, 2), "takes 1 inputs by position"),
        (lambda model: tfparser.Model(model.network, "gpu"), "'native' or 'numpy'"),
        (lambda model: tfparser.Model(model.network, threads=0), "threads must be"),
    ],
)
def test_invalid_call_raises_a_descriptive_error(call, message):
    with pytest.raises(Error, match=message):
        call(create_identity_model("float32"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_lossy_feed_is_rejected_after_a_cached_run(backend):
    model = create_doubling_model(backend, (1,))
    for _ in range(2):
        model(np.ones(1, np.float32))
    with pytest.raises(Error, match="lose the value 16777217"):
        model(np.array([16777217], np.int32))


def test_lossy_command_line_literal_is_rejected(tmp_path):
    model = save_identity_model((None, 2), path=tmp_path / "identity.tfnet")
    assert "lose the value 16777217" in get_error_message("run", model, "0.5,16777217")


def create_memory_layouts(x):
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    return [x, np.asfortranarray(x), x[::-1].copy()[::-1], np.repeat(x, 2, 1)[:, ::2], x.astype(">f4"), unaligned, x]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("row_count", [40, 400])
def test_repeated_calls_accept_any_memory_layout(rng, backend, row_count):
    builder, x = Builder(), sample_array(rng, (row_count, 100))
    model = Model(builder.build([builder.times(builder.input("x", x.shape), 2)]), backend)
    for feed in create_memory_layouts(x):
        np.testing.assert_array_equal(model(feed), 2 * x, strict=True)
        np.testing.assert_array_equal(feed, x)
    with pytest.raises(Error, match="takes shape"):
        model(x.T)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("size", [3, 4000, 40_000])
def test_results_are_writable_and_unaliased(backend, size):
    model, x = create_doubling_model(backend, (size,)), np.ones(size, "f")
    results = [y for _ in range(3) for y in model(x)]
    assert [y[0] for y in results] == [2, 2, 1, 1] * 3
    for index, y in enumerate(results):
        y[...] = index
    assert [y[0] for y in results] == list(range(12))
    assert (x == 1).all() and [y[0] for y in model(x)] == [2, 2, 1, 1]
