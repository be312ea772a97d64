"""The top classes of a result, with their labels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..network.graph.dtypes import Array, get_dtype_kind
from ..network.support.errors import Error, require
from .inputs.label_files import JSON_HINT, LabelFile, read_label_file


class Prediction(NamedTuple):
    class_index: int
    label: str
    score: float | None
    """None if the model outputs only the class index."""


@dataclass(frozen=True)
class PredictionRows:
    """The predictions for each row of `values`. They are computed during iteration, so memory use stays bounded."""

    values: Array
    predict_row: Callable[[Array], list[Prediction]]

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[list[Prediction]]:
        return map(self.predict_row, self.values)


@dataclass(frozen=True)
class Labels:
    path: str
    file: LabelFile
    top_k: int

    @staticmethod
    def from_file(path: str, top: int = 5) -> Labels:
        return Labels(path, read_label_file(path), top)

    def get_predictions(self, results: Mapping[str, Array]) -> dict[str, PredictionRows]:
        """Return the top predictions of each row, for each of `results` that holds scores or class indices."""
        scores = {name: x for name, x in results.items() if _is_score_tensor(x)}
        predictions = {
            name: self._predict_from_scores(x, names)
            for name, x in scores.items()
            if (names := self._get_names(x.shape[-1]))
        }
        classes = {
            name: x for name, x in results.items() if x.dtype.kind in "iu" and x.ndim <= 2 and name not in predictions
        }
        predictions = predictions or {
            name: self._predict_from_classes(x) for name, x in classes.items() if x.dtype != np.uint8 or x.ndim < 2
        }
        if not predictions:
            class_counts = " and ".join(f"{name!r} has {x.shape[-1]:,}" for name, x in scores.items())
            labels = list(self.file.names.values())
            raise Error(
                f"{self.path} has {len(labels):,} labels, from {labels[0]!r} to {labels[-1]!r}, but"
                f" {class_counts or 'no output has'} classes; look for a title line, or a missing 'background' class"
                f" ({JSON_HINT})"
            )
        return predictions

    def _get_names(self, class_count: int) -> Mapping[int, str] | None:
        """Return the labels by class index, or None unless the file describes `class_count` classes."""
        names = self.file.names
        if not self.file.is_indexed:
            interpretations = (names, self.file.names_with_blank_lines or {})
            return next((candidate for candidate in interpretations if len(candidate) == class_count), None)
        if max(names) == class_count - 1:
            return names
        if len(names) == class_count:
            raise Error(
                f"{self.path} is numbered {min(names)}..{max(names)}, but the classes are 0..{class_count - 1}"
                f" ({JSON_HINT})"
            )
        return None

    def _predict_from_scores(self, scores: Array, names: Mapping[int, str]) -> PredictionRows:
        def predict_row(row: Array) -> list[Prediction]:
            row = row.astype(np.float64)
            indices = (-row).argsort(kind="stable")[: self.top_k].tolist()
            return [Prediction(index, names.get(index, str(index)), row.item(index)) for index in indices]

        return PredictionRows(scores.reshape(-1, scores.shape[-1]), predict_row)

    def _predict_from_classes(self, classes: Array) -> PredictionRows:
        require(not self.file.ambiguity, f"{self.path}, {self.file.ambiguity}")
        names = self.file.names
        rows = classes.reshape(-1, 1) if classes.ndim < 2 else classes[:, : self.top_k]
        unknown_indices = [index for index in np.unique(rows).tolist() if index not in names]
        require(not unknown_indices, f"the model output class {unknown_indices[:1]}, which has no label in {self.path}")
        return PredictionRows(rows, lambda row: [Prediction(index, names[index], None) for index in row.tolist()])


def _is_score_tensor(x: Array) -> bool:
    is_row_list = x.ndim > 0 and sum(size > 1 for size in x.shape[:-1]) <= 1 and x.shape[-1] > 1
    return is_row_list and (get_dtype_kind(x.dtype) == "f" or x.dtype in (np.uint8, np.int8))
