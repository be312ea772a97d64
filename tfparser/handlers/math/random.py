"""Random ops. Stateful ops use the Model's seed, not the op's; stateless ops reproduce TensorFlow's values."""

import math

import numpy as np

from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32, FLOAT64, INT64, DType
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.functions import SIGNIFICANT_BITS
from ...network.layers.math.random import (
    Philox,
    RandomCategorical,
    RandomInteger,
    RandomNormal,
    RandomShuffle,
    RandomUniform,
)
from ...network.layers.tensor.shapes import Bitcast
from ...network.support.errors import require
from ..composites import arange, concat, gather, reduce, reshape, stack, subscript, unstack
from ..formulas import Term, wrap_terms

_UINT64 = np.dtype(np.uint64)
_PHILOX, _AUTO_SELECT = 1, 3
_SCRAMBLING_KEY = 0x02461E29_3EC8F720


@handles("RandomUniform")
def parse_random_uniform(builder: Builder, shape: Slot, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Slot:
    return builder.add(RandomUniform(dtype), shape)


@handles("RandomStandardNormal")
def parse_random_standard_normal(builder: Builder, shape: Slot, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Slot:
    return builder.add(RandomNormal(dtype), shape)


@handles("TruncatedNormal")
def parse_truncated_normal(builder: Builder, shape: Slot, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Slot:
    return builder.add(RandomNormal(dtype, truncated=True), shape)


@handles("RandomUniformInt")
def parse_random_uniform_int(
    builder: Builder, shape: Slot, minval: Slot, maxval: Slot, *, seed: int = 0, seed2: int = 0
) -> Slot:
    return builder.add(RandomInteger(), shape, minval, maxval)


@handles("RandomShuffle")
def parse_random_shuffle(builder: Builder, value: Slot, *, seed: int = 0, seed2: int = 0) -> Slot:
    return builder.add(RandomShuffle(), value)


@handles("Multinomial")
def parse_multinomial(
    builder: Builder, logits: Slot, num_samples: Slot, *, output_dtype: DType = INT64, seed: int = 0, seed2: int = 0
) -> Slot:
    return builder.cast(builder.add(RandomCategorical(), logits, num_samples), output_dtype)


@handles("StatelessRandomGetKeyCounter", outputs=("key", "counter"))
def parse_stateless_random_get_key_counter(builder: Builder, seed: Slot) -> tuple[Slot, Slot]:
    """Derive the key and the counter by scrambling `seed` with one Philox block."""
    bits = builder.add(Philox(), np.array([_SCRAMBLING_KEY], _UINT64), builder.cast(seed, _UINT64), 1)
    key, counter_high = unstack(builder, builder.add(Bitcast(_UINT64), reshape(builder, bits, [2, 1, 2])), 2, 0)
    return key, concat(builder, [[0], counter_high], 0)


def _generate_uniform(builder: Builder, key: Slot, counter: Slot, count: Term, dtype: DType) -> Slot:
    """Return a vector of at least `count` floats in [0, 1). The low bits of one or two words form each mantissa."""
    words_per_value = 2 if dtype == FLOAT64 else 1
    bits = builder.add(Philox(), key, counter, (count * words_per_value + 3).apply("floor_divide", 4).slot)
    words = builder.cast(reshape(builder, bits, [-1, words_per_value]), _UINT64)
    first, *rest = wrap_terms(builder, *unstack(builder, words, words_per_value, 1))
    mantissa_count = 1 << (SIGNIFICANT_BITS[dtype.name] - 1)
    joined_words = first.apply("left_shift", 32) + rest[0] if rest else first
    return (joined_words.apply("bitwise_and", mantissa_count - 1).cast(FLOAT64) / mantissa_count).cast(dtype).slot


def _count_elements(builder: Builder, shape: Slot) -> Term:
    return Term(builder, reduce(builder, "prod", builder.cast(shape, INT64), [0]))


def _truncate_to_shape(builder: Builder, values: Slot, shape: Slot) -> Slot:
    return reshape(builder, gather(builder, values, arange(builder, _count_elements(builder, shape).slot)), shape)


def _get_philox_counter(builder: Builder, counter: Slot, algorithm: Slot) -> Slot:
    algorithm_id = builder.read_const(algorithm, "the algorithm").item()
    require(
        algorithm_id in (_PHILOX, _AUTO_SELECT),
        f"only the Philox generator runs on a CPU, not algorithm {algorithm_id}",
    )
    return subscript(builder, counter, slice(2))


@handles("StatelessRandomUniformV2")
def parse_stateless_random_uniform_v2(
    builder: Builder, shape: Slot, key: Slot, counter: Slot, alg: Slot, *, dtype: DType = FLOAT32
) -> Slot:
    counter = _get_philox_counter(builder, counter, alg)
    samples = _generate_uniform(builder, key, counter, _count_elements(builder, shape), dtype)
    return _truncate_to_shape(builder, samples, shape)


@handles("StatelessRandomNormalV2")
def parse_stateless_random_normal_v2(
    builder: Builder, shape: Slot, key: Slot, counter: Slot, alg: Slot, *, dtype: DType = FLOAT32
) -> Slot:
    """Apply the Box-Muller transform to pairs of uniform samples."""
    compute_dtype = FLOAT64 if dtype == FLOAT64 else FLOAT32
    counter = _get_philox_counter(builder, counter, alg)
    uniform = _generate_uniform(builder, key, counter, _count_elements(builder, shape), compute_dtype)
    first, second = wrap_terms(builder, *unstack(builder, reshape(builder, uniform, [-1, 2]), 2, 1))
    radius, angle = (first.apply("maximum", 1e-7).apply("log") * -2).apply("sqrt"), second * (2 * math.pi)
    pairs = stack(builder, [(angle.apply(function) * radius).slot for function in ("sin", "cos")], 1)
    return builder.cast(_truncate_to_shape(builder, reshape(builder, pairs, [-1]), shape), dtype)


@handles("StatelessRandomGetAlg")
def parse_stateless_random_get_alg(builder: Builder) -> Slot:
    return builder.constant(_PHILOX, np.int32)


@handles("StatelessRandomGetKeyCounterAlg", outputs=("key", "counter", "alg"))
def parse_stateless_random_get_key_counter_alg(builder: Builder, seed: Slot) -> tuple[Slot, Slot, Slot]:
    return *parse_stateless_random_get_key_counter(builder, seed), parse_stateless_random_get_alg(builder)


@handles("StatelessRandomUniform")
def parse_stateless_random_uniform(builder: Builder, shape: Slot, seed: Slot, *, dtype: DType = FLOAT32) -> Slot:
    key, counter, algorithm = parse_stateless_random_get_key_counter_alg(builder, seed)
    return parse_stateless_random_uniform_v2(builder, shape, key, counter, algorithm, dtype=dtype)


@handles("StatelessRandomNormal")
def parse_stateless_random_normal(builder: Builder, shape: Slot, seed: Slot, *, dtype: DType = FLOAT32) -> Slot:
    key, counter, algorithm = parse_stateless_random_get_key_counter_alg(builder, seed)
    return parse_stateless_random_normal_v2(builder, shape, key, counter, algorithm, dtype=dtype)
