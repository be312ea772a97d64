"""WAV decoding, spectrograms and mel filter banks."""

import struct
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, INT32, Array
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import TensorInfo
from ...support.errors import Error, require
from ...support.limits import check_limit
from ..builder import Builder
from ..common.parameters import check_kind, check_scalar, read_scalar
from ..math.matmul import MatMul
from ..tensor.slicing import add_axis_slice

_PCM = 1
_CHUNK_HEADER = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")


@frozen
class DecodeWav(Descriptor):
    """16-bit PCM -> (float32[samples, channels] in [-1, 1), the sample rate).

    Samples past the end of the file are zero, and missing channels repeat the last channel.
    """

    sample_count: int | None
    channel_count: int | None

    def infer(self, contents: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        check_scalar(contents, "the file's contents")
        check_kind(contents, "O", "the file's contents")
        return TensorInfo((self.sample_count, self.channel_count), FLOAT32), TensorInfo((), INT32)

    def evaluate(self, contents: Array) -> tuple[Array, Array]:
        audio, sample_rate = _read_wav(contents.item())
        sample_count = len(audio) if self.sample_count is None else self.sample_count
        channel_count = audio.shape[1] if self.channel_count is None else self.channel_count
        check_limit("tensor_bytes", 4 * max(sample_count, 1) * channel_count, "the decoded audio")
        result = np.zeros((sample_count, channel_count), FLOAT32)
        result[: len(audio)] = audio[:sample_count].take(np.arange(channel_count), 1, mode="clip") * np.float32(2**-15)
        return result, np.array(sample_rate).astype(INT32)


def _read_wav(data: bytes) -> tuple[Array, int]:
    require(data[:4] == b"RIFF" and data[8:12] == b"WAVE", f"this is not a WAV file: it starts with {data[:12]!r}")
    chunks: dict[bytes, memoryview] = {}
    offset = 12
    while b"data" not in chunks and offset + _CHUNK_HEADER.size <= len(data):
        name, size = _CHUNK_HEADER.unpack_from(data, offset)
        offset += _CHUNK_HEADER.size
        chunks[name] = memoryview(data)[offset : offset + size]
        if len(chunks[name]) < size:
            raise Error(f"the WAV file is truncated: its {name!r} chunk has {len(chunks[name])} of {size} bytes")
        offset += size + size % 2
    require(len(chunks.get(b"fmt ", b"")) >= _FORMAT.size and b"data" in chunks, "the WAV file lacks a format or data")
    encoding, channel_count, sample_rate, _, _, bits = _FORMAT.unpack_from(chunks[b"fmt "])
    require((encoding, bits) == (_PCM, 16), f"a WAV file must hold 16-bit PCM, not {bits} bits of encoding {encoding}")
    require(channel_count, "the WAV file has no channels")
    sample_count = len(chunks[b"data"]) // (2 * channel_count)
    return np.frombuffer(chunks[b"data"], "<i2", sample_count * channel_count).reshape(
        sample_count, channel_count
    ), sample_rate


@frozen
class Spectrogram(Descriptor):
    """[samples, channels] -> [channels, frames, bins]: magnitudes under a periodic Hann window.

    Each frame is padded to a power of two.
    """

    window: int
    stride: int
    squared: bool
    max_bin_count: int | None = None
    """If set, only this many of the lowest frequency bins are computed."""

    allocates_output: ClassVar[bool] = True

    @property
    def fft_length(self) -> int:
        return 1 << (self.window - 1).bit_length()

    @property
    def bin_count(self) -> int:
        return self.max_bin_count or self.fft_length // 2 + 1

    @cached_property
    def window_function(self) -> Array:
        return np.hanning(self.window + 1)[:-1]

    def count_frames(self, sample_count: int) -> int:
        return max(0, (sample_count - self.window) // self.stride + 1)

    def infer(self, audio: TensorInfo) -> TensorInfo:
        if self.window < 2 or self.stride < 1:
            raise Error(f"the window must be 2 or more and the stride 1 or more, not {self.window} and {self.stride}")
        require(0 < self.bin_count <= self.fft_length // 2 + 1, f"the transform does not have {self.bin_count} bins")
        require(audio.dtype == FLOAT32, f"the audio must be float32, not {audio.dtype}")
        sample_count, channel_count = audio.require_rank(2, "the audio")
        return audio.with_shape((channel_count, sample_count and self.count_frames(sample_count), self.bin_count))

    def evaluate(self, audio: Array) -> Array:
        shape, (sample_stride, channel_stride) = (audio.shape[1], self.count_frames(len(audio))), audio.strides
        if 0 in shape:
            return np.zeros((*shape, self.bin_count), FLOAT32)
        padded = np.zeros((*shape, self.fft_length))
        frames = as_strided(
            audio, (*shape, self.window), (channel_stride, sample_stride * min(self.stride, len(audio)), sample_stride)
        )
        np.multiply(frames, self.window_function, out=padded[..., : self.window])
        magnitudes: Array = np.abs(np.fft.rfft(padded)[..., : self.bin_count].astype(np.complex64))
        return np.square(magnitudes, out=magnitudes) if self.squared else magnitudes


@frozen
class MelFilterbank(Descriptor):
    """(power spectrogram, sample rate): magnitudes weighted by triangular filters, evenly spaced in mels."""

    band_count: int
    lower_frequency: float
    upper_frequency: float
    """In hertz."""

    specializes_on_scalars: ClassVar[bool] = True

    def infer(self, power: TensorInfo, sample_rate: TensorInfo) -> TensorInfo:
        require(self.band_count > 0, f"there must be at least one band, not {self.band_count}")
        require(
            0 <= self.lower_frequency < self.upper_frequency,
            f"the frequencies must rise from 0, but are {self.lower_frequency} and {self.upper_frequency}",
        )
        require(power.dtype == FLOAT32, f"the spectrogram must be float32, not {power.dtype}")
        read_scalar(sample_rate, "the sample rate")
        return power.with_shape((*power.require_rank(3, "the spectrogram")[:2], self.band_count))

    def evaluate(self, power: Array, sample_rate: Array) -> Array:
        weights = _compute_mel_weights(self, power.shape[-1], sample_rate.item())
        bands: Array = np.sqrt(power[..., : len(weights)]) @ weights
        return bands

    def simplify(self, builder: Builder, power: Slot, sample_rate: Slot) -> Slot | None:
        if sample_rate.info.value is None or not power.info.is_static:
            return None
        weights, source = (
            _compute_mel_weights(self, power.info.sizes[-1], sample_rate.info.value.item()),
            power.layer.descriptor,
        )
        if isinstance(source, Spectrogram) and source.squared:
            magnitudes = builder.add(replace(source, squared=False, max_bin_count=len(weights)), *power.layer.inputs)
        else:
            magnitudes = builder.apply("sqrt", add_axis_slice(builder, power, -1, slice(len(weights))))
        return builder.add(MatMul(False, False), magnitudes, weights)


@lru_cache(maxsize=8)
def _compute_mel_weights(filterbank: MelFilterbank, bin_count: int, sample_rate: int) -> Array:
    """Return the weights as [bins up to `upper_frequency`, `band_count`]."""
    require(
        sample_rate > 0 and bin_count > 1,
        f"the sample rate must be positive and the bin count at least 2, not {sample_rate} and {bin_count}",
    )
    hertz_per_bin = 0.5 * sample_rate / (bin_count - 1)
    first_bin, last_bin = (
        int(1.5 + filterbank.lower_frequency / hertz_per_bin),
        int(filterbank.upper_frequency / hertz_per_bin),
    )
    require(
        last_bin < bin_count,
        f"a sample rate of {sample_rate} has no frequencies as high as {filterbank.upper_frequency:g}",
    )
    check_limit("tensor_bytes", 32 * bin_count * filterbank.band_count, "the filter bank")
    low, high = np.log1p(np.array([filterbank.lower_frequency, filterbank.upper_frequency]) / 700)
    positions = (
        (np.log1p(np.arange(last_bin + 1) * hertz_per_bin / 700) - low) / (high - low) * (filterbank.band_count + 1)
    )
    weights: Array = np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(1, filterbank.band_count + 1))).astype(
        FLOAT32
    )
    weights[:first_bin] = 0
    weights.flags.writeable = False
    return weights
