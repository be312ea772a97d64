from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from tests.cli.helpers import (
    freeze_graph,
    get_error_message,
    read_feed,
    run_cli,
    run_python_process,
    save_identity_model,
)


def write_tone(path, sample_rate, seconds=1.0):
    samples = np.sin(2 * np.pi * 50 * np.arange(int(sample_rate * seconds)) / sample_rate) / 2
    Path(path).parent.mkdir(exist_ok=True)
    wavfile.write(path, sample_rate, np.rint(samples * 32768).astype(np.int16))
    return samples


def create_fixed_length_model():
    return save_identity_model((16000, 1))


def create_dynamic_length_model():
    return save_identity_model((None, 1))


def create_decoding_model():
    return freeze_graph(lambda tf: tf.identity(tf.audio.decode_wav(tf.placeholder(tf.string, ()), 1, 16000).audio, "y"))


@pytest.mark.parametrize(
    "create_model", [create_fixed_length_model, create_dynamic_length_model, create_decoding_model]
)
def test_mixed_sample_rates_need_the_rate_option(create_model):
    model, expected = create_model(), write_tone("in/a.wav", 16000)
    write_tone("in/b.wav", 44100)
    write_tone("in/c.wav", 8000)
    errors = get_error_message("run", model, "in", "-o", "out")
    assert "b.wav: its sample rate is 44,100 Hz" in errors
    assert "--rate HZ" in errors
    assert [path.name for path in Path("out").glob("*.npy")] == ["a.npy"]
    run_cli("run", model, "in", "-o", "out", "--rate", 16000)
    for stem in "abc":
        np.testing.assert_allclose(np.load(f"out/{stem}.npy")[50:-50, 0], expected[50:-50], atol=1e-3)


@pytest.mark.parametrize("create_model", [create_fixed_length_model, create_decoding_model])
def test_long_clip_is_truncated_only_with_trim(create_model):
    model, expected = create_model(), write_tone("a.wav", 16000, seconds=1.5)
    assert "--trim" in get_error_message("run", model, "a.wav")
    run_cli("run", model, "a.wav", "--trim", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy")[:, 0], expected[:16000], atol=2**-15)


def test_streamed_file_with_an_unknown_chunk_is_read_completely():
    expected = write_tone("a.wav", 8000)
    data, unknown_size = Path("a.wav").read_bytes(), b"\xff" * 4
    Path("a.wav").write_bytes(b"RIFF" + unknown_size + data[8:36] + b"note\2\0\0\0hidata" + unknown_size + data[44:])
    np.testing.assert_allclose(read_feed((None,), "a.wav"), expected, atol=2**-15)


@pytest.mark.parametrize(
    "options", [{"subtype": "PCM_24"}, {"subtype": "FLOAT", "format": "RF64"}, {"subtype": "PCM_16", "endian": "BIG"}]
)
def test_each_container_is_read_and_rejected_if_truncated(options):
    samples = np.arange(-100, 100) / 128
    soundfile.write("a.wav", samples, 8000, **options)
    np.testing.assert_array_equal(read_feed((None,), "a.wav"), samples)
    Path("a.wav").write_bytes(Path("a.wav").read_bytes()[:-100])
    assert "truncated" in get_error_message("run", "identity.tfnet", "a.wav")


def test_importing_the_readers_changes_no_global_state():
    script = """
import warnings, numpy, PIL.Image
def get_state(): return list(warnings.filters), numpy.geterr(), PIL.Image.MAX_IMAGE_PIXELS
before = get_state()
import tfparser.io.inputs.audio, tfparser.io.inputs.images, tfparser.io.inputs.csv_reader, tfparser.cli
assert get_state() == before
"""
    result = run_python_process("-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("x", (None, 43844, 1), "audio.wav"),
        ("audio", (None, None, 1), "audio.wav"),
        ("x", (None, None, 3), "data.npy"),
        ("x", (None, 128, 3), "data.npy"),
        ("log_mel", (None, 96, 64, 1), "data.npy"),
        ("x", (None, 96, 64, 1), "image.png"),
    ],
)
def test_inspect_suggests_the_file_type_of_the_input(name, shape, expected):
    def build(tf):
        convolve = tf.nn.conv1d if len(shape) == 3 else tf.nn.conv2d
        weights = np.ones((3,) * (len(shape) - 2) + (shape[-1], 2), np.float32)
        convolve(tf.placeholder(tf.float32, shape, name), weights, 1, "SAME")

    assert f"tfparser run model.pb {expected}" in run_cli("inspect", freeze_graph(build)).stdout
