"""Builds the example `run` command that `inspect` prints."""

import re
from contextlib import suppress

from ..api.inspection import Inspection
from ..api.sample_inputs import choose_sample_info
from ..io.image_layouts import list_image_layouts
from ..network.graph.dtypes import BOOL, STRING, get_dtype_kind
from ..network.graph.ir import Network
from ..network.graph.tensor_info import TensorInfo
from ..network.passes.analysis.flags import FlagKind, classify_flag
from ..network.passes.specialize import refine_input_shapes
from ..network.support.errors import Error
from .input_kinds import is_image_input, is_waveform_input
from .model_options import ModelOptions

_IMAGE_PATH = "image.png"
_AUDIO_PATH = "audio.wav"
_MAX_LITERAL_SIZE = 4


def build_example_command(options: ModelOptions, report: Inspection) -> tuple[list[str], list[str]]:
    """Return the command's unquoted arguments, and hints on how to complete it."""
    network = report.network
    assert network
    required_names = [name for name in report.inputs if name not in report.optional]
    names = required_names or [name for name, info in report.inputs.items() if info and info.rank != 0][:1]
    names += [
        name
        for name in report.optional
        if report.flags.get(name) is True and classify_flag(name, network.inputs[name].info) is FlagKind.TRAINING
    ]
    values = {name: _choose_example_value(name, network.inputs[name].info, report) for name in names}
    if len(file_inputs := [name for name in names if "." in values[name]]) > 1:
        for name in file_inputs:
            values[name] = re.sub("[^A-Za-z0-9]+", "_", f"{name}_").lstrip("_")[-30:] + values[name]
    # Unnamed files bind to the inputs by position, which also works for a name that NAME=FILE cannot express.
    are_names_valid = all(name.isprintable() and "=" not in name and not name.startswith("-") for name in names)
    is_named = are_names_valid and (len(names) > 1 or not required_names)
    feeds = [f"{name}={value}" if is_named else value for name, value in values.items()]
    image_inputs = [name for name, value in values.items() if value.endswith(_IMAGE_PATH)]
    output_path = _choose_output_path(report, image_inputs)
    hints = []
    if any("NUMBER" in value for value in values.values()):
        hints.append("The graph does not record the value of NUMBER: see the model's source code.")
    if any(get_dtype_kind(network.inputs[name].info.dtype) == "f" for name in image_inputs):
        hints.append("Pixels are fed as 0..1 in RGB order. For another convention, add --range 0,255 or --bgr.")
    if any(value.endswith(_AUDIO_PATH) for value in values.values()):
        hints.append("The graph does not record its sample rate. If the file's rate differs, add --rate HZ.")
    if not output_path:
        hints.append("Add --labels FILE to name classes, or -o FILE to save the results.")
    model_path = f"./{options.model_path}" if options.model_path.startswith("-") else options.model_path
    output_arguments = ["-o", output_path] if output_path else []
    return ["tfparser", "run", model_path, *feeds, *_format_reading_options(options), *output_arguments], hints


def _choose_output_path(report: Inspection, image_inputs: list[str]) -> str | None:
    """Return None for a single vector or matrix, for which the printed summary suffices."""
    assert report.network
    if len(report.outputs) == 1 and image_inputs and _has_image_output(report.network, image_inputs[0]):
        return "result.png"
    if not all(info and info.shape and (info.rank or 0) <= 2 for info in report.outputs.values()):
        return "result.npy" if len(report.outputs) == 1 else "result.npz"
    return "result.json" if len(report.outputs) > 1 else None


def _choose_example_value(name: str, info: TensorInfo, report: Inspection) -> str:
    kind = classify_flag(name, info)
    if kind and info.dtype == BOOL:
        return "false" if kind is FlagKind.TRAINING else "TRUE_OR_FALSE"
    if kind in (FlagKind.KEEP_PROBABILITY, FlagKind.DROPOUT_RATE):
        return str(kind.inference_value)
    if info.dtype == STRING:
        decoders = {op for op in report.ops if op.startswith("Decode")}
        decodes_image = decoders & {"DecodeJpeg", "DecodePng", "DecodeImage", "DecodeBmp", "DecodeGif"}
        return _AUDIO_PATH if "DecodeWav" in decoders else _IMAGE_PATH if decodes_image else "data.bin"
    if info.shape is None and report.flops_inputs.get(name, info).rank == 0:
        return "NUMBER"
    if info.rank in (0, 1) and 0 < (info.size or 0) <= _MAX_LITERAL_SIZE:
        return ",".join(["NUMBER"] * (info.size or 1))
    if is_waveform_input(name, info, report):
        return _AUDIO_PATH
    return _IMAGE_PATH if is_image_input(name, info, report) else "data.npy"


def _has_image_output(network: Network, input_name: str) -> bool:
    with suppress(Error):
        refined = refine_input_shapes(network, {input_name: choose_sample_info(network, input_name)})
        shape = next(iter(refined.outputs.values())).info.shape
        layouts = list_image_layouts(shape) if shape and len(shape) > 2 else []
        return any("C" in layout.axes and min(layout.height or 0, layout.width or 0) >= 8 for layout in layouts)
    return False


def _format_reading_options(options: ModelOptions) -> list[str]:
    """Return the reading options in `options` as command-line arguments."""
    shape_suffixes = {
        name: "" if shape is None else "=" + ",".join(str(-1 if size is None else size) for size in shape)
        for name, shape in options.inputs
    }
    pairs = [
        *(("input", name + suffix) for name, suffix in shape_suffixes.items()),
        *(("output", name) for name in options.outputs),
        *(("set", f"{name}={value}") for name, value in options.constants),
        *(("limit", f"{name}={value}") for name, value in options.limit_overrides),
        *((option, getattr(options, option)) for option in ("signature", "tags", "checkpoint", "seed")),
    ]
    return [argument for option, value in pairs if value is not None for argument in (f"--{option}", str(value))]
