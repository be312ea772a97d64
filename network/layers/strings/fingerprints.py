"""FarmHash's Fingerprint64, a hash that is stable across versions and platforms.

The formulas are written once and take either Python integers, for one string, or uint64 arrays, for a batch. Arrays
wrap around by themselves; the masks are for the integers, wherever a right shift would bring down bits above the 64th.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...graph.dtypes import Array

type Word = Any
"""An int, or a uint64 array with one element for each string."""
type Load = Callable[[Any], Word]
"""Return the 8 little-endian bytes at an offset from the start of the string."""

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81
_BLOCK_BYTES = 64
_SHORT_CLASS_ENDS = np.array([0, 3, 7, 16, 32, 64])
"""The greatest length of each class that has a formula of its own. Longer strings are classed by block count."""
_MIN_BATCH_SIZE = 12
"""Below this many strings, numpy's overhead for each call costs more than Python's integers do."""
_MAX_BATCH_SIZE = 16384
"""Keeps the temporary arrays in the L2 cache."""


def compute_fingerprints(strings: Sequence[bytes]) -> Array:
    """Return the uint64 fingerprint of each of `strings`."""
    if len(strings) < _MIN_BATCH_SIZE:
        return np.array([_hash_string(string) for string in strings], np.uint64)
    starts = range(0, len(strings), _MAX_BATCH_SIZE)
    return np.concatenate([_hash_batch(strings[start : start + _MAX_BATCH_SIZE]) for start in starts])


def _hash_string(string: bytes) -> Word:
    return _hash_class(lambda offset: int.from_bytes(string[offset : offset + 8], "little"), len(string), len(string))


def _hash_batch(strings: Sequence[bytes]) -> Array:
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    starts = np.cumsum(lengths) - lengths
    data = b"".join(strings) + bytes(8)
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    classes = np.searchsorted(_SHORT_CLASS_ENDS, lengths) + (lengths - 1).clip(0) // _BLOCK_BYTES
    order = np.argsort(classes, kind="stable")
    hashes = np.empty(len(strings), np.uint64)
    for indices in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        if len(indices) < _MIN_BATCH_SIZE:
            hashes[indices] = [_hash_string(strings[index]) for index in indices]
        else:
            hashes[indices] = _hash_slices(words, starts[indices], lengths[indices])
    return hashes


def _hash_slices(words: Array, starts: Array, lengths: Array) -> Word:
    """Hash strings of one length class. `words[i]` holds the 8 bytes at offset `i`."""
    offsets = starts.astype(np.uint64)
    return _hash_class(
        lambda offset: words[(offsets + offset).view(np.int64)], lengths.astype(np.uint64), int(lengths[0])
    )


def _hash_class(load: Load, length: Word, class_length: int) -> Word:
    """Hash by the formula for `class_length`, which is any length of the same class as `length`."""
    if class_length == 0:
        return _K2
    if class_length < 4:
        low = (load(0) & 0xFF) + ((load(length >> 1) & 0xFF) << 8)
        high = length + ((load(length - 1) & 0xFF) << 2)
        return _mix_high_bits(low * _K2 ^ high * _K0) * _K2 & _MASK
    if class_length > _BLOCK_BYTES:
        return _hash_blocks(load, length, (class_length - 1) // _BLOCK_BYTES)
    multiplier = _K2 + 2 * length
    if class_length < 8:
        return _hash_pair(length + ((load(0) & 0xFFFFFFFF) << 3), load(length - 4) & 0xFFFFFFFF, multiplier)
    if class_length <= 16:
        first, last = load(0) + _K2, load(length - 8)
        return _hash_pair(_rotate(last, 37) * multiplier + first, (_rotate(first, 25) + last) * multiplier, multiplier)
    first = load(0) * (_K1 if class_length <= 32 else _K2)
    left, right = _mix_four_words(first, load(8), load(length - 8) * multiplier, load(length - 16) * _K2, _K2)
    result = _hash_pair(left, right, multiplier)
    if class_length <= 32:
        return result
    tail = (left + load(length - 32)) * multiplier, (result + load(length - 24)) * multiplier
    return _hash_pair(*_mix_four_words(load(16) * multiplier, load(24), *tail, first), multiplier)


def _hash_blocks(load: Load, length: Word, block_count: int) -> Word:
    """Mix `block_count` blocks into the state, and then the last 64 bytes, which may overlap them."""
    zero = length * 0
    x, y = load(0) + (_SEED * _K2 & _MASK), zero + (_SEED * _K1 + 113 & _MASK)
    z = _mix_high_bits(y * _K2 + 113) * _K2
    v0 = v1 = w0 = w1 = zero
    start, multiplier, weight = zero, _K1, 1
    for block_index in range(block_count + 1):
        if block_index == block_count:
            start, multiplier, weight = length - _BLOCK_BYTES, _K1 + ((z & 0xFF) << 1), 9
            w0 = w0 + ((length - 1) & 63)
            v0 = v0 + w0
            w0 = w0 + v0
        block = [load(start + offset) for offset in range(0, _BLOCK_BYTES, 8)]
        x = _rotate(x + y + v0 + block[1], 37) * multiplier ^ w1 * weight
        y = _rotate(y + v1 + block[6], 42) * multiplier + v0 * weight + block[5]
        z = _rotate(z + w0, 33) * multiplier
        v0, v1 = _mix_half_block(block[:4], v1 * multiplier, x + w0)
        w0, w1 = _mix_half_block(block[4:], z + w1, y + block[2])
        x, z, start = z, x, start + _BLOCK_BYTES
    left = _hash_pair(v0, w0, multiplier) + _mix_high_bits(y) * _K0 + z
    return _hash_pair(left, _hash_pair(v1, w1, multiplier) + x, multiplier)


def _mix_half_block(words: list[Word], left_seed: Word, right_seed: Word) -> tuple[Word, Word]:
    first = left_seed + words[0]
    total = first + words[1] + words[2]
    return total + words[3] & _MASK, _rotate(right_seed + first + words[3], 21) + _rotate(total, 44) + first & _MASK


def _mix_four_words(a: Word, b: Word, c: Word, d: Word, seed: Word) -> tuple[Word, Word]:
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + seed, 18) + c


def _hash_pair(left: Word, right: Word, multiplier: Word) -> Word:
    mixed = _mix_high_bits((left ^ right) * multiplier)
    return _mix_high_bits((right ^ mixed) * multiplier) * multiplier & _MASK


def _mix_high_bits(word: Word) -> Word:
    word = word & _MASK
    return word ^ word >> 47


def _rotate(word: Word, bit_count: int) -> Word:
    """Rotate right. An int keeps surplus bits above the 64th."""
    word = word & _MASK
    return word >> bit_count | word << 64 - bit_count
