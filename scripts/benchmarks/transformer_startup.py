"""Measure start-up on transformers: a SavedModel against OpenVINO, and a .tfnet against an .onnx in ONNX Runtime."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from scripts.benchmarks.startup import add_round_argument, compare_startup
from scripts.harness.arguments import add_runtime_arguments, create_case_parser, get_selected_runtimes
from scripts.harness.cases import Case, find_cases
from scripts.harness.conversion_cache import get_model_path
from scripts.harness.runtimes import PEERS, ModelConfig
from scripts.harness.workers import Worker, create_workers

RUNTIMES = ("native", "openvino", "onnxruntime")
CASE_PATTERN = "^(minilm|distilbert_sst2)$"
TIMEOUT_SECONDS = 3600


def create_configs(case: Case, options: argparse.Namespace, excluded_runtime: str) -> list[ModelConfig]:
    """Return a config that loads the original model of `case` for each selected runtime but `excluded_runtime`."""
    return [
        ModelConfig(runtime, case, case.model_path, options.threads, options.baseline)
        for runtime in get_selected_runtimes(options)
        if runtime != excluded_runtime
    ]


def convert_model(worker: Worker, config: ModelConfig, output_directory: str) -> ModelConfig:
    """Return `config` with its model converted to the runtime's own format. A .tfnet goes to `output_directory`."""
    if config.runtime in PEERS:
        model_path = get_model_path(worker, config.case, config.runtime, shape_mode="declared")
    else:
        model_path = Path(output_directory, f"{config.case.name}-{config.runtime}.tfnet")
        worker.call_function("runtimes:save_tfnet", config, model_path)
    worker.close()  # A process can import only one checkout of tfparser.
    return replace(config, model_path=model_path)


def main() -> None:
    parser = create_case_parser(__doc__, "zoo/streams")
    parser.set_defaults(pattern=CASE_PATTERN)
    add_runtime_arguments(parser, RUNTIMES, default=RUNTIMES)
    add_round_argument(parser)
    options = parser.parse_args()
    cases = find_cases(options.directories, options.pattern)

    original_configs = {f"{case.name}, SavedModel": create_configs(case, options, "onnxruntime") for case in cases}
    compare_startup(original_configs, options.rounds)
    print()
    with tempfile.TemporaryDirectory() as directory, create_workers(1, TIMEOUT_SECONDS) as (worker,):
        converted_configs = {
            f"{case.name}, converted": [
                convert_model(worker, config, directory) for config in create_configs(case, options, "openvino")
            ]
            for case in cases
        }
        compare_startup(converted_configs, options.rounds)


if __name__ == "__main__":
    main()
