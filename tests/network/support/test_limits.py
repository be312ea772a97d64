"""Oversized tensors are rejected, a deleted model frees its memory, and a model opens only the expected files."""

import gc
import weakref

import numpy as np
import pytest

import tfparser
from tests.processes import ROOT, run_python
from tests.reference import BACKENDS, tf, trace_graph

QUADRATIC_OPS = {
    "Fill": lambda x, n: tf.fill([n, n], x[0, 0]),
    "Tile": lambda x, n: tf.tile(x, [n, n]),
    "Range": lambda x, n: tf.range(tf.cast(n, "int64") ** 2),
    "Pad": lambda x, n: tf.pad(x, [[n, 0], [0, n]]),
    "BroadcastTo": lambda x, n: tf.broadcast_to(x, [n, n]) + 1,
    "OneHot": lambda x, n: tf.one_hot(tf.range(n), n),
    "MatMul": lambda x, n: tf.tile(x, [n, 1]) @ tf.tile(x, [1, n]),
    "Resize": lambda x, n: tf.raw_ops.ResizeBilinear(images=x[None, ..., None], size=[n, n]),
    "empty Resize": lambda x, n: tf.raw_ops.ResizeBilinear(images=x[:0, None, ..., None], size=[n, n]),
}
X = np.ones((1, 1), "f")


def run_quadratic_op(name, n, is_fed, **options):
    graph, outputs = trace_graph(
        lambda x, fed: QUADRATIC_OPS[name](x, fed if is_fed else tf.constant(n)), X, np.int32(n)
    )
    return tfparser.load(graph, inputs=["x0", "x1"], outputs=outputs, **options)(X, n)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("name", QUADRATIC_OPS)
def test_terabyte_tensor_is_rejected(name, is_fed, backend):
    with pytest.raises(tfparser.LimitError, match=r"exceeds the limit tensor_bytes=.*Limits\(tensor_bytes="):
        run_quadratic_op(name, 1 << 19, is_fed, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_tensor_limit_is_exact_and_adjustable(backend):
    output = run_quadratic_op("Fill", 100, False, backend=backend, limits=tfparser.Limits(tensor_bytes=40_000))
    assert output.nbytes == 40_000
    with pytest.raises(tfparser.LimitError, match="it needs 40,000"):
        run_quadratic_op("Fill", 100, False, backend=backend, limits=tfparser.Limits(tensor_bytes=39_999))


@pytest.mark.parametrize("backend", BACKENDS)
def test_loop_exceeds_the_limit_at_run_time_and_not_at_load_time(backend):
    def add_doubling_loop():
        shape_invariants = [tf.TensorShape([None])]
        return tf.while_loop(lambda x: True, lambda x: [tf.concat([x, x], 0)], [tf.ones(1)], shape_invariants)

    graph, outputs = trace_graph(add_doubling_loop)
    model = tfparser.load(graph, outputs=outputs, backend=backend, limits=tfparser.Limits(tensor_bytes=1 << 20))
    with pytest.raises(tfparser.LimitError):
        model()


@pytest.mark.parametrize("backend", BACKENDS)
def test_deleted_model_frees_its_weights(backend):
    builder = tfparser.Builder()
    weights = np.random.default_rng(0).random(5000, "f")
    weights.flags.writeable = False
    model = tfparser.Model(builder.build([builder.times(builder.input("x", (5000,)), weights)]), backend)
    assert all((model(np.ones(5000, "f")) == weights).all() for _ in range(2))
    references = weakref.ref(model), weakref.ref(weights)
    del builder, model, weights
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_loading_and_running_open_no_file_but_the_model_and_the_code_cache(tmp_path):
    program = """
import os, sys, numpy as np, tfparser
accessed = set()
def record_event(event, arguments):
    if event == "open" and not isinstance(arguments[0], int):
        accessed.add(os.path.abspath(arguments[0]))
    elif event.startswith(("pickle.", "socket.", "subprocess.", "os.system", "os.exec")):
        accessed.add(event)
sys.addaudithook(record_event)
tfparser.load("models/denoiser.pb")(np.ones((1, 16, 16, 3)))
allowed_prefixes = (os.environ["TFPARSER_CACHE"], sys.prefix, sys.base_prefix, "/proc/self/", "/sys/fs/cgroup/")
print(*[name for name in accessed if not name.startswith(allowed_prefixes) and not name.endswith((".py", ".pyc"))])
"""
    assert run_python(program, TFPARSER_CACHE=tmp_path, PYTHONDONTWRITEBYTECODE=1) == str(ROOT / "models/denoiser.pb")
