"""The error for a file that is not a model names its actual format."""

import bz2
import gzip
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from tests.reference import tf, trace_graph
from tfparser import Error
from tfparser.formats.sources import read_source

GRAPH = trace_graph(lambda x: x + np.arange(100, dtype="f"), np.ones(100, "f"))[0]
BINARY, TEXT = GRAPH.SerializeToString(), str(GRAPH)


def capture_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


def create_zip(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, BINARY)
    return file.getvalue()


def create_tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pb"))
    return file.getvalue()


FILES = {
    "is empty": b"",
    "is whitespace only": b" \r\n",
    "truncated or damaged: it ends after 300 bytes": BINARY[:300],
    "may be truncated": TEXT[:300].encode(),
    "damaged": BINARY[:2] + b"\x0a\x7f" + BINARY[4:],
    "unfinished download": bytes(5000),
    "no nodes": tf.Graph().as_graph_def().SerializeToString(),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "HTML page": b"\n\n\n<!DOCTYPE html>\n<html></html>",
    "XML": b"<?xml version='1.0'?><Error/>",
    "zip archive": create_zip("model.pb"),
    "gzip archive": gzip.compress(BINARY),
    "tar archive": create_tar(),
    "compressed archive": bz2.compress(BINARY),
    "Keras file": create_zip("metadata.json"),
    "Keras HDF5": b"\x89HDF\r\n\x1a\n" + bytes(40),
    "PyTorch": create_zip("archive/data.pkl"),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(40),
    "ONNX": b"\x08\x07\x12\x07tf2onnx\x3a\x02\x12\x00",
    "TensorFlow.js": b'{"format": "graph-model", "modelTopology": {}}',
    "label map": b"\xef\xbb\xbf# classes\r\nitem {\r\n  id: 1\r\n  name: 'cat'\r\n}",
    "pipeline": b"model {\n  ssd {}\n}",
    "list of checkpoints": b'model_checkpoint_path: "model.ckpt"',
    "numpy array": capture_bytes(lambda file: np.save(file, np.ones(3))),
    "an image": b"\x89PNG\r\n\x1a\n" + bytes(20),
    "pickle": pickle.dumps(print),
    "safetensors": safetensors.numpy.save({"w": np.ones(2)}),
    "UTF-16": TEXT.encode("utf-16"),
    "starts with 'cat'": b"cat\ndog\n",
    "starts with the bytes 01 02": b"\1\2\3",
    'line 2, column .*no field named "nmae"': TEXT.replace("name", "nmae").encode(),
    "nested too deeply": b"node { experimental_type {" + b" args {" * 5000,
    "graph version 99999": b'node { name: "a" op: "NoOp" } versions { min_consumer: 99999 }',
}


@pytest.mark.parametrize("message", FILES)
def test_error_names_the_format_detected_from_content(tmp_path, message):
    path = tmp_path / "model.pb"
    path.write_bytes(FILES[message])
    with pytest.raises(Error, match=f"model.pb .*{message}|model.pb {message}"):
        read_source(path)


@pytest.mark.parametrize(
    "name", ["graph", "graph.tflite", "graph.pbtxt", "graph.meta", "graph.tfnet", "saved_model.pb"]
)
def test_graph_is_detected_under_any_file_name(tmp_path, name):
    (tmp_path / name).write_bytes(BINARY)
    assert read_source(tmp_path / name).kind == "GraphDef"


def test_path_without_model_is_refused_with_suggestions(tmp_path):
    with pytest.raises(Error, match="holds no model"):
        read_source(tmp_path)
    (tmp_path / "frozen.pb").write_bytes(BINARY)
    with pytest.raises(Error, match=r"not a SavedModel; did you mean .*frozen\.pb"):
        read_source(tmp_path)
    with pytest.raises(Error, match=r"does not exist; did you mean 'frozen\.pb'"):
        read_source(tmp_path / "frozn.pb")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "not as NoneType"),
        ("", "not a path"),
        (TEXT, "as bytes"),
        ("a\0", "not a path"),
        ("x" * 5000, "too long|not exist"),
    ],
    ids=range(5),
)
def test_invalid_source_is_refused(source, message):
    with pytest.raises(Error, match=message):
        read_source(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "model.pb")
    with pytest.raises(Error, match="not a regular file"):
        read_source(tmp_path / "model.pb")


@pytest.mark.parametrize("option", [{"tags": "serve"}, {"signature": "predict"}, {"checkpoint": "nowhere"}])
def test_options_that_do_not_apply_are_refused(option):
    with pytest.raises(Error, match=next(iter(option))):
        read_source(BINARY, **option)
