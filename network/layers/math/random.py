"""Layers that sample from the running Model's random generator, and the stateless Philox generator."""

from typing import ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT64, Array, DType
from ...graph.ir import Descriptor
from ...graph.run_context import get_random_generator
from ...graph.tensor_info import TensorInfo, get_common_dtype
from ...support.errors import Error, require
from ..common.parameters import check_kind, check_min_rank, check_scalar, read_count, read_vector
from ..functions import SIGNIFICANT_BITS


@frozen
class _Random(Descriptor):
    is_random: ClassVar[bool] = True
    allocates_output: ClassVar[bool] = True


@frozen
class _RandomFloats(_Random):
    dtype: DType

    def infer(self, shape: TensorInfo) -> TensorInfo:
        result = TensorInfo(read_vector(shape, "the shape"), self.dtype)
        check_kind(result, "f", "the random numbers")
        return result


@frozen
class RandomUniform(_RandomFloats):
    """Sample u from [0, 1) at the spacing of floats in [1, 2), so that 1 + u never rounds up to 2."""

    def evaluate(self, shape: Array) -> Array:
        value_count = 1 << (SIGNIFICANT_BITS[self.dtype.name] - 1)
        mantissas = get_random_generator().integers(value_count, size=shape.tolist())
        return np.asarray(mantissas / value_count).astype(self.dtype)


@frozen
class RandomNormal(_RandomFloats):
    truncated: bool = False
    """Values beyond two standard deviations are resampled."""

    def evaluate(self, shape: Array) -> Array:
        generator = get_random_generator()
        values = np.asarray(generator.standard_normal(shape.tolist()))
        while self.truncated and (is_rejected := np.abs(values) >= 2).any():
            values[is_rejected] = generator.standard_normal(np.count_nonzero(is_rejected))
        return values.astype(self.dtype)


@frozen
class RandomInteger(_Random):
    """Sample integers uniformly from [`low`, `high`)."""

    def infer(self, shape: TensorInfo, low: TensorInfo, high: TensorInfo) -> TensorInfo:
        for bound in (low, high):
            check_scalar(bound, "each bound")
            check_kind(bound, "iu", "a bound")
        return TensorInfo(read_vector(shape, "the shape"), get_common_dtype(low, high))

    def evaluate(self, shape: Array, low: Array, high: Array) -> Array:
        require(low < high or not shape.all(), f"the lower bound {low} must be less than the upper bound {high}")
        return np.asarray(get_random_generator().integers(low, high, shape.tolist(), low.dtype))


@frozen
class RandomShuffle(_Random):
    """Shuffle `x` along axis 0."""

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x

    def evaluate(self, x: Array) -> Array:
        return get_random_generator().permutation(x) if x.ndim else x.copy()


@frozen
class RandomCategorical(_Random):
    """Sample `sample_count` class indices from each row of `logits`, of shape [batch_size, class_count].

    A class with a non-finite logit is never sampled. A row with no finite logit gives `class_count`.
    """

    def infer(self, logits: TensorInfo, sample_count: TensorInfo) -> TensorInfo:
        batch_size, class_count = logits.require_rank(2, "the logits")
        check_kind(logits, "iuf", "the logits")
        require(class_count != 0, "there must be at least one class")
        return TensorInfo((batch_size, read_count(sample_count, "the number of samples")), np.int64)

    def evaluate(self, logits: Array, sample_count: Array) -> Array:
        logits = logits.astype(FLOAT64)
        logits[~np.isfinite(logits)] = -np.inf
        cumulative_weights = np.nan_to_num(np.exp(logits - logits.max(1, keepdims=True))).cumsum(1)
        thresholds = get_random_generator().random((len(logits), sample_count.item())) * cumulative_weights[:, -1:]
        rows = [
            row.searchsorted(row_thresholds, "right") for row, row_thresholds in zip(cumulative_weights, thresholds)
        ]
        return np.array(rows, np.int64).reshape(thresholds.shape)


_WORD_MASK = (1 << 32) - 1
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)


@frozen
class Philox(Descriptor):
    """Compute Philox 4x32-10 from `key` (u64[1]) and `counter` (u64[2]) as u32[block_count, 4], low words first."""

    def infer(self, key: TensorInfo, counter: TensorInfo, block_count: TensorInfo) -> TensorInfo:
        for info in (key, counter):
            check_min_rank(info, 1, "a key or a counter")
        if get_common_dtype(key, counter) != np.uint64 or key.size not in (1, None) or counter.size not in (2, None):
            raise Error(f"the key and the counter must be u64[1] and u64[2], but are {key} and {counter}")
        return TensorInfo((read_count(block_count, "the number of blocks"), 4), np.uint32)

    def evaluate(self, key: Array, counter: Array, block_count: Array) -> Array:
        low = counter.flat[0] + np.arange(block_count.item(), dtype=np.uint64)
        high = counter.flat[1] + (low < counter.flat[0])
        a, b, c, d = low & _WORD_MASK, low >> 32, high & _WORD_MASK, high >> 32
        for round_index in range(10):
            keys = [
                (word + round_index * increment) & _WORD_MASK
                for word, increment in zip((key.item(), key.item() >> 32), _PHILOX_KEY_INCREMENTS)
            ]
            product_a, product_c = a * _PHILOX_MULTIPLIERS[0], c * _PHILOX_MULTIPLIERS[1]
            a, b = (product_c >> 32) ^ b ^ keys[0], product_c & _WORD_MASK
            c, d = (product_a >> 32) ^ d ^ keys[1], product_a & _WORD_MASK
        return np.stack([a, b, c, d], 1).astype(np.uint32)
