"""Expands the directories and glob patterns among a command's arguments into file paths."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile, islice
from pathlib import Path

from ...network.support.blobs import wrap_read_errors
from ...network.support.errors import Error, require, suggest_names
from ..preprocessing import DATA_SUFFIXES
from .feed_reader import get_suffix


@dataclass
class PathExpander:
    output_directory: str | None = None
    """A search never descends into this directory."""
    directories: list[str] = field(default_factory=list)
    """The directories that the arguments named or matched."""
    skipped_paths: set[str] = field(default_factory=set)
    """The files in `directories` that have no supported suffix."""

    def expand_argument(self, text: str, allow_missing: bool) -> list[str]:
        """Return the files for `text`. With `allow_missing`, a missing file is returned, to fail when it is read."""
        path = os.path.expanduser(text)
        if os.path.exists(path):
            matches = [path]
        elif glob.has_magic(path):
            matches = sorted(self._match_pattern(path))
            require(matches, f"no file matches {text}")
        elif allow_missing:
            return [path]
        else:
            raise Error(_describe_missing_file(path))
        paths = []
        visited_directories: set[str] = set()
        for match in matches:
            if not os.path.isdir(match):
                paths.append(match)
            elif os.path.normpath(match) not in visited_directories:
                self.directories.append(match)
                for directory, file_paths in self._walk_directory(match):
                    visited_directories.add(os.path.normpath(directory))
                    paths += [file for file in file_paths if get_suffix(file) in DATA_SUFFIXES]
                    self.skipped_paths.update(file for file in file_paths if get_suffix(file) not in DATA_SUFFIXES)
        require(paths, f"{text} holds no file that ends in {', '.join(DATA_SUFFIXES)}")
        return paths

    def _match_pattern(self, pattern: str) -> Iterator[str]:
        """Yield the matches of `pattern`. `glob`'s own `**` follows symlink cycles and enters `output_directory`."""
        parts = pattern.replace(os.sep, "/").split("/")
        if "**" not in parts:
            root = Path(pattern)
            while glob.has_magic(str(root)):
                root = root.parent
            excluded_prefix = self._get_excluded_prefix(str(root))
            matches = glob.iglob(pattern)
            yield from (match for match in matches if not _is_inside(match, excluded_prefix))
            return
        index = parts.index("**")
        prefix = "/".join([*parts[:index], ""])
        remainder = "/".join(dropwhile(lambda part: part == "**", parts[index:]))
        for root_directory in self._match_pattern(prefix) if prefix else [""]:
            if not remainder:
                yield root_directory or os.curdir
            excluded_prefix = self._get_excluded_prefix(root_directory)
            for directory, file_paths in self._walk_directory(root_directory):
                if remainder:
                    matches = self._match_pattern(os.path.join(glob.escape(directory), remainder))
                    yield from (match for match in matches if not _is_inside(match, excluded_prefix))
                elif parts[-1]:  # A trailing separator matches directories only.
                    yield from file_paths

    def _walk_directory(self, root: str) -> Iterator[tuple[str, list[str]]]:
        """Yield each visible directory under `root` with its files. Symlinks are followed unless they form a cycle."""
        excluded_prefix = self._get_excluded_prefix(root)
        stack: list[tuple[str, tuple[str, ...]]] = [(root, ())]
        while stack:
            directory, ancestors = stack.pop()
            real_path = os.path.realpath(directory)
            if real_path in ancestors or _is_inside(directory, excluded_prefix):
                continue
            with wrap_read_errors(directory), os.scandir(directory or os.curdir) as entries:
                visible_entries = [entry for entry in entries if not entry.name.startswith(".")]
            children = sorted((os.path.join(directory, entry.name), _is_directory(entry)) for entry in visible_entries)
            yield directory, [path for path, is_directory in children if not is_directory]
            stack += [(path, (*ancestors, real_path)) for path, is_directory in reversed(children) if is_directory]

    def _get_excluded_prefix(self, root: str) -> str | None:
        """Return the real path of the output directory, unless the search starts inside it, at `root`."""
        prefix = self.output_directory and os.path.join(os.path.realpath(self.output_directory), "")
        return None if _is_inside(root, prefix) else prefix


def _is_directory(entry: os.DirEntry[str]) -> bool:
    """`entry.is_dir` avoids a system call, but raises for a symlink that cannot be resolved."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _is_inside(path: str, real_prefix: str | None) -> bool:
    return bool(real_prefix and os.path.join(os.path.realpath(path), "").startswith(real_prefix))


def _describe_missing_file(text: str) -> str:
    path = Path(text)
    hint = suggest_names(path.name, (file.name for file in islice(path.parent.glob("*"), 2000)))
    return f"{text!r} is neither a file nor a value such as 0.5, true, 1,2,3 or '\"some text\"'{hint}"
