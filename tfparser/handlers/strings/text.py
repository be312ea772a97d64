"""String ops."""

from functools import reduce

import numpy as np

from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32, INT64, STRING, DType, get_dtype_kind
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.common.parameters import check_choice
from ...network.layers.strings.text import DecodeRaw, FormatNumber, MapStrings, ParseNumber, SplitStrings
from ...network.support.errors import require

_SPARSE_OUTPUTS = ("indices", "values", "shape")


def _add_string_constant(builder: Builder, attribute: str) -> Slot:
    return builder.constant(np.array(attribute.encode(errors="surrogateescape"), STRING))


@handles("AsString")
def parse_as_string(
    builder: Builder,
    input: Slot,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Slot:
    kind = get_dtype_kind(input.info.dtype)
    require(not (scientific and shortest), "scientific and shortest cannot both be set")
    require(
        kind in "fc" or not (scientific or shortest or precision >= 0),
        f"precision, scientific and shortest require a float or complex input, not {input.info.dtype}",
    )
    conversion = "s" if kind == "O" else "d" if kind in "biu" else "g" if shortest else "e" if scientific else "f"
    sizes = [None if size < 0 else size for size in (width, precision)]
    return builder.add(FormatNumber(fill, sizes[0], sizes[1], conversion), input)


@handles("StringToNumber")
def parse_string_to_number(builder: Builder, string_tensor: Slot, *, out_type: DType = FLOAT32) -> Slot:
    return builder.add(ParseNumber(out_type), string_tensor)


@handles("DecodeRaw")
def parse_decode_raw(builder: Builder, bytes: Slot, *, out_type: DType, little_endian: bool = True) -> Slot:
    return builder.add(DecodeRaw(out_type, big_endian=not little_endian), bytes)


@handles("DecodeBase64")
def parse_decode_base64(builder: Builder, input: Slot) -> Slot:
    return builder.add(MapStrings("from_base64"), input)


@handles("StringJoin")
def parse_string_join(builder: Builder, *inputs: Slot, separator: str = "") -> Slot:
    separator_slot = _add_string_constant(builder, separator)
    return reduce(
        lambda head, tail: builder.plus(builder.plus(head, separator_slot), tail),
        inputs or [_add_string_constant(builder, "")],
    )


def _change_case(builder: Builder, function: str, text: Slot, encoding: str) -> Slot:
    check_choice(encoding or "utf-8", ["utf-8"], "the encoding")
    return builder.add(MapStrings(f"unicode_{function}" if encoding else function), text)


@handles("StringLower")
def parse_string_lower(builder: Builder, input: Slot, *, encoding: str = "") -> Slot:
    return _change_case(builder, "lower", input, encoding)


@handles("StringUpper")
def parse_string_upper(builder: Builder, input: Slot, *, encoding: str = "") -> Slot:
    return _change_case(builder, "upper", input, encoding)


@handles("StringStrip")
def parse_string_strip(builder: Builder, input: Slot) -> Slot:
    return builder.add(MapStrings("strip"), input)


@handles("StringLength")
def parse_string_length(builder: Builder, input: Slot, *, unit: str = "BYTE") -> Slot:
    check_choice(unit, ("BYTE", "UTF8_CHAR"), "the unit")
    return builder.add(MapStrings("length" if unit == "BYTE" else "unicode_length"), input)


@handles("StringToHashBucketFast")
def parse_string_to_hash_bucket_fast(builder: Builder, input: Slot, *, num_buckets: int) -> Slot:
    require(num_buckets > 0, f"num_buckets must be positive, not {num_buckets}")
    fingerprints = builder.add(MapStrings("fingerprint"), input)
    return builder.cast(builder.apply("floor_modulo", fingerprints, num_buckets), INT64)


@handles("RegexFullMatch")
def parse_regex_full_match(builder: Builder, input: Slot, pattern: Slot) -> Slot:
    return builder.add(MapStrings("matches"), input, pattern)


@handles("StaticRegexFullMatch")
def parse_static_regex_full_match(builder: Builder, input: Slot, *, pattern: str) -> Slot:
    return parse_regex_full_match(builder, input, _add_string_constant(builder, pattern))


@handles("RegexReplace")
def parse_regex_replace(
    builder: Builder, input: Slot, pattern: Slot, rewrite: Slot, *, replace_global: bool = True
) -> Slot:
    return builder.add(MapStrings("replace" if replace_global else "replace_first"), input, pattern, rewrite)


@handles("StaticRegexReplace")
def parse_static_regex_replace(
    builder: Builder, input: Slot, *, pattern: str, rewrite: str, replace_global: bool = True
) -> Slot:
    string_slots = _add_string_constant(builder, pattern), _add_string_constant(builder, rewrite)
    return parse_regex_replace(builder, input, *string_slots, replace_global=replace_global)


@handles("StringSplit", outputs=_SPARSE_OUTPUTS)
def parse_string_split(builder: Builder, input: Slot, delimiter: Slot, *, skip_empty: bool = True) -> tuple[Slot, ...]:
    return builder.add_all(SplitStrings(is_delimiter_set=True, skip_empty=skip_empty), input, delimiter)


@handles("StringSplitV2", outputs=_SPARSE_OUTPUTS)
def parse_string_split_v2(builder: Builder, input: Slot, sep: Slot, *, maxsplit: int = -1) -> tuple[Slot, ...]:
    return builder.add_all(SplitStrings(is_delimiter_set=False, max_split_count=maxsplit), input, sep)
