import json
import sys
from pathlib import Path

import numpy as np
import pytest

import tfparser
from tests.cli.helpers import (
    DENOISER,
    NOISY,
    freeze_graph,
    get_error_message,
    invoke_command,
    run_cli,
    save_identity_model,
)
from tests.reference import tf
from tfparser.api.verification import compare_arrays
from tfparser.importer import registry


@pytest.fixture
def incorrect_tanh_handler(monkeypatch):
    registry.get_all_handlers()
    monkeypatch.setitem(registry._table, "Tanh", registry.Handler(lambda builder, x: builder.times(x, 0.5), ()))


def build_control_flow_graph(tf):
    x = tf.exp(tf.placeholder(tf.float32, (None, 4), "x"), name="before")
    x = tf.cond(x[0, 0] > 0, lambda: x + 1, lambda: x - 1)
    x = tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x / 2), (0, x))[1]
    tf.sin(tf.tanh(x, name="tanh"), name="y")


def test_verify_passes_on_provided_and_seeded_inputs():
    assert "Every output agrees" in run_cli("verify", DENOISER, NOISY, "--size", "32").stdout
    assert "seeded random values" in run_cli("verify", freeze_graph(build_control_flow_graph), "--output", "y").stderr


@pytest.mark.parametrize("functional", [False, True])
def test_verify_names_the_first_node_that_differs(incorrect_tanh_handler, functional, monkeypatch):
    monkeypatch.setattr(sys.modules["tensorflow.python.ops.control_flow_util"], "ENABLE_CONTROL_FLOW_V2", functional)
    assert (
        "is the Tanh node 'tanh'"
        in run_cli("verify", freeze_graph(build_control_flow_graph), "--output", "y", status=1).stdout
    )


def test_verify_accepts_the_reading_options():
    path = freeze_graph(build_control_flow_graph)
    assert tfparser.verify(path, inputs=["tanh"], outputs=["y"], backend="numpy").ok
    assert tfparser.verify(path, outputs=["y", "x"], shapes={"x": (2, 7)}, backend="numpy").inputs["x"].shape == (2, 7)
    assert tfparser.verify(Path(path).read_bytes(), constants={"x": [[1, 2, 3, 4]]}, outputs=["y"], backend="numpy").ok


def test_verify_reads_saved_models_and_checkpoints():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 2), "x")
        y = tf.multiply(x, v1.Variable([2.0, 3.0]), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./model")
        v1.saved_model.simple_save(session, "saved", {"in": x}, {"out": y})
    assert "ok  out" in run_cli("verify", "saved", "in=1,2").stdout
    assert "ok  y" in run_cli("verify", "model.meta", "--output", "y").stdout


def test_verify_reports_missing_prerequisites(monkeypatch):
    assert "verify the model that it was converted from" in get_error_message("verify", save_identity_model((1,)))
    assert "provide true or false" in get_error_message(
        "verify", freeze_graph(lambda tf: ~tf.placeholder(tf.bool, (), "training"))
    )
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert "pip install tensorflow" in get_error_message("verify", DENOISER)


@pytest.mark.parametrize(
    ("actual", "expected", "is_match"),
    [
        ([100.001, np.nan], [100.0, np.nan], True),
        ([100.1], [100.0], False),
        ([np.nan], [1.0], False),
        ([np.inf], [-np.inf], False),
        ([1e-9], [0.0], False),
        ([[1.0]], [1.0], False),
        ([1], [1.0], False),
        ([100_001], [100_000], False),
    ],
)
def test_compare_arrays_checks_type_and_tolerance(actual, expected, is_match):
    assert compare_arrays(np.array(actual), np.array(expected)).ok == is_match


def test_bench_profiles_under_the_node_names_and_writes_a_trace():
    result = invoke_command("bench", DENOISER, "--input", "noisy=1,32,32,3", "--seconds", 0, "--profile", "--json")
    report = json.loads(result.stdout)
    assert 0 < report["latency"]["min"] <= report["latency"]["p50"] <= report["latency"]["p99"]
    assert report["peak_memory"] > 10_000_000
    compute_nodes = [node for step in report["steps"] if step["gflops"] for node in step["nodes"]]
    assert any("encode1" in node for node in compute_nodes)
    events = json.loads(Path("denoiser.trace.json").read_text())["traceEvents"]
    assert any("encode1" in event["name"] and event["ph"] == "X" and event["dur"] > 0 for event in events)


def test_bench_prints_a_table():
    stdout = run_cli("bench", DENOISER, NOISY, "--size", 16, "--seconds", 0, "--html", "page.html").stdout
    assert all(word in stdout for word in ("start-up", "p99", "memory", "GFLOP/s", "numpy", "encode1"))
    assert '"kernel"' in Path("page.html").read_text()
