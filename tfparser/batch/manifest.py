"""Records what produced each result in an output directory, so that `--resume` keeps only valid results.

A record's digest covers the model, the options, the contents of the input files and the contents of the result. An
outdated record matches nothing, so no order of writes is needed: after any interruption, the worst case is a rerun.
"""

import hashlib
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ..io.inputs.feed_reader import get_suffix
from ..network.graph.dtypes import STRING, Array
from ..network.graph.ir import Network
from ..network.serialization import to_bytes
from ..network.support.atomic_file import atomic_write
from ..network.support.blobs import wrap_read_errors
from ..network.support.errors import Error
from .tasks import Task

MANIFEST_NAME = ".tfparser.manifest"

_DIGEST_LENGTH = 32
_RECORD_PATTERN = re.compile(rf"([0-9a-f]{{{_DIGEST_LENGTH}}}) ([0-9a-f]{{{_DIGEST_LENGTH}}})\n")
_MAX_PENDING_CHECKS = 256


class Manifest:
    """An append-only file with one line per result: the digests of its relative path and of its provenance."""

    def __init__(self, output_directory: str, configuration_digest: str) -> None:
        self._directory = output_directory
        self._path = Path(output_directory, MANIFEST_NAME)
        self._configuration_digest = configuration_digest
        self._is_writable = True
        self._records = self._load_records()

    def filter_pending_tasks(self, tasks: Sequence[Task]) -> list[Task]:
        """Return the `tasks` whose result is missing, modified, or from another model, options or input contents."""
        with ThreadPoolExecutor() as pool:
            validity = pool.map(self._has_valid_result, tasks, buffersize=_MAX_PENDING_CHECKS)
            return [task for task, is_valid in zip(tasks, validity) if not is_valid]

    def append_record(self, output_path: str, file_digests: Sequence[str]) -> None:
        """`file_digests` are those of the input files, then that of `output_path`."""
        if not self._is_writable:
            return
        try:
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"{self._compute_key(output_path)} {self._compute_digest(file_digests)}\n")
        except OSError as error:
            self._is_writable = False
            message = (
                f"cannot write {self._path}: {error.strerror}; --resume will recompute {output_path} and later results"
            )
            warnings.warn(message, stacklevel=1)

    def _has_valid_result(self, task: Task) -> bool:
        if not task.output_path or not (expected := self._records.get(self._compute_key(task.output_path))):
            return False
        try:
            return expected == self._compute_digest(map(hash_file, (*task.input_paths, task.output_path)))
        except Error:
            return False

    def _load_records(self) -> dict[str, str]:
        """Read the last record of each result, and compact the file if most of its records are superseded."""
        try:
            entries = _RECORD_PATTERN.findall(self._path.read_text(encoding="ascii", errors="replace"))
        except OSError:
            return {}
        records = dict(entries)
        if len(entries) > 2 * len(records):
            with suppress(Error), atomic_write(self._path) as file:
                file.writelines(f"{key} {digest}\n".encode() for key, digest in records.items())
        return records

    def _compute_key(self, output_path: str) -> str:
        return _hash_values(Path(output_path).relative_to(self._directory).as_posix())

    def _compute_digest(self, file_digests: Iterable[str]) -> str:
        return _hash_values(self._configuration_digest, *file_digests)


def hash_configuration(network: Network, shared_feeds: Mapping[str, Array], options: Sequence[object]) -> str:
    """Hash everything that all tasks have in common. Each of `options` must have a deterministic `repr`."""
    feeds = sorted((name, x.shape, str(x.dtype), _hash_array(x)) for name, x in shared_feeds.items())
    return _hash_values(hashlib.sha256(to_bytes(network)).hexdigest(), feeds, *options)


def hash_file(path: str) -> str:
    """Hash the contents of `path` and its suffix, which selects the decoder."""
    with wrap_read_errors(path), open(path, "rb", buffering=0) as file:
        return _hash_values(get_suffix(path), hashlib.file_digest(file, "sha256").hexdigest())


def _hash_array(array: Array) -> str:
    return _hash_values(*array.flat) if array.dtype == STRING else hashlib.sha256(array.tobytes()).hexdigest()


def _hash_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:_DIGEST_LENGTH]
