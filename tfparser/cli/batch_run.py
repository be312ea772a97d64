"""Runs the job of `tfparser run` on multiple files, and reports its progress."""

import os
import time
from contextlib import closing
from dataclasses import dataclass, field, replace

import click

from ..batch.hint_summary import HintCounter, route_warnings
from ..batch.job import Job, Outcome, create_directory, run_on_threads
from ..batch.manifest import Manifest, hash_configuration, hash_file
from ..batch.tasks import Task, create_tasks
from ..io.inputs.arguments import BoundArguments
from ..io.inputs.feed_reader import get_inputs, get_required_inputs
from ..io.outputs.result_writer import ResultWriter, check_no_overwrite
from ..io.preprocessing import Preprocessing
from ..network.backends.cpu_count import count_usable_cpus
from ..network.graph.dtypes import Array
from ..network.graph.ir import Network
from ..network.runtime.model import Model
from ..network.support.errors import Error
from .model_options import ModelOptions
from .process import has_stdout_failed
from .terminal import format_duration, print_error, print_hint, print_line, track_progress

_MIN_FILES_PER_WORKER = 4


def prepare_tasks(
    options: ModelOptions, arguments: BoundArguments, labels_path: str | None, output_directory: str | None, suffix: str
) -> list[Task]:
    """Create the tasks and `output_directory`, after checking that no result overwrites an input."""
    tasks = create_tasks(arguments.file_lists, arguments.directories, output_directory, suffix)
    if arguments.skipped_file_count:
        print_hint(f"{arguments.skipped_file_count:,} files with unsupported suffixes are skipped")
    if not output_directory:
        return tasks
    if os.path.isdir(output_directory) and any(
        os.path.samefile(output_directory, source) for source in arguments.directories
    ):
        raise Error(
            f"the output directory {output_directory} is also an input directory, so results would overwrite inputs "
            "or be read as inputs: choose another directory"
        )
    shared_paths = [*options.list_model_files(), *arguments.files.values(), *filter(None, [labels_path])]
    check_no_overwrite((task.output_path for task in tasks if task.output_path), [*shared_paths, *arguments.paths])
    create_directory(output_directory)
    return tasks


def open_manifest(
    output_directory: str,
    options: ModelOptions,
    network: Network,
    input_names: tuple[str | None, ...],
    shared_feeds: dict[str, Array],
    preprocessing: Preprocessing,
    writer: ResultWriter,
) -> Manifest:
    """Open the manifest for a hash of everything that determines the results.

    `network` reflects the reading options. Thread counts, batch sizes and limits are excluded.
    """
    labels = writer.labels and (hash_file(writer.labels.path), writer.labels.top_k)
    configuration = (input_names, preprocessing, replace(writer, labels=None), labels, options.backend)
    return Manifest(output_directory, hash_configuration(network, shared_feeds, configuration))


def skip_completed_tasks(manifest: Manifest, tasks: list[Task]) -> list[Task]:
    pending_tasks = manifest.filter_pending_tasks(tasks)
    print_hint(f"{len(tasks) - len(pending_tasks):,} of {len(tasks):,} files are already done")
    return pending_tasks


def run_tasks(
    options: ModelOptions,
    network: Network,
    input_names: tuple[str | None, ...],
    tasks: list[Task],
    shared_feeds: dict[str, Array],
    preprocessing: Preprocessing,
    writer: ResultWriter,
    batch_size: int | None,
    ray_address: str | None,
    manifest: Manifest | None,
) -> None:
    if not tasks:
        return
    start_time = time.perf_counter()
    core_count = options.threads or count_usable_cpus()
    # Parallelism over files scales better than within a run. State and seeded random ops require sequential runs.
    is_ordered = bool(network.state) or network.seed is not None
    extra_worker_count = 0 if options.threads else 1  # Uses the core of a worker that is blocked on I/O.
    has_few_tasks = len(tasks) < _MIN_FILES_PER_WORKER * core_count
    worker_count = 1 if is_ordered or has_few_tasks else core_count + extra_worker_count
    thread_count = options.threads or 1 if ray_address else max(1, core_count // worker_count)
    model = Model(network, options.backend, thread_count, options.limits)
    job = Job(model, input_names, shared_feeds, preprocessing, writer, batch_size)
    _check_required_inputs(job)
    if ray_address:
        from ..batch.ray_data import run_on_ray  # Ray is optional, and slow to import.

        outcomes = run_on_ray(job, tasks, ray_address)
    else:
        outcomes = run_on_threads(job, tasks, worker_count)
    report = _JobReport(len(tasks), start_time)
    try:
        with route_warnings(), track_progress(outcomes, len(tasks)) as tracked_outcomes, closing(outcomes):
            for outcome in tracked_outcomes:
                if manifest and outcome.task.output_path and outcome.file_digests:
                    manifest.append_record(outcome.task.output_path, outcome.file_digests)
                report.add_outcome(outcome)
                if not manifest and has_stdout_failed():
                    break  # The results have no other destination.
    except KeyboardInterrupt:
        if manifest:
            print_hint("to continue, repeat the command with --resume")
        raise
    finally:
        report.print_summary()
    click.get_current_context().exit(1 if report.failure_count else 0)


def _check_required_inputs(job: Job) -> None:
    """Raise one Error for the missing inputs of `job`, instead of one for each file."""
    network = job.model.network
    use_counts = network.count_uses()
    unfed_names = [name for name in get_required_inputs(network) if name not in (*job.input_names, *job.shared_feeds)]
    missing_names = [name for name in unfed_names if use_counts[network.inputs[name]]]
    has_branches = any(layer.descriptor.networks for layer in network.layers)
    if missing_names and None not in job.input_names and not has_branches:
        description = ", ".join(f"{name!r} ({get_inputs(network)[name]})" for name in missing_names)
        raise Error(f"no value was given for {description}: add NAME=VALUE")


@dataclass
class _JobReport:
    task_count: int
    start_time: float
    success_count: int = 0
    failure_count: int = 0
    max_batch_size: int = 1
    hint_counter: HintCounter = field(default_factory=HintCounter)

    def add_outcome(self, outcome: Outcome) -> None:
        path = outcome.task.input_paths[0]
        if outcome.error:
            print_error(outcome.error)
            self.failure_count += 1
            return
        if outcome.hints and not self.success_count and self.task_count > 1:
            # An early sample shows a wrong option before a long job ends.
            print_hint(f"{path}: {', '.join(outcome.hints)}")
        self.success_count += 1
        self.max_batch_size = max(self.max_batch_size, outcome.batch_size)
        self.hint_counter.add_hints(path, outcome.hints)
        if outcome.summary:
            print_line(f"{path}  {outcome.summary}")

    def print_summary(self) -> None:
        elapsed = format_duration(time.perf_counter() - self.start_time)
        batches = f", in batches of up to {self.max_batch_size}" * (self.max_batch_size > 1)
        failures = f"; {self.failure_count:,} failed" * bool(self.failure_count)
        print_hint(f"{self.success_count:,} of {self.task_count:,} files done in {elapsed}{batches}{failures}")
        for line in self.hint_counter.format_lines():
            print_hint(f"  {line}")
