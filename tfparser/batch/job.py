"""Processes a job's tasks in batches, and distributes them over local threads."""

import os
import stat
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from ..io.inputs.feed_reader import FeedReader
from ..io.outputs.result_writer import ResultWriter
from ..io.outputs.summaries import summarize_results
from ..io.preprocessing import Hints, Preprocessing
from ..network.graph.dtypes import Array
from ..network.passes.analysis.batch_independence import can_batch
from ..network.runtime.model import Model
from ..network.support.blobs import wrap_read_errors
from ..network.support.errors import Error, require
from .hint_summary import collect_warnings
from .manifest import hash_file
from .tasks import Task

# Larger batches are no faster, and evict a run's activations from the CPU cache.
_MAX_BATCH_BYTES = 1 << 18
_DEFAULT_BATCH_SIZE = 32
_SHUTDOWN_TIMEOUT_SECONDS = 2


class Outcome(NamedTuple):
    task: Task
    error: str = ""
    summary: str = ""
    """A one-line summary of the results, if they have labels or are not written to a file."""
    hints: Sequence[str] = ()
    batch_size: int = 1
    file_digests: Sequence[str] = ()
    """The digests of the input files, then that of the result. Empty if no regular file was written."""


class _Example(NamedTuple):
    task: Task
    feeds: dict[str, Array]
    hints: Hints
    input_digests: list[str]

    @property
    def shapes(self) -> tuple[Any, ...]:
        return tuple((name, x.shape) for name, x in self.feeds.items())


@dataclass
class Job:
    """The state that all tasks share. It is picklable, including `model`, until its first use."""

    model: Model
    input_names: tuple[str | None, ...]
    """The input name for each of a task's `paths`."""
    shared_feeds: dict[str, Array]
    """The feeds that are the same for every task."""
    preprocessing: Preprocessing
    writer: ResultWriter
    batch_size: int | None = None
    _can_batch_cache: dict[tuple[Any, ...], bool] = field(default_factory=dict)

    @cached_property
    def _reader(self) -> FeedReader:
        return FeedReader(self.model.network, self.preprocessing)

    def process_tasks(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        """Yield an Outcome for each of `tasks`, in order, whether it succeeds or fails."""
        pending: list[_Example] = []
        for task in tasks:
            try:
                example = self._read_example(task)
            except Exception as error:
                # The reader's own errors already name the input file.
                prefix = "" if isinstance(error, Error) else f"{', '.join(task.input_paths)}: "
                yield from self._run_examples(pending)
                pending = []
                yield Outcome(task, prefix + _describe_exception(error))
                continue
            if pending and pending[0].shapes != example.shapes:
                yield from self._run_examples(pending)
                pending = []
            pending.append(example)
            example_bytes = sum(x.nbytes for x in example.feeds.values())
            if len(pending) >= (self.batch_size or min(_DEFAULT_BATCH_SIZE, _MAX_BATCH_BYTES // max(example_bytes, 1))):
                yield from self._run_examples(pending)
                pending = []
        yield from self._run_examples(pending)

    def _read_example(self, task: Task) -> _Example:
        example = _Example(task, {}, [], [])
        with self.model.limits.activate(), collect_warnings(example.hints):
            for name, path in zip(self.input_names, task.input_paths):
                with wrap_read_errors(path):  # Opening a named pipe would block the job.
                    require(stat.S_ISREG(os.stat(path).st_mode), f"{path}: it is not a regular file")
                if task.output_path:  # Hash first, so that a file that changes meanwhile does not match on resume.
                    example.input_digests.append(hash_file(path))
                example.feeds.update(self._reader.read_file(name, path, example.hints))
        return example

    def _run_examples(self, examples: list[_Example]) -> Iterator[Outcome]:
        batch_hints: Hints = []
        try:
            with collect_warnings(batch_hints):
                results = self._run_batch(examples) if len(examples) > 1 else None
        except Exception:
            results = None  # Separate runs attribute the failure to the file that causes it.
        for index, example in enumerate(examples):
            try:
                with collect_warnings(example.hints):
                    outcome = self._write_results(example, results[index] if results else self._run_example(example))
            except Exception as error:
                outcome = Outcome(example.task, f"{example.task.input_paths[0]}: {_describe_exception(error)}")
            if results:
                outcome = outcome._replace(hints=[*outcome.hints, *batch_hints], batch_size=len(examples))
            yield outcome

    def _run_example(self, example: _Example) -> dict[str, Array]:
        self.model.reset()
        return self.model.run(self.shared_feeds | example.feeds)

    def _run_batch(self, examples: list[_Example]) -> list[dict[str, Array]] | None:
        shapes, feeds = examples[0].shapes, examples[0].feeds
        if shapes not in self._can_batch_cache:
            self._can_batch_cache[shapes] = can_batch(self.model.network, self.shared_feeds | feeds, feeds)
        if not self._can_batch_cache[shapes]:
            return None
        batched_feeds = {name: np.concatenate([example.feeds[name] for example in examples]) for name in feeds}
        results = self.model.run(self.shared_feeds | batched_feeds)
        return [dict(zip(results, parts)) for parts in zip(*(np.split(x, len(examples)) for x in results.values()))]

    def _write_results(self, example: _Example, results: dict[str, Array]) -> Outcome:
        output_path, labels = example.task.output_path, self.writer.labels
        summary = summarize_results(results, labels) if labels or not output_path else ""
        file_digests = []
        if output_path:
            create_directory(os.path.dirname(output_path))
            self.writer.write_results(output_path, results, example.hints)
            if os.path.isfile(output_path) and os.access(output_path, os.R_OK):
                file_digests = [*example.input_digests, hash_file(output_path)]
        return Outcome(example.task, summary=summary, hints=example.hints, file_digests=file_digests)


def _describe_exception(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory to process it"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def create_directory(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot create the directory {path}: {error.strerror}") from None


def split_tasks(tasks: Sequence[Task], worker_count: int, batch_size: int | None) -> list[Sequence[Task]]:
    """Split `tasks` into chunks that fill a batch, yet are small enough to balance the load of the workers."""
    balanced_size = len(tasks) // (8 * worker_count) or len(tasks) // worker_count
    chunk_size = batch_size or max(1, min(_DEFAULT_BATCH_SIZE, balanced_size))
    return [tasks[start : start + chunk_size] for start in range(0, len(tasks), chunk_size)]


def run_on_threads(job: Job, tasks: Sequence[Task], worker_count: int) -> Generator[Outcome]:
    """Each worker reads, runs and writes its own files, so that decoding overlaps with inference."""
    if worker_count == 1:
        yield from job.process_tasks(tasks)
        return
    # Running the first task alone compiles the model once, instead of once in each worker.
    yield from job.process_tasks(tasks[:1])
    stop_event = threading.Event()

    def process_chunk(chunk: Sequence[Task]) -> list[Outcome]:
        return list(takewhile(lambda _: not stop_event.is_set(), job.process_tasks(chunk)))

    pool = ThreadPoolExecutor(worker_count)
    futures: deque[Future[list[Outcome]]] = deque()
    try:
        futures.extend(
            pool.submit(process_chunk, chunk) for chunk in split_tasks(tasks[1:], worker_count, job.batch_size)
        )
        while futures:
            yield from futures[0].result()
            futures.popleft()
    finally:
        stop_event.set()
        pool.shutdown(wait=False, cancel_futures=True)
        # The timeout keeps a long inference from delaying the response to SIGTERM.
        wait([future for future in futures if future.running()], _SHUTDOWN_TIMEOUT_SECONDS)
