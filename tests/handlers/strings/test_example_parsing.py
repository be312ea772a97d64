import numpy as np
import pytest

from tests.handlers.raw_ops import add_raw_op
from tests.reference import assert_refused, compare_with_tensorflow, covers, repeat_with_seeds, tf

SPARSE = {"sparse_types": [tf.string, tf.int64]}
DENSE_KEYS = ["point", "label", "pairs"]
DENSE = {"dense_shapes": [[2, 1], [], tf.TensorShape([None, 2])]}
DEFAULTS = [np.float32([]), np.array(b"none", object), np.int64(-1)]


def serialize_example(**features):
    example = tf.train.Example()
    for key, (kind, values) in features.items():
        getattr(example.features.feature[key], f"{kind}_list").value.extend(values)
    return example.SerializeToString()


def sample_records(rng, record_count):
    def sample_record():
        optional = {
            "label": ("bytes", [rng.bytes(3)]),
            "words": ("bytes", [rng.bytes(2) for _ in range(rng.integers(4))]),
            "ids": ("int64", rng.integers(-(2**62), 2**62, rng.integers(4))),
            "counts": ("int64", rng.integers(0, 9, rng.integers(4))),
            "tags": ("bytes", [b"", b"a\0"][: rng.integers(3)]),
            "pairs": ("int64", rng.integers(0, 9, 2 * rng.integers(3))),
        }
        return serialize_example(
            point=("float", rng.random(2)), **{key: x for key, x in optional.items() if rng.random() < 0.7}
        )

    return np.array([sample_record() for _ in range(record_count)], object)


def add_parse_example_v2(records):
    ragged = {"ragged_value_types": [tf.int64, tf.string], "ragged_split_types": [tf.int32, tf.int64]}
    keys = ["words", "ids"], DENSE_KEYS, ["counts", "tags"]
    return add_raw_op("ParseExampleV2", records, [], *keys, DEFAULTS, num_sparse=2, **SPARSE, **DENSE, **ragged)


@covers("ParseExample", "ParseExampleV2")
@pytest.mark.parametrize("record_count", [0, 1, 3, 9])
def test_batches(rng, record_count):
    def build_graph(records):
        return add_raw_op(
            "ParseExample", records, [], ["words", "ids"], DENSE_KEYS, DEFAULTS, **SPARSE, **DENSE
        ), add_parse_example_v2(records)

    compare_with_tensorflow(build_graph, sample_records(rng, record_count))


@covers("ParseSingleExample", "ParseExampleV2")
@repeat_with_seeds(3)
def test_single_records(rng):
    def build_graph(record):
        keys = {"num_sparse": 2, "sparse_keys": ["words", "ids"], "dense_keys": DENSE_KEYS}
        return add_raw_op("ParseSingleExample", record, DEFAULTS, **keys, **SPARSE, **DENSE), add_parse_example_v2(
            record
        )

    compare_with_tensorflow(build_graph, sample_records(rng, 1).reshape(()))


def test_unpacked_duplicate_and_unknown_fields():
    def encode_field(number, *parts):
        return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)

    def encode_feature(key, kind, *values):
        return encode_field(1, encode_field(1, encode_field(1, key), encode_field(2, encode_field(kind, *values))))

    unpacked_floats = encode_feature(b"point", 2, *[b"\x0d" + x.tobytes() for x in np.float32([1.5, -2])])
    unpacked_integers = encode_feature(b"ids", 3, b"\x08\x07", b"\x08" + b"\xff" * 9 + b"\x01")
    overridden, unknown = serialize_example(point=("float", [8, 9])), encode_field(9, b"note") + b"\x50\x01"
    compare_with_tensorflow(
        add_parse_example_v2,
        np.array([unpacked_floats + unpacked_integers, overridden + unknown + unpacked_floats], object),
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"{}", "record 0 is not a serialized Example"),
        (serialize_example(point=("float", [1, 2]))[:-1], "record 0 is not a serialized Example"),
        (serialize_example(), "'point' has no default"),
        (serialize_example(point=("float", [1])), "must have 2 values, but has 1"),
        (serialize_example(point=("int64", [1, 2])), "must hold floats, but holds integers"),
    ],
    ids=["json", "truncated", "missing", "short", "kind"],
)
def test_invalid_records_are_refused(data, message):
    assert_refused(add_parse_example_v2, np.array([data], object), match=message)
