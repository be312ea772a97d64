"""A disk cache of the files that are converted for the peers, and of conversion errors."""

import hashlib
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from scripts.harness.cases import Case, ShapeMode
from scripts.harness.runtimes import PEERS, TENSORFLOW_RUNTIMES
from scripts.harness.workers import Worker, WorkerError

CACHE_DIRECTORY = user_cache_path("tfparser-benchmark")
FILE_NAMES = {"openvino": "openvino.xml", "onnxruntime": "model.onnx", "litert": "model.tflite"}


def get_cached_file(worker: Worker, case: Case, file_name: str, function_name: str, *arguments: Any) -> Path:
    """Return the cached `file_name` of `case`. On a miss, `worker` calls `function_name(case, path, *arguments)`."""
    sources = [(path, path.stat().st_mtime_ns) for path in (case.model_path, case.arrays_path)]
    key = hashlib.sha256(repr((sources, version("openvino"), version("tf2onnx"))).encode()).hexdigest()
    path = CACHE_DIRECTORY / f"{case.directory.name}-{key[:12]}" / file_name
    status_path = path.with_name(f"{file_name}.status")  # Written last: empty on success, else the error message.
    if not status_path.exists():
        print(f"creating {file_name} for {case.name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            worker.call_function(function_name, case, path, *arguments)
            status_path.write_text("")
        except WorkerError as error:
            status_path.write_text(str(error))
    if message := status_path.read_text():
        raise WorkerError(message)
    return path


def get_model_path(worker: Worker, case: Case, runtime: str, shape_mode: ShapeMode = "static") -> Path:
    """Return the file that `runtime` loads: the original for tfparser, and a pruned, converted graph for a peer."""
    if runtime not in PEERS or (runtime in TENSORFLOW_RUNTIMES and case.model_path.is_dir()):
        return case.model_path
    prefix = f"{shape_mode}-"
    pruned_path = get_cached_file(worker, case, f"{prefix}pruned.pb", "converters:prune_graph", shape_mode)
    if runtime in TENSORFLOW_RUNTIMES:
        return pruned_path
    return get_cached_file(worker, case, prefix + FILE_NAMES[runtime], f"converters:convert_for_{runtime}", pruned_path)


def create_large_image_case(worker: Worker, case: Case) -> Case | None:
    """Return `case` with a 640x360 input, or None unless its first input is an image that may have that size."""
    shape = case.load_feeds()[case.input_names[0]].shape
    if len(shape) not in (3, 4) or shape[-1] not in (1, 3):
        return None
    try:
        arrays_path = get_cached_file(worker, case, "large_image.npz", "converters:write_large_image_arrays")
    except WorkerError:
        return None
    return replace(case, name=f"{case.name} 640x360", arrays_path=arrays_path)
