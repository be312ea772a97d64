"""Conversion of TensorFlow's sliding-window attributes: data formats, per-axis lists and padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..network.graph.ir import Slot
from ..network.layers.builder import Builder
from ..network.layers.common.padding import Padding, create_zero_padding
from ..network.support.errors import Error
from .composites import transpose

type IntList = Sequence[int]
Entry = TypeVar("Entry")


@dataclass(frozen=True)
class DataFormat:
    """A data format. Layers are channels-last, so a channels-first op has its input and output transposed."""

    data_format: str = "NHWC"

    def __post_init__(self) -> None:
        if self.data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise Error(f"the data format must be NHWC, NCHW, NDHWC or NCDHW, not {self.data_format!r}")

    @property
    def rank(self) -> int:
        return len(self.data_format)

    @property
    def channels_first(self) -> bool:
        return self.data_format[1] == "C"

    @property
    def order(self) -> list[int]:
        """The axis indices in channels-last order: batch, spatial axes, channels."""
        return [0, *range(2, self.rank), 1] if self.channels_first else list(range(self.rank))

    def to_channels_last(self, builder: Builder, x: Slot) -> Slot:
        x.info.require_rank(self.rank, f"a tensor in the format {self.data_format}")
        return transpose(builder, x, self.order) if self.channels_first else x

    def from_channels_last(self, builder: Builder, x: Slot) -> Slot:
        return transpose(builder, x, [0, -1, *range(1, self.rank - 1)]) if self.channels_first else x

    def reorder_entries(self, entries: Sequence[Entry], argument_name: str) -> tuple[Entry, ...]:
        if len(entries) != self.rank:
            raise Error(
                f"{argument_name} must have an entry for each axis of {self.data_format}, but is {list(entries)}"
            )
        return tuple([entries[axis] for axis in self.order])

    def get_spatial_entries(
        self, entries: Sequence[Entry], argument_name: str, required_value: object = 1
    ) -> tuple[Entry, ...]:
        batch, *spatial_entries, channels = self.reorder_entries(entries, argument_name)
        if batch != required_value or channels != required_value:
            raise Error(
                f"{argument_name} must be {required_value} for the batch and the channels, but is {list(entries)}"
            )
        return tuple(spatial_entries)

    def parse_padding(self, padding: str, explicit_paddings: IntList = ()) -> Padding:
        if padding == "EXPLICIT":
            pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2]))
            return self.get_spatial_entries(pairs, "explicit_paddings", (0, 0))
        if padding not in ("SAME", "VALID"):
            raise Error(f"the padding must be SAME, VALID or EXPLICIT, not {padding!r}")
        return "same" if padding == "SAME" else create_zero_padding(self.rank - 2)

    def parse_geometry(
        self, strides: IntList, dilations: IntList, padding: str, explicit_paddings: IntList = ()
    ) -> tuple[tuple[int, ...], tuple[int, ...], Padding]:
        """Return the spatial strides, spatial dilations and padding of a convolution descriptor."""
        spatial_strides = self.get_spatial_entries(strides, "strides")
        spatial_dilations = self.get_spatial_entries(dilations, "dilations")
        return spatial_strides, spatial_dilations, self.parse_padding(padding, explicit_paddings)
