import json
import wave
import zipfile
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
    read_feed,
    run_cli,
    run_python_process,
    save_identity_model,
)


def build_two_output_graph(tf):
    a, b = tf.placeholder(tf.float32, (None, 2), "first"), tf.placeholder(tf.float32, (), "scale")
    tf.multiply(a, b, name="product")
    tf.reduce_sum(a, 1, name="total")


def save_wav(samples, rate=8000, path="a.wav"):
    with wave.open(path, "wb") as file:
        file.setparams((samples.shape[1], samples.itemsize, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path


@pytest.mark.parametrize(
    "arguments",
    [["a.npy", "3"], ["scale=3", "a.npy"], ["first:0=[[1,2]]", "scale=3"], ["both.npz"], ["1,2", "--set", "scale=3"]],
)
def test_input_argument_forms(arguments):
    np.save("a.npy", [[1.0, 2.0]])
    np.savez("both.npz", first=[[1, 2]], scale=3)
    run_cli(
        "run",
        freeze_graph(build_two_output_graph),
        *arguments,
        "--output",
        "product",
        "--output",
        "total",
        "-o",
        "out.json",
    )
    assert json.loads(Path("out.json").read_text()) == {"product": [[3, 6]], "total": [3]}


def test_result_formats():
    arguments = (
        freeze_graph(build_two_output_graph),
        "[[1,2],[3,0.1]]",
        "2",
        "--output",
        "product",
        "--output",
        "total",
    )
    assert run_cli("run", *arguments).stdout == "product  f32[2,2]  [[2, 4], [6, 0.2]]\ntotal  f32[2]  [3, 3.1]\n"
    run_cli("run", *arguments, "-o", "out.csv")
    assert Path("out.csv").read_text() == "product[0],product[1],total\n2.0,4.0,3.0\n6.0,0.2,3.1\n"
    run_cli("run", *arguments, "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["total"], [3, 3.1])
    assert "select one with --output" in get_error_message("run", *arguments, "-o", "out.npy")
    assert "a file that ends in" in get_error_message("run", *arguments, "-o", "out.xlsx")


def test_json_stays_valid_with_nan():
    run_cli("run", save_identity_model((3,)), "x=nan,-inf,1", "-o", "out.json")
    assert json.loads(Path("out.json").read_text()) == {"y": ["NaN", "-Infinity", 1]}


def test_string_input_accepts_files_and_literals():
    Path("blob.bin").write_bytes(b"\x00\xff!")
    assert read_feed((), "blob.bin", dtype=object) == b"\x00\xff!"
    assert read_feed((None,), "x=two words", dtype=object).tolist() == [b"two words"]
    assert "did you mean 'blob.bin'" in get_error_message("run", "identity.tfnet", "blop.bin")


def test_invalid_names_and_shapes_produce_hints():
    np.save("a.npy", np.zeros((3, 8, 8), np.float32))
    assert "did you mean 'noisy" in get_error_message("run", DENOISER, "noisey=a.npy")
    assert "did you mean 'clean" in get_error_message("run", DENOISER, "a.npy", "--output", "claen")
    assert "did you mean 'a.npy'" in get_error_message("run", DENOISER, "b.npy")
    message = get_error_message("run", DENOISER, "a.npy")
    assert all(part in message for part in ("[?,?,?,3]", "[3,8,8]", "batch axis", "channels last"))
    assert "'scale" in get_error_message("run", freeze_graph(build_two_output_graph), "1,2")
    assert "would lose the value 0.5" in get_error_message("run", save_identity_model((), np.uint8), "0.5")


def test_pickled_arrays_are_rejected():
    np.save("a.npy", np.array([{}], object))
    np.savez("a.npz", x=np.array([{}], object))
    for path in ("a.npy", "a.npz"):
        assert "pickled" in get_error_message("run", save_identity_model(None), path)


def test_oversized_npy_header_is_rejected():
    with open("a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)})
    assert "exceeds the limit" in get_error_message("run", save_identity_model(None), "a.npy")


def test_audio_is_converted_to_the_input_shape():
    stereo = np.array([[0, 0], [16384, 0], [-32768, -32768]], np.int16)
    np.testing.assert_array_equal(read_feed((None, 2), save_wav(stereo)), stereo / 32768)
    np.testing.assert_array_equal(read_feed((None, 10), "a.wav"), [[0, 0.25, -1] + [0] * 7])
    np.testing.assert_array_equal(read_feed((None,), save_wav(np.array([[128], [192]], np.uint8))), [0, 0.5])
    assert read_feed((None,), save_wav(np.zeros((800, 1), np.int16)), "--rate", 16000).shape == (1600,)


def test_decode_wav_graph_accepts_32_bit_samples():
    model = freeze_graph(lambda tf: tf.identity(tf.audio.decode_wav(tf.placeholder(tf.string, ())).audio, "samples"))
    run_cli("run", model, save_wav(np.array([[1 << 30], [-1 << 29]], np.int32)), "--output", "samples", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [[0.5], [-0.25]]


def test_truncated_wav_is_rejected():
    Path("truncated.wav").write_bytes(Path(save_wav(np.zeros((800, 1), np.int16))).read_bytes()[:500])
    assert "it is truncated" in get_error_message("run", save_identity_model((None,)), "truncated.wav")


def test_outputs_never_overwrite_inputs():
    np.save("a.npy", [1.0])
    Path("link.npy").symlink_to("a.npy")
    original_bytes = Path(save_identity_model(None)).read_bytes()
    assert "would overwrite the input" in get_error_message("run", "identity.tfnet", "a.npy", "-o", "link.npy")
    for command in (["convert", "-o"], ["inspect", "--html"], ["bench", "--trace"]):
        assert "would overwrite the input" in get_error_message(*command, "./identity.tfnet", "identity.tfnet")
    assert Path("identity.tfnet").read_bytes() == original_bytes


def test_tensor_names_are_escaped():
    builder = tfparser.Builder()
    x = builder.input("x\x1b[2J\n", (1,))
    tfparser.Model(builder.build({"=cmd()": x, "../../up\x1b]0;": x}), backend="numpy").save("m.tfnet")
    for command in (["run", "1", "-o", "o.csv"], ["run", "1", "-o", "o.npz"], ["inspect"], ["inspect", "--layers"]):
        assert "\x1b" not in run_cli(command[0], "m.tfnet", *command[1:]).output
    assert Path("o.csv").read_text().startswith("'=cmd()")
    assert not any(".." in name for name in zipfile.ZipFile("o.npz").namelist())


def test_convert_records_the_reading_options():
    run_cli("convert", freeze_graph(build_two_output_graph), "--set", "scale=2", "--output", "product", "-o", "m.tfnet")
    assert run_cli("run", "m.tfnet", "1,2", "--input", "first=1,2").stdout == "product  f32[1,2]  [[2, 4]]\n"


def test_failed_convert_preserves_the_existing_file():
    Path("m.tfnet").write_text("existing")
    Path("truncated.pb").write_bytes(DENOISER.read_bytes()[:5000])
    assert "truncated.pb" in get_error_message("convert", "truncated.pb", "-o", "m.tfnet")
    assert Path("m.tfnet").read_text() == "existing"
    assert sorted(path.name for path in Path().iterdir()) == ["m.tfnet", "truncated.pb"]


@pytest.mark.parametrize(
    "options",
    [["--input", "x=a,b"], ["--set", "x"], ["--limit", "size=1"], ["--range", "1"], ["--std", "0"], ["--resume"]],
)
def test_invalid_option_is_a_usage_error(options):
    assert "Error" in run_cli("run", DENOISER, NOISY, *options, status=2).stderr


def test_limits_can_be_changed():
    assert "--limit nodes=" in get_error_message("run", DENOISER, NOISY, "--limit", "nodes=5")


def test_ops_lists_supported_ops():
    assert {"Conv2D", "Transpose", "Pack"} <= set(invoke_command("ops").stdout.split())


def test_help_imports_no_heavy_module():
    result = run_python_process("-X", "importtime", "-m", "tfparser", "run", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--labels" in result.stdout
    assert "click" in imported
    assert not imported & {"numpy", "rich", "PIL", "llvmlite", "google.protobuf"}


def test_user_module_named_network_does_not_conflict():
    Path("network.py").write_text("OWNER = 'user'")
    Path("script.py").write_text(
        "import sys, network, numpy, tfparser\n"
        "print(network.OWNER, tfparser.load(sys.argv[1])(numpy.zeros((1, 8, 8, 3))).shape, 'tensorflow' in sys.modules)"
    )
    result = run_python_process("script.py", DENOISER)
    assert result.stdout == "user (1, 8, 8, 3) False\n", result.stderr
