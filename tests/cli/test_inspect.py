import json
import shlex
import shutil
from pathlib import Path

import numpy as np

import tfparser
from tests.cli.helpers import DENOISER, NOISY, freeze_graph, get_error_message, run_cli

UNSUPPORTED_GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "a" op: "UnknownA" input: "x" }
node { name: "b" op: "UnknownA" input: "a" }
node { name: "c" op: "UnknownB" input: "b" }
node { name: "y" op: "Relu" input: "c" attr { key: "T" value { type: DT_FLOAT } } }
"""


def build_dense_graph(tf):
    x = tf.placeholder(tf.float32, (None, 5), "x")
    y = tf.matmul(x, np.ones((5, 3), np.float32), name="dense/MatMul")
    tf.identity(tf.cond(tf.placeholder(tf.bool, (), "is_training"), lambda: -y, lambda: y), "y")


def get_example_command(*arguments):
    """Return the arguments of the example command that `inspect` prints."""
    lines = run_cli("inspect", *arguments).stdout.splitlines()
    return shlex.split(lines[lines.index("Run it") + 1])[1:]


def test_json_report_has_endpoints_and_counts():
    report = json.loads(run_cli("inspect", freeze_graph(build_dense_graph), "--json").stdout)
    assert report["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": [None, 5]},
        {"name": "is_training", "dtype": "bool", "shape": []},
    ]
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [None, 3]}]
    assert (report["kind"], report["parameters"], report["flops"]) == ("GraphDef", 15, 30)
    assert (report["flags"], report["ops"]["MatMul"], report["problem"]) == ({"is_training": None}, 1, None)


def test_tfnet_report_matches_the_source_report():
    run_cli("convert", freeze_graph(build_dense_graph), "-o", "model.tfnet")
    original, converted = tfparser.inspect("model.pb"), tfparser.inspect("model.tfnet")
    assert converted.kind == ".tfnet"
    for field_name in ("inputs", "outputs", "flags", "parameters", "flops"):
        assert getattr(converted, field_name) == getattr(original, field_name)


def test_unconvertible_graph_is_described():
    Path("m.pbtxt").write_bytes(("\ufeff" + UNSUPPORTED_GRAPH.replace("\n", "\r\n")).encode())
    report = tfparser.inspect("m.pbtxt")
    assert {op: usage.nodes for op, usage in report.unsupported.items()} == {"UnknownA": 2, "UnknownB": 1}
    assert (list(report.inputs), list(report.outputs), report.network) == (["x"], ["y"], None)
    stdout = run_cli("inspect", "m.pbtxt", "--html", "page.html").stdout
    assert "with --input and --output, or" in stdout
    assert '"category":"unsupported"' in Path("page.html").read_text()
    assert "UnknownA" in get_error_message("inspect", "m.pbtxt", "--layers")
    assert get_example_command("m.pbtxt", "--input", "c=?,2")[2:5] == ["data.npy", "--input", "c=-1,2"]


def test_layer_listing_and_node_search():
    assert "MatMul(%x" in run_cli("inspect", freeze_graph(build_dense_graph), "--layers").stdout
    assert run_cli("inspect", "model.pb", "--search", "matmul").stdout.split()[-3:] == [
        "dense/MatMul",
        "MatMul",
        "f32[?,3]",
    ]
    assert "did you mean 'is_training'" in get_error_message("inspect", "model.pb", "--search", "is_trainng")


def test_search_reports_the_tensorflow_shape():
    def build(tf):
        x = tf.placeholder(tf.float32, (1, 2, 4, 6))
        for name in ("first", "second"):
            x = tf.nn.max_pool(x, 1, 2, "SAME", data_format="NCHW", name=name)

    assert tfparser.inspect(freeze_graph(build)).search("first")[0].info.shape == (1, 2, 2, 3)


def test_example_command_runs():
    shutil.copy(DENOISER, "my model's.pb")
    shutil.copy(NOISY, "image.png")
    run_cli(*get_example_command("my model's.pb"))
    assert Path("result.png").exists()
    np.save("data.npy", np.ones((1, 5)))
    assert "[[5, 5, 5]]" in run_cli(*get_example_command(freeze_graph(build_dense_graph))).stdout


def test_example_command_quotes_input_names():
    builder = tfparser.Builder()
    total = builder.plus(builder.input("a; rm -rf $HOME", (1, 9)), builder.input("`b`", (1, 9)))
    tfparser.Model(builder.build({"y": total}), backend="numpy").save("m.tfnet")
    assert get_example_command("m.tfnet")[2:] == ["a; rm -rf $HOME=a_rm_rf_HOME_data.npy", "`b`=b_data.npy"]
