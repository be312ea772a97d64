"""Fourier transforms and audio features."""

import math

import numpy as np

from ..importer.registry import handles
from ..network.graph.dtypes import FLOAT32
from ..network.graph.ir import Slot
from ..network.layers.builder import Builder
from ..network.layers.math.matmul import MatMul
from ..network.layers.signal.audio import DecodeWav, MelFilterbank, Spectrogram
from ..network.layers.signal.fft import Fft, RealFft
from ..network.support.errors import require
from ..network.support.limits import check_limit

_MIN_BAND_ENERGY = 1e-12


def _register_fft_handlers(name: str, axis_count: int, inverse: bool) -> None:
    @handles("I" * inverse + name)
    def parse_fft(builder: Builder, input: Slot) -> Slot:
        return builder.add(Fft(axis_count, inverse), input)

    @handles("I" * inverse + "R" + name)
    def parse_rfft(builder: Builder, input: Slot, fft_length: Slot) -> Slot:
        return builder.add(RealFft(axis_count, inverse), input, fft_length)


for _axis_count, _name in enumerate(("FFT", "FFT2D", "FFT3D"), 1):
    _register_fft_handlers(_name, _axis_count, inverse=False)
    _register_fft_handlers(_name, _axis_count, inverse=True)


@handles("DecodeWav", outputs=("audio", "sample_rate"))
def parse_decode_wav(
    builder: Builder, contents: Slot, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[Slot, ...]:
    sample_count, channel_count = [None if size == -1 else size for size in (desired_samples, desired_channels)]
    return builder.add_all(DecodeWav(sample_count, channel_count), contents)


@handles("AudioSpectrogram")
def parse_audio_spectrogram(
    builder: Builder, input: Slot, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Slot:
    return builder.add(Spectrogram(window_size, stride, magnitude_squared), input)


@handles("Mfcc")
def parse_mfcc(
    builder: Builder,
    spectrogram: Slot,
    sample_rate: Slot,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Slot:
    """Compute the discrete cosine transform of the logarithms of the mel band energies."""
    band_count, coefficient_count = filterbank_channel_count, dct_coefficient_count
    require(
        0 < coefficient_count <= band_count,
        f"dct_coefficient_count must be from 1 to filterbank_channel_count ({band_count}), not {coefficient_count}",
    )
    check_limit("tensor_bytes", 32 * band_count * coefficient_count, "the cosine transform")
    filterbank = MelFilterbank(band_count, lower_frequency_limit, upper_frequency_limit)
    bands = builder.add(filterbank, spectrogram, sample_rate)
    angles = np.outer(np.arange(band_count) + 0.5, np.arange(coefficient_count)) * (np.pi / band_count)
    dct_matrix = np.cos(angles) * math.sqrt(2 / band_count)
    log_bands = builder.apply("log", builder.apply("maximum", bands, _MIN_BAND_ENERGY))
    return builder.add(MatMul(False, False), log_bands, dct_matrix.astype(FLOAT32))
