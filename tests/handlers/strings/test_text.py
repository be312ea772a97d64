import base64

import numpy as np
import pytest

from tests.handlers.raw_ops import add_raw_op
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

STATIC_AND_UNRANKED = ("static", "unranked")


def create_string_array(*words):
    return np.array([word.encode() if isinstance(word, str) else word for word in words], object)


WORDS = create_string_array("", "a", " Straße  ΟΔΟΣ\t", "a,b;;c,", ",", "abab\0", "x" * 70, "héllo wörld")


@covers("AsString")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.complex64, np.int8, np.int64, bool])
def test_as_string(rng, dtype):
    x = sample_array(rng, (2, 3), dtype)
    settings = [{}, *[{"width": 9, "fill": fill} for fill in ("", "0", "-", "+", " ")] * (dtype is not bool)]
    if x.dtype.kind in "fc":
        x[0] = np.inf, np.nan, 12345
        settings += [{"precision": 0}, {"precision": 3, "scientific": True}, {"shortest": True}]
    compare_with_tensorflow(lambda x: [add_raw_op("AsString", x, **attrs) for attrs in settings], x, shapes=["static"])


@covers("StringToNumber")
def test_string_to_number():
    def build_graph(integers, floats):
        return [
            [add_raw_op("StringToNumber", integers, out_type=dtype) for dtype in (tf.int32, tf.int64, tf.float32)],
            [add_raw_op("StringToNumber", floats, out_type=dtype) for dtype in (tf.float32, tf.float64)],
        ]

    compare_with_tensorflow(
        build_graph,
        create_string_array("0", " -12 ", "007", "+5"),
        create_string_array("1e2", "-.5", "3.", " inf", "NaN", "-Infinity", "0x1F"),
    )


@pytest.mark.parametrize("text", ["", "1.5", "1_0", "3000000000", "1 2"])
def test_invalid_integer_text_is_refused(text):
    assert_refused(
        lambda x: add_raw_op("StringToNumber", x, out_type=tf.int32), create_string_array(text), match="not a number"
    )


@covers("StringLower", "StringUpper", "StringStrip", "StringLength", "StringJoin", "StringToHashBucketFast")
@pytest.mark.parametrize(
    "words", [WORDS.reshape(2, 4), WORDS[2:3].reshape(()), WORDS[:0]], ids=["matrix", "scalar", "empty"]
)
def test_elementwise_string_ops(words):
    def build_graph(x):
        return [
            [
                add_raw_op(name, x, encoding=encoding)
                for name in ("StringLower", "StringUpper")
                for encoding in ("", "utf-8")
            ],
            [add_raw_op("StringLength", x, unit=unit) for unit in ("BYTE", "UTF8_CHAR")],
            add_raw_op("StringStrip", x),
            add_raw_op("StringJoin", [x, "é", x], separator=", "),
            add_raw_op("StringToHashBucketFast", x, num_buckets=1_000_003),
        ]

    compare_with_tensorflow(build_graph, words, shapes=STATIC_AND_UNRANKED)


@covers("StaticRegexFullMatch", "RegexFullMatch", "StaticRegexReplace", "RegexReplace")
@pytest.mark.parametrize("pattern", ["(a)|b", "(x*)", r"(\pL+) .*", "([[:punct:]])", "(?i)^(A).*$", "(x+x+)+y", "(.)"])
def test_regex_match_and_replace(pattern):
    def build_graph(x, fed_pattern):
        return [
            add_raw_op("StaticRegexFullMatch", x, pattern=pattern),
            add_raw_op("RegexFullMatch", x, fed_pattern),
            add_raw_op("StaticRegexReplace", x, pattern=pattern, rewrite=r"<\1\\\0>"),
            add_raw_op("RegexReplace", x, fed_pattern, "-", replace_global=False),
        ]

    compare_with_tensorflow(build_graph, WORDS, create_string_array(pattern).reshape(()), shapes=["dynamic"])


def test_invalid_regex_is_refused():
    assert_refused(lambda x: add_raw_op("StaticRegexFullMatch", x, pattern="(a"), WORDS, match="not valid")


@covers("StringSplit", "StringSplitV2")
@pytest.mark.parametrize("separator", ["", ",", ",;", "ab"])
def test_string_split(separator):
    def build_graph(x):
        return [
            [add_raw_op("StringSplit", x, separator, skip_empty=skip) for skip in (False, True)],
            [add_raw_op("StringSplitV2", x, separator, maxsplit=maxsplit) for maxsplit in (-1, 0, 1)],
        ]

    compare_with_tensorflow(build_graph, WORDS, shapes=["dynamic"])


@covers("DecodeRaw", "DecodeBase64")
@repeat_with_seeds(3)
def test_decode_base64_and_raw(rng):
    def build_graph(x):
        decoded = add_raw_op("DecodeBase64", x)
        dtypes = tf.uint8, tf.int16, tf.int64, tf.float32, tf.complex64
        return decoded, [
            add_raw_op("DecodeRaw", decoded, out_type=dtype, little_endian=little_endian)
            for dtype in dtypes
            for little_endian in (True, False)
        ]

    texts = [base64.urlsafe_b64encode(rng.integers(1, 100, 16, np.uint8).tobytes()) for _ in range(2)]
    compare_with_tensorflow(
        build_graph,
        create_string_array(texts[0], texts[1].rstrip(b"=")).reshape(choose_one(rng, (2,), (2, 1))),
        shapes=STATIC_AND_UNRANKED,
    )


def test_decode_raw_of_unequal_lengths_is_refused():
    assert_refused(
        lambda x: add_raw_op("DecodeRaw", x, out_type=tf.uint8), create_string_array("a", "bc"), match="equally long"
    )
