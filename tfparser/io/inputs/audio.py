"""Reads WAV files into tensors."""

import io
import math
import os
import wave

import numpy as np
import soundfile

from ...network.graph.dtypes import Array, get_dtype_kind
from ...network.graph.ir import Descriptor, Network
from ...network.graph.tensor_info import TensorInfo, format_shape
from ...network.layers.signal.audio import DecodeWav
from ...network.support.arithmetic import ceil_divide
from ...network.support.errors import Error, require
from ...network.support.limits import check_limit
from ..preprocessing import Hints, Preprocessing

_MAX_CHANNEL_COUNT = 8
_UNKNOWN_LENGTH = 0x7FFF_0000
"""A program that streams a WAV file writes at least this value in the length field."""


def read_audio(
    path: str, info: TensorInfo, preprocessing: Preprocessing, expected_rate: int | None, hints: Hints
) -> Array:
    """Return the samples along the time axis of `info`: from -1 to 1 for a float dtype, else as 16-bit PCM."""
    shape = list(info.shape or (1, None))
    has_channels = len(shape) > 1 and (shape[-1] or _MAX_CHANNEL_COUNT + 1) <= _MAX_CHANNEL_COUNT
    channel_count = (shape.pop() or 1) if has_channels else 1
    length = shape.pop()
    if any(size not in (1, None) for size in shape) or info.rank == 0:
        raise Error(
            f"an input of shape {format_shape(info.shape)} cannot hold audio samples; provide its features as .npy"
        )
    samples, _ = _decode_wav(path, preprocessing, expected_rate, length, hints)
    if samples.shape[1] != channel_count:
        hints.append("mixed to mono" if channel_count == 1 else f"mixed to mono and copied to {channel_count} channels")
        samples = samples.mean(1, keepdims=True).repeat(channel_count, 1)
    if length and length > len(samples):
        check_limit("tensor_bytes", length * samples[0].nbytes, "the padded audio")
        hints.append(f"padded with silence to {length:,} samples")
        samples = np.pad(samples, ((0, length - len(samples)), (0, 0)))
    is_float = get_dtype_kind(info.dtype) in "fc"
    hints.append("values -1..1" if is_float else "values -32768..32767")
    samples = (samples if has_channels else samples[:, 0])[(None,) * len(shape)]
    return samples if is_float else _to_pcm16(samples, hints)


def read_encoded_audio(
    path: str, max_length: int | None, preprocessing: Preprocessing, expected_rate: int | None, hints: Hints
) -> bytes:
    """Re-encode `path` as the 16-bit PCM WAV that DecodeWav accepts, with at most `max_length` samples."""
    samples, sample_rate = _decode_wav(path, preprocessing, expected_rate, max_length, hints)
    encoded = io.BytesIO()
    with wave.open(encoded, "wb") as writer:
        writer.setparams((samples.shape[1], 2, sample_rate, len(samples), "NONE", ""))
        writer.writeframes(_to_pcm16(samples, hints).tobytes())
    hints.append("passed to the model's decoder as 16-bit WAV")
    return encoded.getvalue()


def find_decoder_length(network: Network, name: str) -> int | None:
    """Return the number of samples that DecodeWav keeps of the input `name`, or None if that is not fixed."""
    dependent_slots = {network.inputs[name]}
    lengths = []
    for layer in network.layers:
        if dependent_slots.intersection(layer.inputs):
            dependent_slots.update(layer.outputs)
            lengths += _get_decoder_lengths(layer.descriptor)
    return None if None in lengths else max(filter(None, lengths), default=None)


def _get_decoder_lengths(descriptor: Descriptor) -> list[int | None]:
    if isinstance(descriptor, DecodeWav):
        return [descriptor.sample_count]
    layers = (layer for subgraph in descriptor.networks for layer in subgraph.layers)
    return [length for layer in layers for length in _get_decoder_lengths(layer.descriptor)]


def read_sample_rate(path: str) -> int:
    with _open_wav(path) as wav:
        return int(wav.samplerate)


def _open_wav(path: str) -> soundfile.SoundFile:
    with open(path, "rb") as file:
        header, file_size = file.read(28), os.path.getsize(path)
    require(header.startswith((b"RIFF", b"RIFX", b"RF64")), f"it is not a WAV file: it starts with {header[:12]!r}")
    # libsndfile reads a truncated file as a shorter one.
    length_field = header[20:28] if header.startswith(b"RF64") else header[4:8]
    length = int.from_bytes(length_field, "big" if header.startswith(b"RIFX") else "little")
    require(not file_size < length < _UNKNOWN_LENGTH, f"it is truncated: it has {file_size:,} of {length + 8:,} bytes")
    try:
        return soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path)
    except soundfile.LibsndfileError as error:
        raise Error(f"it cannot be read as a WAV file: {error.error_string}") from None


def _decode_wav(
    path: str, preprocessing: Preprocessing, expected_rate: int | None, max_length: int | None, hints: Hints
) -> tuple[Array, int]:
    """Return [samples, channels] from -1 to 1, and the sample rate. Without `--rate`, it must be `expected_rate`."""
    with _open_wav(path) as wav:
        stored_rate, sample_rate = wav.samplerate, preprocessing.rate or expected_rate or wav.samplerate
        require(wav.frames, "the WAV file holds no samples")
        if not preprocessing.rate and stored_rate != sample_rate:
            raise Error(
                f"its sample rate is {stored_rate:,} Hz, but that of the job's first WAV file is {sample_rate:,} Hz:"
                " specify the model's sample rate with --rate HZ"
            )
        length = ceil_divide(wav.frames * sample_rate, stored_rate)
        if max_length and length > max_length and not preprocessing.trim:
            raise Error(
                f"it has {length:,} samples at {sample_rate:,} Hz, but the model takes {max_length:,}: pass --rate HZ"
                " if the model has another sample rate, or --trim to drop the end"
            )
        check_limit("tensor_bytes", 4 * max(wav.frames, length) * wav.channels, "the decoded audio")
        try:
            samples = wav.read(wav.frames, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise Error(f"its samples cannot be decoded: {error.error_string}") from None
    channel_layout = {1: "mono", 2: "stereo"}.get(samples.shape[1], f"{samples.shape[1]}-channel")
    hints.append(f"{len(samples) / stored_rate:.2f} s of {channel_layout} audio at {stored_rate:,} Hz")
    if sample_rate != stored_rate:
        samples = _resample_audio(samples, stored_rate, sample_rate)
        hints.append(f"resampled to {sample_rate:,} Hz")
    elif not preprocessing.rate:
        hints.append("not resampled (see --rate)")
    if max_length and length > max_length:
        hints.append(f"trimmed to {max_length:,} samples")
    return samples[:max_length], sample_rate


def _resample_audio(samples: Array, source_rate: int, target_rate: int) -> Array:
    from scipy.signal import resample_poly  # scipy is slow to import.

    # resample_poly designs a float64 filter with 20 taps for each unit of the larger term of the reduced ratio.
    tap_count = 20 * max(source_rate, target_rate) // math.gcd(source_rate, target_rate)
    check_limit("tensor_bytes", 8 * tap_count, f"the filter that resamples from {source_rate:,} Hz")
    return np.asarray(resample_poly(samples, target_rate, source_rate))


def _to_pcm16(samples: Array, hints: Hints) -> Array:
    require(np.isfinite(samples).all(), "it has NaN or infinite samples, which 16-bit PCM cannot hold")
    if (np.abs(samples) > 1).any():
        hints.append("samples outside -1..1 clipped")
    return np.asarray(np.rint(samples * 32768).clip(-32768, 32767), np.int16)
