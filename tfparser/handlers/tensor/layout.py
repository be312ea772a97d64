"""Ops that transpose, concatenate, slice and pad tensors."""

from functools import partial

from ...importer.registry import handles
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import Shape, are_shapes_compatible, format_shape
from ...network.layers.builder import Builder
from ...network.layers.common.parameters import check_choice
from ...network.layers.tensor.dynamic_attributes import DynamicConcat, DynamicGather
from ...network.layers.tensor.indexing import OneHot, ReverseSequence
from ...network.layers.tensor.layout import Roll, Tile
from ...network.layers.tensor.slicing import DynamicSlice, Reverse, Split, StridedSlice
from ...network.layers.tensor.space_to_batch import BatchToSpace, PixelShuffle, SpaceToBatch
from ...network.support.errors import Error, require
from ..composites import concat, conjugate, gather, pad, split, stack, transpose, unstack


@handles("Transpose")
def parse_transpose(builder: Builder, x: Slot, perm: Slot) -> Slot:
    return transpose(builder, x, perm)


@handles("ConjugateTranspose")
def parse_conjugate_transpose(builder: Builder, x: Slot, perm: Slot) -> Slot:
    return transpose(builder, conjugate(builder, x), perm)


@handles("ConcatV2")
def parse_concat_v2(builder: Builder, *values_and_axis: Slot) -> Slot:
    require(
        len(values_and_axis) > 1,
        f"it needs at least one tensor and an axis, but its input count is {len(values_and_axis)}",
    )
    return parse_concat(builder, values_and_axis[-1], *values_and_axis[:-1])


@handles("Concat")
def parse_concat(builder: Builder, axis: Slot, *values: Slot) -> Slot:
    return builder.add(DynamicConcat(), axis, *values)


@handles("ParallelConcat")
def parse_parallel_concat(builder: Builder, *values: Slot, shape: Shape | None) -> Slot:
    result = concat(builder, values, 0)
    if not are_shapes_compatible(result.info.shape, shape):
        raise Error(f"the result has shape {format_shape(result.info.shape)}, but shape is {format_shape(shape)}")
    return result


@handles("Pack", "Stack")
def parse_pack(builder: Builder, *values: Slot, axis: int = 0) -> Slot:
    """Some exporters write Pack as `Stack`. TensorFlow's own op of that name has no inputs."""
    require(values, "it has no tensors to stack; a stack that is pushed and popped, as in training, is not supported")
    return stack(builder, values, axis)


@handles("Unpack")
def parse_unpack(builder: Builder, x: Slot, *, num: int, axis: int = 0) -> list[Slot]:
    return unstack(builder, x, num, axis) if num else []


@handles("Split")
def parse_split(builder: Builder, axis: Slot, x: Slot, *, num_split: int) -> tuple[Slot, ...]:
    return split(builder, x, num_split, axis)


@handles("SplitV")
def parse_split_v(builder: Builder, x: Slot, sizes: Slot, axis: Slot, *, num_split: int) -> tuple[Slot, ...]:
    return builder.add_all(Split(num_split), x, axis, sizes)


@handles("Slice")
def parse_slice(builder: Builder, x: Slot, begin: Slot, size: Slot) -> Slot:
    return builder.add(DynamicSlice(), x, begin, size)


@handles("StridedSlice")
def parse_strided_slice(
    builder: Builder,
    x: Slot,
    begin: Slot,
    end: Slot,
    strides: Slot,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Slot:
    descriptor = StridedSlice(begin_mask, end_mask, shrink_axis_mask, new_axis_mask, ellipsis_mask)
    return builder.add(descriptor, x, begin, end, strides)


@handles("Pad")
def parse_pad(builder: Builder, x: Slot, paddings: Slot) -> Slot:
    return pad(builder, x, paddings)


@handles("PadV2")
def parse_pad_v2(builder: Builder, x: Slot, paddings: Slot, constant_values: Slot) -> Slot:
    return pad(builder, x, paddings, fill=constant_values)


@handles("MirrorPad")
def parse_mirror_pad(builder: Builder, x: Slot, paddings: Slot, *, mode: str) -> Slot:
    check_choice(mode, ("REFLECT", "SYMMETRIC"), "mode")
    return pad(builder, x, paddings, mode.lower())


@handles("Tile")
def parse_tile(builder: Builder, x: Slot, multiples: Slot) -> Slot:
    return builder.add(Tile(), x, multiples)


@handles("Roll")
def parse_roll(builder: Builder, x: Slot, shift: Slot, axis: Slot) -> Slot:
    return builder.add(Roll(), x, shift, axis)


@handles("ReverseV2")
def parse_reverse_v2(builder: Builder, x: Slot, axis: Slot) -> Slot:
    return builder.add(Reverse(), x, axis)


@handles("ReverseSequence")
def parse_reverse_sequence(builder: Builder, x: Slot, lengths: Slot, *, seq_dim: int, batch_dim: int = 0) -> Slot:
    return builder.add(ReverseSequence(seq_dim, batch_dim), x, lengths)


def parse_pixel_shuffle(
    to_space: bool, builder: Builder, x: Slot, *, block_size: int, data_format: str = "NHWC"
) -> Slot:
    check_choice(data_format, ("NHWC", "NCHW"), "data_format")
    if data_format == "NHWC":
        return builder.add(PixelShuffle(block_size, to_space), x)
    shuffled = builder.add(PixelShuffle(block_size, to_space), transpose(builder, x, (0, 2, 3, 1)))
    return transpose(builder, shuffled, (0, 3, 1, 2))


handles("DepthToSpace")(partial(parse_pixel_shuffle, True))
handles("SpaceToDepth")(partial(parse_pixel_shuffle, False))


@handles("SpaceToBatchND")
def parse_space_to_batch_nd(builder: Builder, x: Slot, block_shape: Slot, paddings: Slot) -> Slot:
    return builder.add(SpaceToBatch(), x, block_shape, paddings)


@handles("BatchToSpaceND")
def parse_batch_to_space_nd(builder: Builder, x: Slot, block_shape: Slot, crops: Slot) -> Slot:
    return builder.add(BatchToSpace(), x, block_shape, crops)


@handles("SpaceToBatch")
def parse_space_to_batch(builder: Builder, x: Slot, paddings: Slot, *, block_size: int) -> Slot:
    return builder.add(SpaceToBatch(), x, (block_size, block_size), paddings)


@handles("BatchToSpace")
def parse_batch_to_space(builder: Builder, x: Slot, crops: Slot, *, block_size: int) -> Slot:
    return builder.add(BatchToSpace(), x, (block_size, block_size), crops)


@handles("Gather")
def parse_gather(builder: Builder, params: Slot, indices: Slot, *, validate_indices: bool = True) -> Slot:
    """TensorFlow validates the indices regardless of `validate_indices`."""
    return gather(builder, params, indices)


@handles("GatherV2")
def parse_gather_v2(builder: Builder, params: Slot, indices: Slot, axis: Slot, *, batch_dims: int = 0) -> Slot:
    return builder.add(DynamicGather(batch_dims), axis, params, indices)


@handles("OneHot")
def parse_one_hot(
    builder: Builder, indices: Slot, depth: Slot, on_value: Slot, off_value: Slot, *, axis: int = -1
) -> Slot:
    return builder.add(OneHot(axis), indices, depth, on_value, off_value)
