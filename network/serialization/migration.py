"""Upgrades the JSON of a version 1 file to version 2, so that the reader handles one version only."""

from typing import Any

from .validation import get_member, get_members

RENAMED_KINDS = {
    "Accumulate": "CumulativeReduce",
    "Alike": "CheckSameShape",
    "BeamSearch": "CtcBeamSearchDecode",
    "Checked": "CheckCondition",
    "ComputedMaxPool": "DynamicMaxPool",
    "CountKeys": "LookupTableSize",
    "Crop": "DynamicSlice",
    "CropBoxes": "CropAndResize",
    "DecodePicture": "DecodeImage",
    "DeferredConcat": "DynamicConcat",
    "DeferredGather": "DynamicGather",
    "DeferredPermute": "DynamicPermute",
    "Densify": "SparseToDense",
    "DrawBoxes": "DrawBoundingBoxes",
    "Factorise": "Factorize",
    "FillEmptyRows": "SparseFillEmptyRows",
    "Fourier": "Fft",
    "FromDiagonals": "MatrixDiag",
    "GatherSlices": "GatherNd",
    "GreedyPath": "CtcGreedyDecode",
    "LenientEqual": "EqualAnyShape",
    "LevelValue": "DequantizeScalar",
    "ListOf": "ListFromTensor",
    "Lookup": "LookupTableFind",
    "MapText": "MapStrings",
    "MelBands": "MelFilterbank",
    "NearestLevel": "QuantizeScalar",
    "NeighbourSum": "WindowSum",
    "NewList": "ListCreate",
    "ParseBytes": "DecodeRaw",
    "ParseRecords": "ParseExample",
    "Partition": "DynamicPartition",
    "Patches": "ExtractPatches",
    "QuantisedConvolution": "QuantizedConvolution",
    "RandomCategory": "RandomCategorical",
    "RealFourier": "RealFft",
    "Recolour": "ColorTransform",
    "ReduceSegments": "SegmentReduce",
    "Requantise": "Requantize",
    "ReverseRuns": "ReverseSequence",
    "SetDiagonals": "MatrixSetDiag",
    "SparseOrder": "SparseArgsort",
    "SplitText": "SplitStrings",
    "Stitch": "DynamicStitch",
    "Subscript": "StridedSlice",
    "Suppress": "NonMaxSuppression",
    "SuppressByClass": "CombinedNonMaxSuppression",
    "TakeDiagonals": "MatrixDiagPart",
    "Tally": "Bincount",
    "Truth": "ToBool",
    "Unravel": "UnravelIndex",
}

RENAMED_FIELDS = {
    "ArgMaxPool": {"counts_batch": "include_batch_in_index"},
    "Assert": {"shown": "summarize"},
    "BeamSearch": {"width": "beam_width", "paths": "path_count"},
    "Checked": {"rule": "message"},
    "CropBoxes": {"outside": "extrapolation_value"},
    "DecodePicture": {
        "gifs": "frame_mode",
        "shrink": "ratio",
        "fast_transform": "fast_dct",
        "smooth_chroma": "fancy_upscaling",
    },
    "DecodeWav": {"samples": "sample_count", "channels": "channel_count"},
    "Densify": {"ordered": "validate_indices"},
    "Fourier": {"axes": "rank"},
    "FromDiagonals": {"upper_to_right": "right_align_superdiagonals", "lower_to_right": "right_align_subdiagonals"},
    "GatherSlices": {"lenient": "ignore_bad_indices"},
    "GreedyPath": {"blank": "blank_index"},
    "ListWrite": {"grows": "dynamic_size"},
    "MelBands": {"count": "band_count", "lowest": "lower_frequency", "highest": "upper_frequency"},
    "NearestLevel": {"result": "output_dtype"},
    "NewList": {"grows": "dynamic_size"},
    "Partition": {"count": "partition_count"},
    "PixelShuffle": {"block": "block_size"},
    "RealFourier": {"axes": "rank"},
    "ReduceSegments": {"ordered": "is_sorted"},
    "Scan": {"carried": "carried_count", "scanned": "scanned_count", "length": "trip_count"},
    "Scatter": {"lenient": "ignore_bad_indices"},
    "SetDiagonals": {"upper_to_right": "right_align_superdiagonals", "lower_to_right": "right_align_subdiagonals"},
    "Solve": {"part": "triangle"},
    "Spectrogram": {"most_bins": "max_bin_count"},
    "Split": {"count": "output_count"},
    "SplitText": {"at_any_byte": "is_delimiter_set", "most_splits": "max_split_count"},
    "Subscript": {
        "no_begin": "begin_mask",
        "no_end": "end_mask",
        "index": "shrink_axis_mask",
        "new_axis": "new_axis_mask",
        "ellipsis": "ellipsis_mask",
    },
    "SuppressByClass": {"padded_by_class": "pad_per_class"},
    "TakeDiagonals": {"upper_to_right": "right_align_superdiagonals", "lower_to_right": "right_align_subdiagonals"},
    "While": {"carried": "carried_count"},
}
"""Keyed by the version 1 kind."""

RENAMED_VALUES = {
    ("DecodePicture", "gifs"): {"only": "batched"},
    ("Recolour", "function"): {"turn_hue": "adjust_hue", "scale_saturation": "adjust_saturation"},
    ("ReduceSegments", "function"): {"root_mean": "sqrt_n"},
    ("Resize", "alignment"): {"origin": "asymmetric", "corners": "align_corners", "centres": "half_pixel"},
    ("Solve", "part"): {"whole": "full"},
}
"""Keyed by the version 1 kind and field."""


def migrate_version_1(networks: list[dict[str, Any]]) -> None:
    """Rewrite `networks` in place. They have not been validated yet, so they may hold any JSON."""
    for network in networks:
        for layer in get_members(network, "layers", dict):
            _migrate_layer(layer)
        network.setdefault("unordered_inputs", _infer_unordered_inputs(network))


def _migrate_layer(layer: dict[str, Any]) -> None:
    kind = get_member(layer, "kind", str)
    fields = {}
    for name, value in get_member(layer, "fields", dict).items():
        if isinstance(value, str):
            value = RENAMED_VALUES.get((kind, name), {}).get(value, value)
        _migrate_list_infos(value)
        fields[RENAMED_FIELDS.get(kind, {}).get(name, name)] = value
    layer.update(kind=RENAMED_KINDS.get(kind, kind), fields=fields)


def _migrate_list_infos(field_value: Any) -> None:
    """Rename the key "blank" of each ListInfo in `field_value`, at any depth."""
    pending = [field_value]
    while pending:
        match value := pending.pop():
            case list():
                pending += value
            case {"list": _, "blank": _}:
                value["is_unwritten"] = value.pop("blank")


def _infer_unordered_inputs(network: dict[str, Any]) -> list[list[str]]:
    """Return the inputs as one group if they come from a signature, whose argument order version 1 does not record.

    Version 1 lists a signature's inputs sorted by key, and a key differs from the name of its placeholder node.
    """
    node_names = {}
    for layer in network["layers"]:
        match layer:
            case {"kind": "Input", "fields": {"name": str(name)}, "origin": [str(node_name), _]}:
                node_names[name] = node_name
    state = set(get_members(network, "state", str))
    names = [name for name in get_members(network, "inputs", str) if name not in state]
    keys = [name.partition(".")[0] for name in names if node_names.get(name, "") not in ("", name.partition(":")[0])]
    return [names] if keys and keys == sorted(keys) and len(names) > 1 else []
