"""A few small models to mutate. As a pytest plugin, this also collects the graphs that the op tests build."""

import os
import pickle
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import tfparser
from tests import reference
from tests.fuzzing.trials import Seed
from tests.importer import building
from tests.op_coverage import record_ops
from tests.reference import sample_array, tf, trace_graph

v1 = tf.compat.v1
_MAX_SEED_BYTES = 20_000
_MAX_CASE_REPEATS = 3


def create_graph_seeds():
    """Return small graphs. None has a loop, since a mutated loop may legitimately never terminate."""
    rng = np.random.default_rng(0)
    image, rows, filters = sample_array(rng, (1, 6, 6, 2)), sample_array(rng, (3, 4)), sample_array(rng, (3, 3, 2, 2))

    def build_convolutions(x):
        x = tf.nn.relu(tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), filters, 2, "VALID") - 1)
        x = tf.nn.conv2d_transpose(x, filters, tf.stack([tf.shape(x)[0], 6, 6, 2]), 2)
        return tf.transpose(tf.nn.max_pool2d(x, 2, 2, "SAME"), [0, 3, 1, 2])

    def build_indexing(x, indices):
        gathered = tf.concat([tf.gather(x, indices), tf.tile(x[1:, ::-1], [2, 1])], 0)
        return tf.reduce_sum(tf.reshape(gathered, [-1, 2]), 1), tf.one_hot(indices, 3), tf.range(indices[0], 5)

    def build_branches(x):
        call = tf.function(lambda x: tf.nn.softmax(x @ rows.T))
        return tf.cond(tf.reduce_max(x) > 0, lambda: call(x), lambda: tf.fill([3, 3], 1.0))

    def build_random_ops(x):
        shape = tf.shape(x)
        samples = [sample(shape) for sample in (tf.random.uniform, tf.random.normal, tf.random.truncated_normal)]
        return *samples, tf.random.uniform(shape, 0, 9, "int32"), tf.random.shuffle(x), tf.random.categorical(x, 2)

    seeds = []
    for function, *arrays in [
        (build_convolutions, image),
        (build_indexing, rows, np.int32([2, 0])),
        (build_branches, rows),
        (build_random_ops, rows),
    ]:
        for shapes in ("static", "dynamic", "unranked"):
            graph, outputs = trace_graph(function, *arrays, shapes=shapes)
            feeds = {f"x{index}:0": array for index, array in enumerate(arrays)}
            seeds.append(Seed(graph.SerializeToString(deterministic=True), feeds, outputs))
    return seeds


def create_checkpoint_seeds():
    x = np.float32([1, 2])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with tf.Graph().as_default(), v1.Session() as session:
            parts = v1.get_variable(
                "w", (2, 2), initializer=v1.ones_initializer, partitioner=v1.fixed_size_partitioner(2)
            )
            words = v1.get_variable("words", initializer=[b"a", b"bc"], use_resource=False)
            outputs = [(v1.placeholder("float32", 2, "x") * parts).name, tf.identity(words).name]
            session.run(v1.global_variables_initializer())
            for version in (1, 2):
                (directory / str(version)).mkdir()
                v1.train.Saver(write_version=version).save(session, f"{name}/{version}/model")
        module = tf.Module()
        module.scale = tf.Variable(x)
        serve = tf.function(lambda x: x * module.scale, input_signature=[tf.TensorSpec([2], name="x")])
        tf.saved_model.save(module, f"{name}/3", serve)

        def read_files(version, *names):
            return {name: (directory / version / name).read_bytes() for name in names}

        bundle = [".index", ".data-00000-of-00001"]
        return [
            Seed(read_files("1", "model.meta", "model"), {"x:0": x}, outputs),
            Seed(read_files("2", "model.meta", *(f"model{suffix}" for suffix in bundle)), {"x:0": x}, outputs),
            Seed(read_files("3", "saved_model.pb", *(f"variables/variables{suffix}" for suffix in bundle)), {"x": x}),
        ]


_collected = {}


def pytest_configure():
    """Make the op tests record their graphs instead of running them."""

    def record_graph(graph_def, feeds, outputs, expected, *comparison_options):
        data = graph_def.SerializeToString(deterministic=True)
        if len(data) + sum(np.asarray(x).nbytes for x in [*feeds.values(), *expected]) < _MAX_SEED_BYTES:
            _collected[data] = Seed(data, feeds, list(outputs), list(expected))

    def record_first_run(graph_def, outputs, feeds, *later_runs, source=None, setup=(), **options):
        record_ops(graph_def)
        feeds = {name: np.asarray(x) for name, x in feeds.items()}
        if source is None:
            with suppress(tfparser.Error):  # Skip a graph that requires `options`.
                tfparser.load(graph_def, inputs=list(feeds), outputs=outputs, backend="numpy").run(feeds)
                expected = [] if setup else reference.run_tensorflow(graph_def, feeds, outputs)
                data = graph_def.SerializeToString(deterministic=True)
                _collected[data] = Seed(data, feeds, outputs, expected)
        elif (meta := Path(source)).suffix == ".meta":
            files = {path.name: path.read_bytes() for path in (meta, *sorted(meta.parent.glob(f"{meta.stem}.*")))}
            _collected[files[meta.name]] = Seed(files, feeds, outputs)

    reference.assert_outputs_match, building.assert_runs_match_tensorflow = record_graph, record_first_run


def pytest_collection_modifyitems(items):
    repeat_counts, selected = Counter(), []
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        case = (item.path, item.originalname, repr([value for name, value in parameters.items() if name != "rng"]))
        repeat_counts[case] += 1
        has_graphs = (
            item.get_closest_marker("covers") or "assert_runs_match_tensorflow" in item.function.__code__.co_names
        )
        if has_graphs and repeat_counts[case] <= _MAX_CASE_REPEATS:
            selected.append(item)
    items[:] = selected


def pytest_sessionfinish():
    seeds = [*_collected.values(), *create_graph_seeds(), *create_checkpoint_seeds()]
    Path(os.environ["TFPARSER_FUZZ_SEEDS"]).write_bytes(pickle.dumps(seeds))
