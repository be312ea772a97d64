"""An adapter for each runtime, which calls it through its fastest ordinary API.

Each loader imports its own runtime, so that a process's start-up time and memory include no other.
"""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scripts.harness.cases import Case, Feeds, get_pruned_feeds

type InferenceCall = Callable[[], Any]
type BindFeeds = Callable[[Feeds], InferenceCall]
"""A loaded model. It binds feeds to a call without arguments, so that the timed call excludes the mapping of names."""


@dataclass(frozen=True)
class ModelConfig:
    """The arguments of `load_model`."""

    runtime: str
    case: Case
    model_path: Path
    """The case's own model, or a file converted from it."""
    thread_count: int
    baseline_directory: Path | None = None
    """The checkout from which the runtime "baseline" imports tfparser."""
    copy_outputs: bool = False
    """Whether outputs must stay valid during the next call, because they are among its inputs."""

    @property
    def is_original_model(self) -> bool:
        return self.model_path == self.case.model_path


def get_output_list(outputs: Any) -> list[np.ndarray]:
    """Return `outputs`, which is a mapping or a sequence depending on the runtime, as a list."""
    return list(outputs.values() if isinstance(outputs, Mapping) else outputs)


def open_tfparser_model(config: ModelConfig) -> Any:
    """Return a `tfparser.Model`, from the checkout that `config.runtime` selects."""
    if config.runtime == "baseline" and "tfparser" not in sys.modules:
        sys.path.insert(0, str(config.baseline_directory))
    import tfparser

    if config.runtime == "baseline" and Path(tfparser.__file__).parents[1] != config.baseline_directory:
        raise ImportError(f"imported {tfparser.__file__}; expected the tfparser in {config.baseline_directory}")
    case, backend = config.case, "numpy" if config.runtime == "numpy" else "native"
    endpoints = {"inputs": case.input_names, "outputs": case.output_names} if config.is_original_model else {}
    return tfparser.load(config.model_path, **endpoints, backend=backend, threads=config.thread_count)


def save_tfnet(config: ModelConfig, output_path: Path) -> None:
    open_tfparser_model(config).save(output_path)


def load_tfparser(config: ModelConfig) -> BindFeeds:
    model = open_tfparser_model(config)
    return lambda feeds: partial(model.run, feeds)


def load_tensorflow(config: ModelConfig, use_onednn: bool) -> BindFeeds:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(use_onednn))  # TensorFlow reads this on import.
    from scripts.harness.tensorflow_session import create_callable, get_tensor_names, open_session

    case = config.case
    session = open_session(config.model_path, case, config.thread_count)
    if config.is_original_model:
        run_model = create_callable(session, *get_tensor_names(case))
        return lambda feeds: partial(run_model, *feeds.values())
    run_model = create_callable(session, list(get_pruned_feeds(case.load_feeds())), case.pruned_output_names)
    return lambda feeds: partial(run_model, *get_pruned_feeds(feeds).values())


def load_openvino(config: ModelConfig) -> BindFeeds:
    import openvino

    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": config.thread_count,
    }
    request = openvino.Core().compile_model(config.model_path, "CPU", properties).create_infer_request()

    def bind_feeds(feeds: Feeds) -> InferenceCall:
        feeds = feeds if config.is_original_model else get_pruned_feeds(feeds)
        return partial(request.infer, feeds, share_inputs=True, share_outputs=not config.copy_outputs)

    return bind_feeds


def load_onnxruntime(config: ModelConfig) -> BindFeeds:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = config.thread_count, 1
    session = onnxruntime.InferenceSession(config.model_path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: partial(session.run, config.case.pruned_output_names, get_pruned_feeds(feeds))


def load_litert(config: ModelConfig) -> BindFeeds:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(config.model_path), num_threads=config.thread_count)  # XNNPACK is the default.
    interpreter.allocate_tensors()
    input_indices = [tensor["index"] for tensor in interpreter.get_input_details()]
    output_indices = [tensor["index"] for tensor in interpreter.get_output_details()]
    set_tensor, invoke, get_tensor = interpreter.set_tensor, interpreter.invoke, interpreter.get_tensor

    def run_model(indexed_inputs: list[tuple[int, np.ndarray]]) -> list[np.ndarray]:
        for index, x in indexed_inputs:
            set_tensor(index, x)
        invoke()
        return list(map(get_tensor, output_indices))

    return lambda feeds: partial(run_model, list(zip(input_indices, get_pruned_feeds(feeds).values(), strict=True)))


LOADERS: dict[str, Callable[[ModelConfig], BindFeeds]] = {
    "native": load_tfparser,
    "numpy": load_tfparser,
    "baseline": load_tfparser,
    "tensorflow": partial(load_tensorflow, use_onednn=False),
    "onednn": partial(load_tensorflow, use_onednn=True),
    "openvino": load_openvino,
    "onnxruntime": load_onnxruntime,
    "litert": load_litert,
}
# oneDNN makes some graphs several times faster and others several times slower, so both settings are measured.
TENSORFLOW_RUNTIMES = ("tensorflow", "onednn")
PEERS = (*TENSORFLOW_RUNTIMES, "openvino", "onnxruntime", "litert")
DISPLAY_NAMES = {
    "native": "tfparser",
    "numpy": "tfparser (numpy)",
    "baseline": "Baseline",
    "tensorflow": "TensorFlow",
    "onednn": "TensorFlow (oneDNN)",
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "litert": "LiteRT",
}


def load_model(config: ModelConfig) -> BindFeeds:
    return LOADERS[config.runtime](config)
