"""Creates the tasks of a job from lists of files, each with a unique output path."""

import os
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..network.support.errors import Error


class Task(NamedTuple):
    input_paths: tuple[str, ...]
    """One file for each input that is bound to multiple files."""
    output_path: str | None


def create_tasks(
    paths_by_input: Mapping[str | None, list[str]],
    directories: Sequence[str],
    output_directory: str | None,
    suffix: str,
) -> list[Task]:
    """The output paths mirror the directory tree of the first input. Files of several inputs are paired by name."""
    first_paths, *other_path_lists = paths_by_input.values()
    names = _get_relative_names(first_paths, directories)
    path_lists = [first_paths, *(_match_paths_by_stem(names, paths, directories) for paths in other_path_lists)]
    output_paths = [
        output_directory and os.path.join(output_directory, name + suffix) for name in _create_unique_names(names)
    ]
    return [Task(paths, output_path) for paths, output_path in zip(zip(*path_lists), output_paths)]


def _get_relative_names(paths: list[str], directories: Sequence[str]) -> list[str]:
    parents = {os.path.abspath(os.path.dirname(path)) for path in paths}
    ancestors = {str(ancestor) for parent in parents for ancestor in Path(parent).parents}
    root_directories = ancestors.intersection(map(os.path.abspath, directories))
    root = os.path.join(os.path.commonpath([*parents, *root_directories]), "")
    return [os.path.abspath(path).removeprefix(root) for path in paths]


def _strip_suffix(name: str) -> str:
    return os.path.splitext(name)[0]


def _match_paths_by_stem(names: list[str], paths: list[str], directories: Sequence[str]) -> list[str]:
    paths_by_stem = dict(zip(map(_strip_suffix, _get_relative_names(paths, directories)), paths))
    stems = list(map(_strip_suffix, names))
    unmatched_stems = sorted(paths_by_stem.keys() ^ set(stems))
    if unmatched_stems or not len(paths_by_stem) == len(paths) == len(names):
        reason = f"{unmatched_stems[0]!r} has no matching file" if unmatched_stems else "some names occur twice"
        raise Error(f"the files of several inputs are paired by name, but {reason}")
    return [paths_by_stem[stem] for stem in stems]


def _create_unique_names(names: list[str]) -> list[str]:
    """Return `names` without suffixes where those are redundant, unique even on a case-insensitive file system."""

    def normalize_name(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    stem_counts = Counter(normalize_name(_strip_suffix(name)) for name in names)
    used_names: set[str] = set()
    unique_names = []
    for name in names:
        base = candidate = _strip_suffix(name) if stem_counts[normalize_name(_strip_suffix(name))] == 1 else name
        copy_number = 1
        while normalize_name(candidate) in used_names:
            copy_number += 1
            candidate = f"{base}~{copy_number}"
        used_names.add(normalize_name(candidate))
        unique_names.append(candidate)
    return unique_names
