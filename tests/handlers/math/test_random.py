import numpy as np
import pytest
from scipy import stats

import tfparser
from tests.handlers.raw_ops import add_raw_op
from tests.reference import BACKENDS, assert_refused, compare_with_tensorflow, covers, run_tensorflow, tf, trace_graph

SHAPE = np.int32([40, 50])
LOGITS = np.float32([[0, 1, -np.inf, 2], [3, 0, 0, np.nan]])
SAMPLERS = {
    "RandomUniform": lambda shape: add_raw_op("RandomUniform", shape, dtype=tf.float32, seed=1),
    "RandomStandardNormal": lambda shape: add_raw_op("RandomStandardNormal", shape, dtype=tf.float64, seed=1),
    "TruncatedNormal": lambda shape: add_raw_op("TruncatedNormal", shape, dtype=tf.float16, seed=1),
    "RandomUniformInt": lambda shape: add_raw_op("RandomUniformInt", shape, -3, 9, seed=1),
    "RandomShuffle": lambda shape: add_raw_op("RandomShuffle", tf.range(shape[0] * shape[1]), seed=1)[:500],
    "Multinomial": lambda shape: add_raw_op("Multinomial", LOGITS, shape[0] * shape[1], output_dtype=tf.int32, seed=1),
}


@covers(*SAMPLERS)
@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_samples_match_tensorflow_distribution_and_depend_on_seed(name, backend):
    graph, outputs = trace_graph(SAMPLERS[name], SHAPE)
    (expected,) = run_tensorflow(graph, {"x0:0": SHAPE}, outputs)
    model, same_seed_model = [tfparser.load(graph, outputs=outputs, seed=7, backend=backend) for _ in range(2)]
    actual = model(SHAPE)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert stats.ks_2samp(actual.ravel().astype(float), expected.ravel().astype(float), method="asymp").pvalue > 1e-3
    assert np.array_equal(actual, same_seed_model(SHAPE))
    assert not np.array_equal(actual, model(SHAPE))


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_one_plus_uniform_sample_never_rounds_to_two(dtype):
    graph, outputs = trace_graph(
        lambda one: tf.floor(one + tf.random.uniform([20_000], dtype=dtype)), np.ones(1, dtype.as_numpy_dtype)
    )
    assert (tfparser.load(graph, outputs=outputs, seed=0)([1]) == 1).all()


def test_identical_random_nodes_are_independent():
    graph, outputs = trace_graph(lambda shape: tf.random.normal(shape) - tf.random.normal(shape), SHAPE)
    assert tfparser.load(graph, outputs=outputs, seed=0)(SHAPE).std() == pytest.approx(2**0.5, rel=0.1)


def test_empty_range_is_refused():
    assert_refused(lambda high: add_raw_op("RandomUniformInt", [2], 3, high), np.int32(3), match="must be less")


STATELESS_OPS = [f"StatelessRandom{name}" for name in ("Uniform", "Normal", "UniformV2", "NormalV2")]
KEY_OPS = [f"StatelessRandomGet{name}" for name in ("KeyCounter", "KeyCounterAlg", "Alg")]


@covers(*STATELESS_OPS, *KEY_OPS)
@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.float16])
def test_stateless_samples_match_tensorflow(rng, dtype):
    def build_graph(shape, seed):
        key_inputs = *add_raw_op(KEY_OPS[0], seed), add_raw_op(KEY_OPS[2])
        samples = [
            add_raw_op(name, shape, *(key_inputs if name.endswith("V2") else [seed]), dtype=dtype)
            for name in STATELESS_OPS
        ]
        return samples, add_raw_op(KEY_OPS[1], seed)[:2]

    compare_with_tensorflow(
        build_graph, np.int32([3, 7]), rng.integers(-99, 99, 2, np.int32), shapes=["static", "unranked"]
    )
