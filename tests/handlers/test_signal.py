import io
import wave

import numpy as np
import pytest

from tests.handlers.raw_ops import add_raw_op
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

TRANSFORMS = ["FFT", "FFT2D", "FFT3D"]


@covers(*[prefix + name for prefix in ("", "I", "R", "IR") for name in TRANSFORMS])
@pytest.mark.parametrize("axis_count", [1, 2, 3])
@pytest.mark.parametrize("dtype", [tf.complex64, tf.complex128], ids=["single", "double"])
def test_fourier_transforms(rng, axis_count, dtype):
    name, shape = TRANSFORMS[axis_count - 1], rng.integers(2, 9, axis_count + rng.integers(2))
    lengths = (shape[-axis_count:] - rng.integers(0, 2, axis_count)).astype(np.int32)

    def build_graph(z, lengths):
        spectrum = add_raw_op(f"R{name}", tf.math.real(z), lengths, Tcomplex=dtype)
        signals = [add_raw_op(f"IR{name}", operand, lengths, Treal=dtype.real_dtype) for operand in (spectrum, z)]
        return add_raw_op(name, z), add_raw_op(f"I{name}", z), spectrum, signals

    compare_with_tensorflow(build_graph, sample_array(rng, shape, dtype.as_numpy_dtype), lengths)


def test_fft_length_greater_than_input_is_refused(rng):
    assert_refused(lambda x: add_raw_op("RFFT", x, [8]), sample_array(rng, 5), match="at least")


@covers("AudioSpectrogram")
@pytest.mark.parametrize("window_size", [2, 3, 8, 13, 32, 100, 640, 2048])
def test_spectrogram(rng, window_size):
    attrs = {
        "window_size": window_size,
        "stride": int(rng.integers(1, window_size + 3)),
        "magnitude_squared": choose_one(rng, False, True),
    }
    sample_count = window_size + attrs["stride"] * choose_one(rng, 0, 7, 8, 18) + rng.integers(attrs["stride"])
    compare_with_tensorflow(
        lambda x: add_raw_op("AudioSpectrogram", x, **attrs), sample_array(rng, (sample_count, choose_one(rng, 1, 2)))
    )


@covers("AudioSpectrogram")
def test_audio_shorter_than_window_has_no_frames(rng):
    compare_with_tensorflow(
        lambda x: add_raw_op("AudioSpectrogram", x, window_size=16, stride=4), sample_array(rng, (9, 1))
    )


@covers("Mfcc")
@repeat_with_seeds(5)
def test_mfcc(rng):
    window_size, sample_rate = choose_one(rng, 200, 480, 640), choose_one(rng, 8000, 16000, 44100)
    attrs = {
        "lower_frequency_limit": choose_one(rng, 0, 20, 300),
        "upper_frequency_limit": choose_one(rng, 3000, 4000),
        "filterbank_channel_count": choose_one(rng, 13, 40),
        "dct_coefficient_count": choose_one(rng, 1, 10, 13),
    }

    def build_graph(x, fed_sample_rate):
        power = add_raw_op("AudioSpectrogram", x, window_size=window_size, stride=160, magnitude_squared=True)
        return [
            add_raw_op("Mfcc", *inputs, **attrs)
            for inputs in ((power, fed_sample_rate), (power * 2, sample_rate), (power, fed_sample_rate + 1))
        ]

    audio = sample_array(rng, (3000, 1))
    audio[:1000] = 0
    compare_with_tensorflow(build_graph, audio, np.int32(sample_rate))


def encode_wav(samples, sample_width=2):
    with io.BytesIO() as file:
        with wave.open(file, "wb") as writer:
            writer.setparams((samples.shape[1], sample_width, 22050, 0, "NONE", ""))
            writer.writeframes(samples.tobytes())
        return file.getvalue()


@covers("DecodeWav")
@pytest.mark.parametrize("extra_chunk", [b"", b"LIST\4\0\0\0INFO"])
def test_decode_wav(rng, extra_chunk):
    def build_graph(contents):
        return [
            add_raw_op("DecodeWav", contents, desired_channels=c, desired_samples=n)
            for c, n in [(-1, -1), (1, 9), (3, 50)]
        ]

    data = encode_wav(rng.integers(-(2**15), 2**15, (20, 2), np.int16))
    compare_with_tensorflow(build_graph, np.array(data[:36] + extra_chunk + data[36:], object))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"OggS", "not a WAV"),
        (encode_wav(np.zeros((4, 1), np.uint8), 1), "16-bit"),
        (encode_wav(np.zeros((4, 1)))[:-3], "truncated"),
    ],
    ids=["other", "8 bits", "truncated"],
)
def test_invalid_wav_is_refused(data, message):
    assert_refused(lambda contents: add_raw_op("DecodeWav", contents), np.array(data, object), match=message)


@covers("Mfcc")
def test_mfcc_preserves_precision_of_low_energy_bands():
    def build_graph(x):
        return add_raw_op(
            "Mfcc", add_raw_op("AudioSpectrogram", x, window_size=640, stride=320, magnitude_squared=True), 16000
        )

    compare_with_tensorflow(build_graph, np.full((2000, 1), 0.25, np.float32), shapes=["static"])
