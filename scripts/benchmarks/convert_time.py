"""Measure the wall time of `tfparser convert` against that of tf2onnx, each as a whole process."""

import tempfile
import time
from pathlib import Path

from scripts.harness.arguments import create_case_parser
from scripts.harness.cases import Case, find_cases
from scripts.harness.processes import run_python
from scripts.harness.tables import TableRow, compute_ratio, format_duration, print_table


def time_module(module_name: str, *arguments: object) -> float | None:
    """Return the seconds that `python -m module_name` takes with `arguments`, or None if it fails."""
    start_time = time.perf_counter()
    return None if run_python("-m", module_name, *arguments) is None else time.perf_counter() - start_time


def measure_case(case: Case) -> TableRow:
    tfparser_options = [f"--input={name}" for name in case.input_names]
    tfparser_options += [f"--output={name}" for name in case.output_names]
    tf2onnx_options = ["--inputs", ",".join(case.input_names), "--outputs", ",".join(case.output_names)]
    with tempfile.TemporaryDirectory() as directory:
        tfparser_seconds = time_module(
            "tfparser", "convert", case.model_path, *tfparser_options, "-o", Path(directory, "model.tfnet")
        )
        tf2onnx_seconds = time_module(
            "tf2onnx.convert",
            "--graphdef",
            case.model_path,
            *tf2onnx_options,
            "--output",
            Path(directory, "model.onnx"),
        )
    cells = [format_duration(tfparser_seconds), format_duration(tf2onnx_seconds)]
    return TableRow(case.name, cells, [compute_ratio(tf2onnx_seconds, tfparser_seconds)])


def main() -> None:
    options = create_case_parser(__doc__).parse_args()
    cases = find_cases(options.directories, options.pattern)
    measure_case(cases[0])  # Fills the bytecode cache.
    print_table(["Model", "tfparser convert", "tf2onnx", "Speed"], map(measure_case, cases))


if __name__ == "__main__":
    main()
