"""Run images of distinct sizes through one model: the total time against ONNX Runtime, then tfparser's memory."""

import argparse
import hashlib
from pathlib import Path

import numpy as np

import tfparser
from scripts.harness.arguments import add_thread_argument
from scripts.harness.cases import Case, save_case
from scripts.harness.conversion_cache import CACHE_DIRECTORY, get_model_path
from scripts.harness.runtimes import ModelConfig
from scripts.harness.tables import format_duration, format_megabytes, format_ratio, print_header, print_row
from scripts.harness.workers import create_workers

TIMED_SIZE_COUNT = 50


def create_case(model_path: Path) -> Case:
    """Return a case without expected outputs for `model_path`, whose one input is an image, by default grayscale."""
    digest = hashlib.sha256(model_path.read_bytes() + bytes(model_path)).hexdigest()
    directory = CACHE_DIRECTORY / f"{model_path.stem}-{digest[:12]}"
    if not (directory / "case.json").exists():
        model = tfparser.load(model_path, backend="numpy")
        (image_info,) = model.inputs.values()
        channel_count = (image_info.shape or [None])[-1] or 1
        inputs, outputs = (
            [name if ":" in name else f"{name}:0" for name in names] for names in (model.inputs, model.outputs)
        )
        metadata = {"model": str(model_path), "inputs": inputs, "outputs": outputs}
        save_case(directory, metadata, [np.zeros((1, 8, 8, channel_count), np.float32)], [])
    return Case.from_directory(directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a frozen graph with dynamic height and width, such as an FSRCNN")
    add_thread_argument(parser)
    parser.add_argument("--sizes", type=int, default=1000, help="the number of sizes over which to track memory")
    parser.add_argument("--sides", type=int, nargs=2, default=(64, 320), help="the range of heights and widths")
    options = parser.parse_args()
    sides = range(*options.sides)
    case = create_case(options.model.resolve())
    ((input_name, sample),) = case.load_feeds().items()
    indices = np.random.default_rng(0).choice(len(sides) ** 2, max(options.sizes, TIMED_SIZE_COUNT), replace=False)
    shapes = [(1, sides[index // len(sides)], sides[index % len(sides)], sample.shape[-1]) for index in indices]

    with create_workers(3) as (converter, native, peer):
        for runtime, worker in (("native", native), ("onnxruntime", peer)):
            model_path = get_model_path(converter, case, runtime, shape_mode="image")
            worker.call_function("measurements:set_model", ModelConfig(runtime, case, model_path, options.threads))
        native_seconds = peer_seconds = 0
        resident_bytes = {}
        for count, shape in enumerate(shapes, 1):
            request = ("measurements:run_random_image", input_name, shape)
            latency, resident_bytes[count], outputs = native.call_function(*request)
            if count <= TIMED_SIZE_COUNT:
                peer_latency, _, expected_outputs = peer.call_function(*request)
                native_seconds, peer_seconds = native_seconds + latency, peer_seconds + peer_latency
                case.check_outputs(outputs, expected_outputs)
    print_header("Sizes", "tfparser", "ONNX Runtime", "Speed")
    durations = map(format_duration, (native_seconds, peer_seconds))
    print_row(str(TIMED_SIZE_COUNT), *durations, format_ratio(peer_seconds / native_seconds))
    print()
    print_header("Sizes run", "Resident memory")
    for count in (len(shapes) * percent // 100 for percent in (5, 25, 50, 75, 100)):
        print_row(str(count), format_megabytes(resident_bytes[count]))


if __name__ == "__main__":
    main()
