"""Writes results in the format that the output path's suffix selects."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import batched

from ...network.graph.dtypes import Array
from ...network.support.atomic_file import atomic_write
from ...network.support.errors import Error, require
from ..arrays import write_array, write_arrays
from ..inputs.feed_reader import get_suffix
from ..labels import Labels, Prediction
from ..preprocessing import IMAGE_SUFFIXES, Hints
from .text_formats import (
    CHUNK_SIZE,
    escape_formula,
    format_csv_arrays,
    format_csv_rows,
    format_json_array,
    format_json_list,
    to_json_value,
)

RESULT_SUFFIXES = (".npy", ".npz", ".json", ".csv", *IMAGE_SUFFIXES)


@dataclass(frozen=True)
class ResultWriter:
    labels: Labels | None = None
    """If set, JSON and CSV files hold the top classes instead of the raw scores."""
    output_range: tuple[float, float] | None = None
    input_range: tuple[float, float] | None = None
    """The default of `output_range` for a floating-point image."""
    bgr: bool = False

    def write_results(self, path: str, results: Mapping[str, Array], hints: Hints) -> None:
        suffix = get_suffix(path)
        check_output_format(suffix, list(results))
        first_result = next(iter(results.values()))
        with atomic_write(path) as file:
            if suffix == ".npy":
                write_array(file, first_result)
            elif suffix == ".npz":
                write_arrays(file, results)
            elif suffix == ".json":
                file.writelines(text.encode() for text in self._format_json(results))
            elif suffix == ".csv":
                file.writelines(text.encode(errors="backslashreplace") for text in self._format_csv(results))
            else:
                from ..inputs.images import write_image  # Pillow is slow to import.

                value_range = self.output_range or (None if first_result.dtype.kind in "biu" else self.input_range)
                write_image(file, first_result, suffix, value_range, self.bgr, hints)

    def _format_json(self, results: Mapping[str, Array]) -> Iterator[str]:
        predictions = self.labels.get_predictions(results) if self.labels else {}

        def format_member(name: str) -> Iterator[str]:
            yield f"{json.dumps(name)}: "
            if name in predictions:
                yield from format_json_list([_format_json_predictions(row)] for row in predictions[name])
            else:
                yield from format_json_array(results[name])

        yield from format_json_list(map(format_member, results), "{}")
        yield "\n"

    def _format_csv(self, results: Mapping[str, Array]) -> Iterator[str]:
        if not self.labels:
            yield from format_csv_arrays(results)
            return
        rows = (
            (escape_formula(name), row_index, class_index, escape_formula(label), score)
            for name, prediction_rows in self.labels.get_predictions(results).items()
            for row_index, predictions in enumerate(prediction_rows)
            for class_index, label, score in predictions
        )
        yield format_csv_rows([("output", "row", "class", "label", "score")])
        yield from map(format_csv_rows, batched(rows, CHUNK_SIZE, strict=False))


def _format_json_predictions(predictions: Iterable[Prediction]) -> str:
    records = [{"class": index, "label": label, "score": to_json_value(score)} for index, label, score in predictions]
    return json.dumps(records, allow_nan=False)


def check_output_format(suffix: str, output_names: list[str]) -> None:
    require(
        suffix in RESULT_SUFFIXES,
        f"the output must be a directory, or a file that ends in {', '.join(RESULT_SUFFIXES)}",
    )
    if len(output_names) != 1 and suffix not in (".npz", ".json", ".csv"):
        raise Error(
            f"a {suffix} file holds one output, but the model has {output_names}:"
            " select one with --output, or write .npz"
        )


def check_no_overwrite(output_paths: Iterable[str], input_paths: Iterable[str | None]) -> None:
    """Raise Error if one of `output_paths` is one of `input_paths`. Comparing inodes also detects links."""
    existing_outputs = {file_id: output_path for output_path in output_paths if (file_id := _get_file_id(output_path))}
    for input_path in input_paths if existing_outputs else ():
        if input_path and (output_path := existing_outputs.get(_get_file_id(input_path) or (0, 0))):
            raise Error(f"writing {output_path} would overwrite the input {input_path}: choose another output")


def _get_file_id(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino
