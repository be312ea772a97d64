"""Lowers Spectrogram."""

import numpy as np

from ....graph.dtypes import FLOAT32
from ....graph.ir import Layer
from ....layers.signal.audio import Spectrogram
from ....support.arithmetic import ceil_divide
from ..codegen.kernels.stft import StftKernel
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.base import ParallelRange
from ..scheduler.single_kernel import SingleKernelStep
from .context import LoweringContext
from .registry import lowers

_MAX_LANE_COUNT = 16
_MAX_FFT_LENGTH = 4096
"""The kernel allocates one vector per FFT point on its stack."""


def _is_supported_spectrogram(spectrogram: Spectrogram, layer: Layer) -> bool:
    return (
        min(spectrogram.window, spectrogram.bin_count) >= _MAX_LANE_COUNT and spectrogram.fft_length <= _MAX_FFT_LENGTH
    )


@lowers(Spectrogram, when=_is_supported_spectrogram)
def lower_spectrogram(context: LoweringContext, spectrogram: Spectrogram, group: FusionGroup) -> View:
    audio, out = context.get_view(group.last.inputs[0]).permute((1, 0)), context.get_destination(group.last.output)
    audio, (channel_count, frame_count, bin_count) = context.reshape_view(audio, audio.shape), out.shape
    kernel = StftKernel(spectrogram.fft_length, spectrogram.squared)
    # Each FFT pass combines the transforms of interleaved subsequences, so points are stored in digit-reversed order.
    point_indices = np.arange(spectrogram.fft_length // 2).reshape(kernel.radices[::-1]).T.reshape(-1, 1)
    twiddles = np.exp(np.arange(spectrogram.fft_length) * (-2j * np.pi / spectrogram.fft_length))
    kernel_call = kernel.bind(
        audio=audio,
        out=out,
        half_window=View.from_constant((spectrogram.window_function / 2).astype(FLOAT32)),
        sample_indices=View.from_constant((2 * point_indices + [0, 1]).ravel().astype(np.int64)),
        twiddles=View.from_constant(twiddles.astype(np.complex64).view(FLOAT32)),
        half_window64=View.from_constant(spectrogram.window_function / 2),
        twiddles64=View.from_constant(twiddles.view(np.float64)),
        frame_count=frame_count,
        window_size=spectrogram.window,
        frame_stride=spectrogram.stride,
        bin_count=bin_count,
        audio_channel_stride=audio.strides[0],
        out_channel_stride=out.strides[0],
        out_frame_stride=out.strides[1],
    )
    item_count = channel_count * ceil_divide(frame_count, context.machine.lanes)
    context.steps.append(
        SingleKernelStep(
            out, ParallelRange(kernel_call, item_count, item_count * spectrogram.fft_length * 14), "Spectrogram"
        )
    )
    return out
