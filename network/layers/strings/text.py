"""Layers on strings, which are stored as bytes. Patterns use RE2, which matches in linear time."""

import base64
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import BOOL, INT32, STRING, Array, DType, get_dtype_kind
from ...graph.ir import Descriptor
from ...graph.tensor_info import TensorInfo
from ...support.errors import Error, require
from ...support.limits import check_limit
from ..common.parameters import check_kind, check_scalar
from ..common.sparse_rows import convert_rows_to_sparse, create_sparse_infos
from .fingerprints import compute_fingerprints

_INTEGER = re.compile(rb"[-+]?[0-9]+")
_FLOAT = re.compile(rb"[-+]?(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|inf|infinity|nan)", re.IGNORECASE)
_HEXADECIMAL = re.compile(rb"[-+]?0x[0-9a-f]+", re.IGNORECASE)
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def _map_elements(function: Callable[[Any], Any], x: Array, dtype: DType) -> Array:
    return np.array([function(item) for item in x.ravel().tolist()], dtype).reshape(x.shape)


@lru_cache(maxsize=64)
def _compile_pattern(pattern: bytes) -> Any:
    import re2  # Slow to import.

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise Error(f"the pattern {pattern!r} is not valid: {error}") from None


def _replace_matches(text: bytes, pattern: bytes, rewrite: bytes, *, first_only: bool = False) -> bytes:
    r"""Replace the matches of `pattern` in `text` with `rewrite`, in which \0 to \9 refer to groups.

    An empty match is ignored if it directly follows another match or lies inside a UTF-8 sequence.
    """
    literals, escapes = (parts := re.split(rb"\\([0-9\\])", rewrite))[::2], parts[1::2]
    result, end = bytearray(), None
    for match in _compile_pattern(pattern).finditer(text):
        if match.end() == end or (match.start() < len(text) and text[match.start()] in _CONTINUATION_BYTES):
            continue
        result += text[end : match.start()] + literals[0]
        for escape, literal in zip(escapes, literals[1:]):
            result += (match.group(int(escape)) or b"" if escape.isdigit() else escape) + literal
            check_limit("tensor_bytes", len(result), "the rewritten text")
        end = match.end()
        check_limit("tensor_bytes", len(result), "the rewritten text")
        if first_only:
            break
    return bytes(result) + text[end:]


def _convert_unicode_case(convert_case: Callable[[str], str], text: bytes) -> bytes:
    """Apply `convert_case` to the UTF-8 `text` up to its first NUL byte."""
    return convert_case(text.partition(b"\0")[0].decode(errors="replace")).encode()


def _decode_base64(text: bytes) -> bytes:
    require(b"+" not in text and b"/" not in text, "base64 must be web-safe: with - and _ for + and /")
    return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)


_FUNCTIONS: dict[str, tuple[Callable[..., Any], DType]] = {
    "lower": (bytes.lower, STRING),
    "upper": (bytes.upper, STRING),
    "unicode_lower": (partial(_convert_unicode_case, str.lower), STRING),
    "unicode_upper": (partial(_convert_unicode_case, str.upper), STRING),
    "strip": (bytes.strip, STRING),
    "length": (len, INT32),
    "unicode_length": (lambda text: len(text.translate(None, _CONTINUATION_BYTES)), INT32),
    "from_base64": (_decode_base64, STRING),
    "fingerprint": (compute_fingerprints, np.dtype(np.uint64)),
    "matches": (lambda text, pattern: _compile_pattern(pattern).fullmatch(text) is not None, BOOL),
    "replace": (_replace_matches, STRING),
    "replace_first": (partial(_replace_matches, first_only=True), STRING),
}


@frozen
class MapStrings(Descriptor):
    """(x, *parameters): applies `function` to each string. A parameter, such as a pattern, is a scalar string."""

    function: str

    def infer(self, x: TensorInfo, *parameters: TensorInfo) -> TensorInfo:
        require(self.function in _FUNCTIONS, f"unknown string function {self.function!r}")
        for info in (x, *parameters):
            check_kind(info, "O", "the text")
        for parameter in parameters:
            check_scalar(parameter, "a pattern or its replacement")
        return x.with_dtype(_FUNCTIONS[self.function][1])

    def evaluate(self, x: Array, *parameters: Array) -> Array:
        (function, dtype), arguments = _FUNCTIONS[self.function], [parameter.item() for parameter in parameters]
        if function is compute_fingerprints:
            return compute_fingerprints(x.ravel().tolist()).reshape(x.shape)
        return _map_elements(lambda text: function(text, *arguments), x, dtype)


@frozen
class FormatNumber(Descriptor):
    """Format numbers as printf does. Booleans are `true` and `false`, and a complex number is a pair in parentheses."""

    flag: str
    width: int | None
    precision: int | None
    conversion: str

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.flag in ("", *" +-0#"), f"the fill must be one of ' +-0#', not {self.flag!r}")
        require(self.conversion in (*"defgs",), f"unknown printf conversion {self.conversion!r}")
        require(min(self.width or 0, self.precision or 0) >= 0, "a width or a precision must not be negative")
        check_limit("tensor_bytes", (x.size or 1) * max(self.width or 0, self.precision or 0), "the text")
        return x.with_dtype(STRING)

    def evaluate(self, x: Array) -> Array:
        if x.dtype == BOOL:
            return _map_elements(lambda value: b"true" if value else b"false", x, STRING)
        precision = "" if self.precision is None else f".{self.precision}"
        template = f"%{self.flag}{self.width or ''}{precision}{self.conversion}".encode()

        def format_real(value: float) -> bytes:
            return (template if np.isfinite(value) else template.replace(b"%0", b"%")) % value

        if x.dtype.kind == "c":
            return _map_elements(lambda z: b"(%s,%s)" % (format_real(z.real), format_real(z.imag)), x, STRING)
        if get_dtype_kind(x.dtype) == "f":
            return _map_elements(format_real, x.astype(float), STRING)
        return _map_elements(template.__mod__, x, STRING)


@frozen
class ParseNumber(Descriptor):
    dtype: DType

    def infer(self, x: TensorInfo) -> TensorInfo:
        check_kind(x, "O", "the text")
        require(self.dtype.kind in "iuf", f"text cannot be read as {self.dtype}")
        return x.with_dtype(self.dtype)

    def evaluate(self, x: Array) -> Array:
        return _map_elements(self._parse_number, x, self.dtype)

    def _parse_number(self, text: bytes) -> float:
        token = text.strip()
        if self.dtype.kind == "f" and _FLOAT.fullmatch(token):
            return float(token)
        if self.dtype.kind == "f" and _HEXADECIMAL.fullmatch(token):
            return int(token, 16)
        if self.dtype.kind != "f" and _INTEGER.fullmatch(token):
            limits = np.iinfo(self.dtype)
            if limits.min <= int(token) <= limits.max:
                return int(token)
        raise Error(f"the text {text[:60]!r} is not a number of type {self.dtype}")


@frozen
class DecodeRaw(Descriptor):
    """Reinterpret the bytes of equal-length strings as `dtype` values, along a new last axis."""

    dtype: DType
    big_endian: bool

    def infer(self, x: TensorInfo) -> TensorInfo:
        check_kind(x, "O", "the bytes")
        require(get_dtype_kind(self.dtype) in "biufc", f"bytes cannot be read as {self.dtype}")
        return TensorInfo(None if x.shape is None else (*x.shape, None), self.dtype)

    def evaluate(self, x: Array) -> Array:
        strings = x.ravel().tolist()
        length, *other_lengths = sorted(set(map(len, strings))) or [0]
        require(not other_lengths, f"the strings must be equally long, but have {length} and {other_lengths[:1]} bytes")
        require(length % self.dtype.itemsize == 0, f"{length} bytes are not a whole number of {self.dtype} values")
        check_limit("tensor_bytes", length * len(strings), "the result")
        values = np.frombuffer(b"".join(strings), self.dtype).reshape(*x.shape, length // self.dtype.itemsize)
        return values.view(np.uint8) != 0 if self.dtype == BOOL else values.byteswap() if self.big_endian else values


@frozen
class SplitStrings(Descriptor):
    """(strings, separator) -> a sparse matrix with the tokens of each string in its row."""

    is_delimiter_set: bool
    """Whether each byte of `separator` is a delimiter. If so, an empty one splits into bytes; if not, at whitespace."""
    skip_empty: bool = False
    max_split_count: int = -1

    def infer(self, x: TensorInfo, separator: TensorInfo) -> list[TensorInfo]:
        x.require_rank(1, "the strings")
        check_scalar(separator, "the separator")
        for info in (x, separator):
            check_kind(info, "O", "the text")
        return create_sparse_infos(STRING)

    def evaluate(self, x: Array, separator: Array) -> list[Array]:
        return convert_rows_to_sparse([self._split_string(text, separator.item()) for text in x], STRING)

    def _split_string(self, text: bytes, separator: bytes) -> list[bytes]:
        if not self.is_delimiter_set:
            tokens = text.split(separator or None, self.max_split_count) if self.max_split_count else [text]
            # The remainder after the last split is a token, even if it is empty.
            return tokens + [b""] * (not separator and len(tokens) == self.max_split_count)
        if not (separator and text):
            return [bytes([byte]) for byte in text]
        tokens = text.translate(bytes.maketrans(separator, separator[:1] * len(separator))).split(separator[:1])
        return [token for token in tokens if token or not self.skip_empty]
