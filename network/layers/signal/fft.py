"""Discrete Fourier transforms over the last axes."""

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, FLOAT64, Array
from ...graph.ir import Descriptor
from ...graph.tensor_info import Shape, TensorInfo, format_shape
from ...support.errors import Error, require
from ..common.parameters import check_kind, check_min_rank, check_not_negative, read_vector
from ..functions import get_complex_dtype, get_real_dtype


@frozen
class Fft(Descriptor):
    """A complex-to-complex FFT over the last `rank` axes. The inverse divides by the number of points."""

    rank: int
    inverse: bool

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.rank > 0, "a transform needs at least one axis")
        check_min_rank(x, self.rank, "the input")
        check_kind(x, "c", "the input")
        return x

    def evaluate(self, x: Array) -> Array:
        return (np.fft.ifftn if self.inverse else np.fft.fftn)(x, axes=range(-self.rank, 0)) if x.size else x


@frozen
class RealFft(Descriptor):
    """(x, lengths): the FFT between a real signal of `lengths` and its half spectrum. A longer input is cropped."""

    rank: int
    inverse: bool

    def infer(self, x: TensorInfo, lengths: TensorInfo) -> TensorInfo:
        require(0 < self.rank <= 3, "a real transform has one, two or three axes")
        require(get_real_dtype(x.dtype) in (FLOAT32, FLOAT64), f"the input cannot be of dtype {x.dtype}")
        check_kind(x, "c" if self.inverse else "f", "the input")
        check_min_rank(x, self.rank, "the input")
        signal_shape = read_vector(lengths, "the lengths", self.rank) or ()
        check_not_negative(signal_shape, "the lengths")
        spectrum_shape: Shape = (*signal_shape[:-1], signal_shape[-1] and signal_shape[-1] // 2 + 1)
        input_sizes, output_sizes = (spectrum_shape, signal_shape) if self.inverse else (signal_shape, spectrum_shape)
        dtype = get_real_dtype(x.dtype) if self.inverse else get_complex_dtype(x.dtype)
        if x.shape is None:
            return TensorInfo(None, dtype)
        if any(size and min_size and size < min_size for size, min_size in zip(x.shape[-self.rank :], input_sizes)):
            raise Error(f"the input's last sizes must be at least {format_shape(input_sizes)}, but it is {x}")
        return TensorInfo((*x.shape[: -self.rank], *output_sizes), dtype)

    def evaluate(self, x: Array, lengths: Array) -> Array:
        sizes = lengths.ravel().tolist()
        if not x.size or 0 in sizes:
            result = self.infer(TensorInfo.from_value(x), TensorInfo.from_value(lengths))
            return np.zeros(result.sizes, result.dtype)
        if self.rank == 1:
            return (np.fft.irfft if self.inverse else np.fft.rfft)(x, sizes[0])
        return (np.fft.irfftn if self.inverse else np.fft.rfftn)(x, sizes, range(-self.rank, 0))
