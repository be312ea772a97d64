"""Case directories, each with a model, its inputs and TensorFlow's outputs."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

TOLERANCE = 1e-3

type Feeds = dict[str, np.ndarray]
type ShapeMode = Literal["static", "image", "declared"]
"""The input shapes of a pruned graph: those of the case's feeds, one image of any size, or the model's own."""


class OutputMismatchError(Exception):
    """A runtime's output differs from TensorFlow's."""


@dataclass(frozen=True)
class Case:
    name: str
    directory: Path
    arrays_path: Path
    """An .npz file with the inputs in0, in1, ... and the expected outputs out0, out1, ..."""

    @classmethod
    def from_directory(cls, directory: Path) -> Case:
        return cls(directory.name, directory, directory / "io.npz")

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return json.loads((self.directory / "case.json").read_text())

    @property
    def model_path(self) -> Path:
        return self.directory / self.metadata["model"]

    @property
    def input_names(self) -> list[str]:
        return self.metadata["inputs"]

    @property
    def output_names(self) -> list[str]:
        return self.metadata["outputs"]

    @property
    def has_signature_keys(self) -> bool:
        """Whether `input_names` and `output_names` are the keys of a SavedModel's signature, not tensor names."""
        return "signature" in self.metadata and not any(":" in name for name in self.output_names)

    @property
    def pruned_output_names(self) -> list[str]:
        """The output tensors of the pruned graph that the peers run."""
        return [f"result_{index}:0" for index in range(len(self.output_names))]

    def load_feeds(self) -> Feeds:
        with np.load(self.arrays_path) as arrays:
            return {name: arrays[f"in{index}"] for index, name in enumerate(self.input_names)}

    def load_expected_outputs(self) -> list[np.ndarray]:
        with np.load(self.arrays_path) as arrays:
            return [arrays[f"out{index}"] for index in range(len(self.output_names))]

    def check_outputs(self, outputs: Sequence[np.ndarray], expected_outputs: Sequence[np.ndarray]) -> None:
        """Raise unless `outputs` match `expected_outputs`. Dtypes may differ, since some peers narrow integers."""
        for name, actual, expected in zip(self.output_names, outputs, expected_outputs, strict=True):
            if mismatch := self._describe_mismatch(np.asarray(actual), expected):
                raise OutputMismatchError(f"output {name} {mismatch}")

    def _describe_mismatch(self, actual: np.ndarray, expected: np.ndarray) -> str | None:
        if actual.shape != expected.shape:
            return f"has shape {actual.shape}; expected {expected.shape}"
        if not expected.size:
            return None
        errors = np.abs(actual.astype(float) - expected) / (np.abs(expected).max() or 1)
        tolerance = max(TOLERANCE, self.metadata.get("tolerance", 0))
        if "mean_tolerance" in self.metadata:
            metric, error, tolerance = "mean relative error", errors.mean(), self.metadata["mean_tolerance"]
        elif expected.dtype.kind == "f":
            metric, error = "maximum relative error", errors.max()
        else:  # A predicted label may differ where two classes tie.
            metric, error = "mismatch rate", np.mean(actual != expected)
        return None if error <= tolerance else f"has a {metric} of {error:.2g}; the tolerance is {tolerance:.2g}"


def get_pruned_feeds(feeds: Feeds) -> Feeds:
    """Key `feeds` by the input tensors of the pruned graph, in which scalar booleans (training flags) are constants."""
    return {f"feed_{index}:0": x for index, x in enumerate(feeds.values()) if x.shape or x.dtype != bool}


def save_arrays(path: Path, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
    """Write `inputs` and `outputs` to `path`, in the format of `Case.arrays_path`."""
    arrays = {f"in{index}": x for index, x in enumerate(inputs)}
    np.savez(path, **arrays, **{f"out{index}": y for index, y in enumerate(outputs)})


def save_case(
    directory: Path, metadata: dict[str, Any], inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
) -> None:
    """Write all of a case except the model to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    save_arrays(directory / "io.npz", inputs, outputs)
    (directory / "case.json").write_text(json.dumps(metadata, indent=1))


def find_cases(directories: Sequence[Path], pattern: str) -> list[Case]:
    """Return the cases under `directories` whose name matches the regular expression `pattern`; exit if none does."""
    paths = [path for directory in directories for path in sorted(directory.resolve().rglob("case.json"))]
    cases = [Case.from_directory(path.parent) for path in paths if re.search(pattern, path.parent.name)]
    if not cases:
        locations = ", ".join(map(str, directories))
        raise SystemExit(f"no case in {locations} matches {pattern!r}: the modules of scripts.generators create cases")
    return cases
