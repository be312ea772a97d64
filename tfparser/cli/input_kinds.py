"""Infers from an input's name, its shape and the model's ops which kind of file `inspect` suggests for it."""

import re
from contextlib import suppress

from ..api.inspection import Inspection
from ..io.image_layouts import infer_input_layout
from ..network.graph.dtypes import get_dtype_kind
from ..network.graph.ir import Network
from ..network.graph.tensor_info import TensorInfo
from ..network.layers.nn.convolution import Convolution, DepthwiseConvolution
from ..network.support.errors import Error

_WAVEFORM_NAME = re.compile(r"audio|speech|sound|waveform|(?<![a-z])(wav|pcm)(?![a-z])", re.I)
_AUDIO_FEATURE_NAME = re.compile(r"spectr(ogram|um)|mfcc|fbank|stft|(?<![a-z])(log)?mel(spec|s)?(?![a-z])", re.I)
_AUDIO_OPS = frozenset({"AudioSpectrogram", "Mfcc", "RFFT"})
_MIN_IMAGE_SIDE = 8
_MIN_WAVEFORM_LENGTH = 4000
"""Without other evidence, a shorter sequence is as likely a sensor's readings or a feature vector."""


def is_waveform_input(name: str, info: TensorInfo, report: Inspection) -> bool:
    """Whether the input has one time axis, apart from a batch axis and up to two channels, that holds audio."""
    if get_dtype_kind(info.dtype) != "f" or _AUDIO_FEATURE_NAME.search(name):
        return False
    is_audio = bool(_AUDIO_OPS & report.ops.keys() or _WAVEFORM_NAME.search(name))
    if not info.shape:
        return is_audio and info.shape is None
    *batch, length = info.shape[:-1] if len(info.shape) > 1 and info.shape[-1] in (1, 2) else info.shape
    if any(size != 1 for size in batch[1:]) or any(size not in (1, None) for size in batch):
        return False
    if is_audio:
        return length is None or length >= 256
    return (length or 0) >= _MIN_WAVEFORM_LENGTH and len(info.shape) > 2


def is_image_input(name: str, info: TensorInfo, report: Inspection) -> bool:
    assert report.network
    has_convolution = any(op.startswith(("Conv2D", "Depthwise", "Quantized")) for op in report.ops)
    if info.rank not in (None, 3, 4) or not has_convolution:
        return False
    with suppress(Error):
        layout = infer_input_layout(report.network, name)
        if "C" not in layout.axes or any(side and side < _MIN_IMAGE_SIDE for side in (layout.height, layout.width)):
            return False
        if _WAVEFORM_NAME.search(name) or _AUDIO_FEATURE_NAME.search(name):
            return False
        # [?,time,channels] is a batch of sequences, although it has the rank of one image.
        is_sequence = info.rank == 3 and (layout.height is None) != (layout.width is None)
        return not is_sequence and not _has_only_1d_convolutions(report.network)
    return False


def _has_only_1d_convolutions(network: Network) -> bool:
    """TensorFlow writes Conv1D as a Conv2D whose filter has height 1."""
    filter_shapes = [
        layer.inputs[1].info.shape or ()
        for layer in network.layers
        if isinstance(layer.descriptor, Convolution | DepthwiseConvolution)
    ]
    windows = [shape[:2] for shape in filter_shapes if len(shape) == 4 and shape[:2] != (1, 1)]
    return bool(windows) and all(height == 1 for height, _ in windows)
