import numpy as np
import pytest

from tests.reference import compare_with_tensorflow, covers, tf
from tfparser.network.layers.strings.fingerprints import compute_fingerprints

LENGTHS = [*range(301), 1023, 1024, 1025, 4096, 10_007]


def compute_expected_fingerprints(strings):
    return tf.fingerprint(strings).numpy().view("<u8").ravel()


def test_single_strings_of_each_length(rng):
    strings = [string for length in LENGTHS for string in (rng.bytes(length), b"\xff" * length, bytes(length))]
    actual = np.concatenate([compute_fingerprints([string]) for string in strings])
    np.testing.assert_array_equal(actual, compute_expected_fingerprints(strings))


@pytest.mark.parametrize("repeat_count", [1, 60])
def test_batches_of_mixed_lengths(rng, repeat_count):
    strings = [rng.bytes(length) for length in rng.permutation(LENGTHS * repeat_count)]
    np.testing.assert_array_equal(compute_fingerprints(strings), compute_expected_fingerprints(strings))


@covers("StringToHashBucketFast")
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 8)])
@pytest.mark.parametrize("string", [b"", b"token"])
def test_hash_buckets_preserve_shape(shape, string):
    compare_with_tensorflow(lambda x: tf.strings.to_hash_bucket_fast(x, 2**63 - 1), np.full(shape, string, object))
