"""Reads a file of any supported format into the tensor for an input.

The reader of each format is imported on first use, to keep Pillow, soundfile and the CSV patterns out of start-up.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from ...network.graph.dtypes import STRING, Array
from ...network.graph.ir import Network
from ...network.graph.tensor_info import TensorInfo, are_shapes_compatible
from ...network.runtime.feeds import convert_feed
from ...network.runtime.positional_binding import check_positional_binding
from ...network.support.blobs import wrap_read_errors
from ...network.support.errors import Error, require, suggest_names
from ...network.support.limits import check_limit
from ..arrays import StoredArray, open_arrays
from ..image_layouts import ImageLayout, infer_input_layout
from ..preprocessing import DATA_SUFFIXES, IMAGE_SUFFIXES, TEXT_SUFFIXES, Hints, Preprocessing, Schema


def get_inputs(network: Network) -> dict[str, TensorInfo]:
    return {name: slot.info for name, slot in network.inputs.items() if name not in network.state}


def get_required_inputs(network: Network) -> list[str]:
    return [name for name in get_inputs(network) if not network.inputs[name].layer.inputs]


def find_input(network: Network, name_or_alias: str) -> str:
    inputs = get_inputs(network)
    name = name_or_alias if name_or_alias in inputs else network.aliases.get(name_or_alias, name_or_alias)
    if name not in inputs:
        hint = suggest_names(name_or_alias, inputs) or f"; its inputs are {list(inputs)}"
        raise Error(f"the model has no input {name_or_alias!r}{hint}")
    return name


def get_suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


@dataclass
class FeedReader:
    network: Network
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    _layouts: dict[str, ImageLayout] = field(default_factory=dict)

    def read_file(self, name: str | None, path: str, hints: Hints) -> dict[str, Array]:
        """Return the feed for the input `name`. If `name` is None, `path` is a .npz file that names the inputs."""
        with wrap_read_errors(path), open(path, "rb") as file:
            try:
                values = {name: self._read_value(name, file, path, hints)} if name else self._read_named_arrays(file)
                return {name: self._convert_feed(name, value) for name, value in values.items()}
            except Error as error:
                raise type(error)(f"{path}: {error}") from None
            except MemoryError:
                raise Error(f"{path}: there is not enough memory to read it") from None

    def _convert_feed(self, name: str, value: StoredArray | Array) -> Array:
        info = self.network.inputs[name].info
        check_limit("tensor_bytes", math.prod(value.shape) * info.dtype.itemsize, f"the tensor for {name!r}")
        return convert_feed(name, value.read_array() if isinstance(value, StoredArray) else value, info)

    def _read_named_arrays(self, file: BinaryIO) -> Mapping[str, StoredArray]:
        arrays = open_arrays(file)
        if not isinstance(arrays, dict):
            arrays = {"arr_0": arrays}
        required_names = get_required_inputs(self.network)
        is_positional = list(arrays) == [f"arr_{index}" for index in range(len(required_names))]
        if is_positional or len(arrays) == len(get_inputs(self.network)) == 1:
            feeds = dict(zip(required_names or get_inputs(self.network), arrays.values()))
            check_positional_binding(self.network, feeds, "name the arrays, as in np.savez(path, NAME=array)", feeds)
            return feeds
        return {find_input(self.network, key): array for key, array in arrays.items()}

    def _read_value(self, name: str, file: BinaryIO, path: str, hints: Hints) -> StoredArray | Array:
        info, suffix = self.network.inputs[name].info, get_suffix(path)
        schema = self.preprocessing.schemas.get(name, Schema())
        require(file.read(1) or info.dtype == STRING, "the file is empty")
        file.seek(0)
        if suffix in (".npy", ".npz"):
            return self._select_array(name, open_arrays(file))
        if info.dtype == STRING:
            return create_string_tensor(self._read_encoded_bytes(name, file, path, schema, hints), info)
        if suffix in IMAGE_SUFFIXES:
            from .images import read_image

            if name not in self._layouts:
                self._layouts[name] = infer_input_layout(self.network, name, self.preprocessing.size)
            return read_image(file, self._layouts[name], info.dtype, self.preprocessing, hints)
        if suffix == ".wav":
            from .audio import read_audio

            return read_audio(path, info, self.preprocessing, schema.sample_rate, hints)
        if suffix in TEXT_SUFFIXES:
            from .csv_reader import read_csv

            return read_csv(path, info, self.preprocessing, schema.columns, hints)
        raise Error(f"the input {name!r} ({info}) takes files that end in {', '.join(DATA_SUFFIXES)}")

    def _read_encoded_bytes(self, name: str, file: BinaryIO, path: str, schema: Schema, hints: Hints) -> bytes:
        if get_suffix(path) == ".wav":
            from .audio import find_decoder_length, read_encoded_audio

            max_length = find_decoder_length(self.network, name)
            return read_encoded_audio(path, max_length, self.preprocessing, schema.sample_rate, hints)
        check_limit("tensor_bytes", os.path.getsize(path), "the file")
        hints.append("passed to the model as raw bytes")
        return file.read()

    def _select_array(self, name: str, arrays: StoredArray | dict[str, StoredArray]) -> StoredArray:
        if not isinstance(arrays, dict):
            return arrays
        keys = [key for key in arrays if len(arrays) == 1 or name in (key, self.network.aliases.get(key))]
        require(keys, f"it holds the arrays {list(arrays)}, and none is named {name!r}")
        return arrays[keys[0]]


def create_string_tensor(value: str | bytes, info: TensorInfo) -> Array:
    """Return `value` as a scalar or, if `info` has a higher rank, as a batch of one."""
    array = np.array(value, STRING)
    return array if are_shapes_compatible((), info.shape) else array.reshape((1,) * (info.rank or 0))
