import numpy as np
import pytest

from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

DTYPES = (np.float32, np.float32, np.float32, np.float64, np.float16, np.int32, np.int64, np.complex64)


def sample_matrices(rng, batches, transpose_flags, dtypes):
    m, k, n = (choose_one(rng, 0, 1, 1, 2, 5, 7, 17, 33) for _ in range(3))
    shapes = [
        shape[::-1] if is_transposed else shape for shape, is_transposed in zip([(m, k), (k, n)], transpose_flags)
    ]
    return [sample_array(rng, batch + shape, dtype) for batch, shape, dtype in zip(batches, shapes, dtypes)]


def compare_fed_or_constant(rng, function, a, b):
    compare_with_tensorflow(
        *choose_one(rng, (function, a, b), (lambda a: function(a, b), a), (lambda b: function(a, b), b))
    )


@covers("MatMul")
@repeat_with_seeds(14)
def test_matmul(rng):
    transpose_flags = [choose_one(rng, False, True) for _ in range(2)]
    a, b = sample_matrices(rng, [(), ()], transpose_flags, [choose_one(rng, *DTYPES)] * 2)
    compare_fed_or_constant(
        rng,
        lambda a, b: tf.raw_ops.MatMul(a=a, b=b, transpose_a=transpose_flags[0], transpose_b=transpose_flags[1]),
        a,
        b,
    )


@covers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
@pytest.mark.parametrize("op", ["BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"])
@repeat_with_seeds(8)
def test_batch_matmul(rng, op):
    attrs = {"adj_x": choose_one(rng, False, True), "adj_y": choose_one(rng, False, True)}
    dtypes = [choose_one(rng, *DTYPES)] * 2
    batches = (
        [(2, 3)] * 2 if op == "BatchMatMul" else [choose_one(rng, (), (3,), (2, 1), (1, 3), (2, 3)) for _ in range(2)]
    )
    if op == "BatchMatMulV3":
        *dtypes, output_dtype = choose_one(
            rng, (np.int8, np.int8, np.int32), (np.uint8, np.int8, np.int32), (*dtypes, dtypes[0])
        )
    a, b = sample_matrices(rng, batches, attrs.values(), dtypes)
    attrs |= {"Tout": output_dtype} if op == "BatchMatMulV3" else {}
    compare_fed_or_constant(rng, lambda a, b: getattr(tf.raw_ops, op)(x=a, y=b, **attrs), a, b)


def test_integer_products_wrap_around():
    compare_with_tensorflow(lambda a: tf.matmul(a, a), np.full((3, 3), 70_001, np.int32))
    compare_with_tensorflow(lambda a: tf.matmul(a, a), np.full((3, 3), (1 << 40) + 1, np.int64))


def create_einsum_function(equation):
    return lambda *inputs: tf.raw_ops.Einsum(inputs=inputs, equation=equation)


@covers("Einsum")
@pytest.mark.parametrize(
    "equation",
    [
        *("abc,cde->abde", "aecd,abcd->acbe", "acbe,aecd->abcd", "abcd,cde->abe", "a,b->ba", "a,a->", "ab,ab->ab"),
        *(",a->a", "...ab,...bc->...ac", "a...b,b->...a", "...a,...a->...", "aab,bc->ac", "ab,cd->d", "ab,bc->aac"),
        *("abc->ca", "aa->a", "aa->", "a->aa", "...ab->b...", "ab->"),
    ],
)
def test_einsum(rng, equation):
    sizes, batches = dict(zip("abcde", [2, 3, 4, 5, 6])), iter([[3, 1], [2]])
    terms = [term.replace("...", ".") for term in equation.split("->")[0].split(",")]
    shapes = [
        [size for label in term for size in (next(batches) if label == "." else [sizes[label]])] for term in terms
    ]
    dtype = choose_one(rng, *DTYPES)
    compare_with_tensorflow(create_einsum_function(equation), *[sample_array(rng, shape, dtype) for shape in shapes])


@covers("Einsum")
@repeat_with_seeds(15)
def test_random_einsum_contraction(rng):
    sizes = {label: choose_one(rng, 0, 1, 1, 2, 2, 3, 3, 4, 5) for label in "abcde"}
    a, b = ("".join(rng.permutation(list(sizes))[: rng.integers(5)]) for _ in range(2))
    result = "".join(rng.permutation(sorted({*a, *b}))[: rng.integers(5)])
    compare_with_tensorflow(
        create_einsum_function(f"{a},{b}->{result}"),
        *[sample_array(rng, [sizes[label] for label in term]) for term in (a, b)],
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (tf.matmul, "columns and the second's rows must agree, but are 3 and 2"),
        (create_einsum_function("ab,bc->ac"), "label 'b' must agree, but are 3 and 2"),
        (create_einsum_function("abc,ab->a"), "'abc' does not match an operand of shape"),
        (create_einsum_function("...b,...b->b"), "must keep the ellipsis"),
    ],
)
def test_incompatible_operands_are_refused(rng, function, message):
    assert_refused(function, sample_array(rng, (2, 3)), sample_array(rng, (2, 3)), match=message)
