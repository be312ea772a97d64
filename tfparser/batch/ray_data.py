"""Runs a job on Ray Data. Every worker must see the files under the same paths.

Ray is imported inside functions: it is optional, slow to import, and reads its environment variables on import.
"""

import glob
import logging
import os
import pickle
import signal
import site
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from ..network.support.atomic_file import temporary_prefix
from ..network.support.errors import Error
from .hint_summary import route_warnings
from .job import Job, Outcome, split_tasks
from .tasks import Task

# Ray Data gives each block to one worker, and reruns all of it if the worker dies.
_MAX_BLOCK_COUNT = 4096
# Chunks are sized for at least this many workers, because a cluster may grow during the job.
_MIN_ASSUMED_WORKER_COUNT = 8
# The second attempt distinguishes a file that kills its worker from a node that was preempted.
_ISOLATED_ATTEMPT_COUNT = 2


type _AttemptKey = tuple[int, ...]


class _AttemptTracker:
    """An actor that counts the attempts that never finished. Ray Data itself retries a block without limit."""

    def __init__(self) -> None:
        self._unfinished_counts: Counter[_AttemptKey] = Counter()

    def begin_attempt(self, key: _AttemptKey) -> int:
        """Return the number of consecutive earlier attempts at `key` that did not finish."""
        self._unfinished_counts[key] += 1
        return self._unfinished_counts[key] - 1

    def finish_attempt(self, key: _AttemptKey) -> None:
        del self._unfinished_counts[key]


class _Worker:
    """Ray creates one instance in each worker process, so each process loads the model once."""

    def __init__(self, job: Any, tracker: Any, prefix: str) -> None:
        import ray

        self._job: Job = pickle.loads(ray.get(job))
        self._tracker = tracker
        self._temporary_prefix = prefix

    def __call__(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        chunk_index, tasks = int(row["chunk_index"]), pickle.loads(row["tasks"])
        outcomes = self._attempt_tasks((chunk_index,), tasks, max_attempt_count=1)
        outcomes = outcomes or [self._isolate_task((chunk_index, index), task) for index, task in enumerate(tasks)]
        return [{"chunk_index": chunk_index, "outcomes": pickle.dumps(outcomes)}]

    def _isolate_task(self, key: _AttemptKey, task: Task) -> Outcome:
        """Run `task` alone, because a worker died on its chunk."""
        if outcomes := self._attempt_tasks(key, [task], _ISOLATED_ATTEMPT_COUNT):
            return outcomes[0]
        reason = f"its Ray worker crashed or ran out of memory in each of {1 + _ISOLATED_ATTEMPT_COUNT} attempts"
        return Outcome(task, f"{', '.join(task.input_paths)}: {reason}")

    def _attempt_tasks(self, key: _AttemptKey, tasks: Sequence[Task], max_attempt_count: int) -> list[Outcome] | None:
        """Process `tasks`, unless `max_attempt_count` workers have already died on them."""
        import ray

        if ray.get(self._tracker.begin_attempt.remote(key)) >= max_attempt_count:
            return None
        with temporary_prefix.set(self._temporary_prefix), route_warnings():
            outcomes = list(self._job.process_tasks(tasks))
        ray.get(self._tracker.finish_attempt.remote(key))
        return outcomes


class _StdoutRouter:
    """Sends the output of other threads to stderr: Ray prints cluster events to stdout, among the results."""

    def __init__(self) -> None:
        self._stdout, self._thread = sys.stdout, threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout if threading.current_thread() is self._thread else sys.stderr, name)


def run_on_ray(job: Job, tasks: Sequence[Task], address: str) -> Generator[Outcome]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with _isolate_local_instance() if address == "local" else nullcontext():
        yield from _run_job(job, tasks, address)


@contextmanager
def _isolate_local_instance() -> Iterator[None]:
    """Keep a local Ray instance off the network.

    Even with usage reporting off, Ray queries the cloud providers' metadata endpoints unless the home directory holds
    a cluster configuration file.
    """
    with tempfile.TemporaryDirectory() as home_directory:
        Path(home_directory, "ray_bootstrap_config.yaml").write_text("{}")
        saved_environment = dict(os.environ)
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home_directory, USERPROFILE=home_directory)
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this keeps Ray on loopback.
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(saved_environment)


def _run_job(job: Job, tasks: Sequence[Task], address: str) -> Generator[Outcome]:
    prefix = f"{temporary_prefix.get()}{os.urandom(6).hex()}-"
    try:
        with redirect_stdout(_StdoutRouter()), _connect_to_cluster(address, job.model.threads):
            yield from _run_dataset(job, tasks, prefix)
    finally:
        _remove_temporary_files(tasks, prefix)


@contextmanager
def _connect_to_cluster(address: str, thread_count: int) -> Iterator[None]:
    try:
        import ray
        import ray.data
    except ImportError:
        raise Error('--ray needs Ray: run `pip install "ray[data]"`, or install tfparser\'s extra [ray]') from None
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise Error(f"cannot connect to Ray at {address}: {error}") from None
        signal.signal(signal.SIGTERM, sigterm_handler)  # `ray.init` installs its own.
        if address == "local" and thread_count > (cpu_count := int(ray.cluster_resources()["CPU"])):
            raise Error(f"--threads is {thread_count}, but Ray has {cpu_count} CPUs, so no worker could start")
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield
    except ray.exceptions.RayError as error:
        raise Error(f"the job failed on Ray; rerun with --resume to continue: {error}") from None
    finally:
        with redirect_stdout(sys.stderr):  # Ray flushes its deduplicated log lines to stdout, on this thread.
            ray.shutdown()


def _run_dataset(job: Job, tasks: Sequence[Task], prefix: str) -> Iterator[Outcome]:
    import ray
    import ray.data
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # The driver's node is the one that outlives the job.
    affinity = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    tracker_class = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_AttemptTracker)
    tracker = tracker_class.options(scheduling_strategy=affinity).remote()
    worker_count = max(_MIN_ASSUMED_WORKER_COUNT, int(ray.cluster_resources().get("CPU", 1)) // job.model.threads)
    task_chunks = split_tasks(tasks, worker_count, job.batch_size)
    rows = [
        {"chunk_index": index, "tasks": pickle.dumps(list(map(_make_absolute, chunk)))}
        for index, chunk in enumerate(task_chunks)
    ]
    block_count = min(len(rows), _MAX_BLOCK_COUNT)
    dataset = ray.data.from_items(rows, override_num_blocks=block_count).flat_map(
        _Worker,
        fn_constructor_args=(ray.put(pickle.dumps(job)), tracker, prefix),
        # Only the amount of work bounds the pool, so that it grows with the cluster.
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=block_count),
        num_cpus=job.model.threads,
    )
    for row in dataset.iter_rows():
        for task, outcome in zip(task_chunks[row["chunk_index"]], pickle.loads(row["outcomes"])):
            yield outcome._replace(task=task)


def _make_absolute(task: Task) -> Task:
    """`os.path.abspath` would collapse a `..` that follows a symlink."""
    directory = os.getcwd()
    paths = tuple(os.path.join(directory, path) for path in task.input_paths)
    return Task(paths, task.output_path and os.path.join(directory, task.output_path))


def _remove_temporary_files(tasks: Sequence[Task], prefix: str) -> None:
    """Delete the partial results of workers that were killed during a write."""
    for directory in {os.path.dirname(task.output_path) for task in tasks if task.output_path}:
        for name in glob.iglob(f"{prefix}*", root_dir=directory):
            with suppress(OSError):
                os.unlink(os.path.join(directory, name))
