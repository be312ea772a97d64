"""The options that control how a file is converted to a tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, field

type Hints = list[str]
"""Messages for the user, one for each conversion step that was applied to a file."""

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
CSV_SUFFIXES = (".csv", ".tsv")
TEXT_SUFFIXES = (*CSV_SUFFIXES, ".txt")
DATA_SUFFIXES = (*IMAGE_SUFFIXES, *CSV_SUFFIXES, ".npy", ".npz", ".wav")


@dataclass(frozen=True)
class Schema:
    """The properties that all of a job's files for one input must share, because the model does not record them."""

    columns: tuple[str, ...] | None = None
    sample_rate: int | None = None


@dataclass(frozen=True)
class Preprocessing:
    """Each field but `schemas` is the command-line option of that name."""

    size: tuple[int, int] | None = None
    """Width and height."""
    fit: str = "stretch"
    range: tuple[float, float] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    frame: int | None = None
    rate: int | None = None
    trim: bool = False
    columns: tuple[str, ...] | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    schemas: Mapping[str, Schema] = field(default_factory=dict)
    """The schema of each input that is bound to multiple files, by input name."""


def format_numbers(numbers: tuple[float, ...], separator: str = ",") -> str:
    return separator.join(f"{number:g}" for number in numbers)
