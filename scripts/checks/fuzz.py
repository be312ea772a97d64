"""Mutate the test suite's graphs, then load and run each mutant under memory and time limits.

    python -m scripts.checks.fuzz --count 200000
    python -m scripts.checks.fuzz --count 20000 --backend native --against numpy
    python -m scripts.checks.fuzz --replay 1234

A finding is a crash, a hang, an exception other than tfparser.Error, an allocation that the limits should have refused,
or a result that differs from what was inferred or from the reference's. Needs a POSIX system.
"""

import argparse
import contextlib
import faulthandler
import json
import mmap
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from google.protobuf import text_format

import tfparser
from scripts import PROJECT_ROOT
from tests.fuzzing.trials import FORMS, TrialGenerator
from tfparser.formats.wire import parse_record
from tfparser.network.backends.native.passes import partition as stretches
from tfparser.network.graph.dtypes import get_dtype_kind

SEEDS_PATH = PROJECT_ROOT / "build" / "fuzz-seeds.pickle"
MEMORY_LIMIT_BYTES = 3 << 30
TIMEOUT_SECONDS = 5
LOOP_TIMEOUT_SECONDS = 0.3
"""A mutated loop may be infinite. After this timeout it receives KeyboardInterrupt, and must stop."""


def read_seeds(path):
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-r", "N", "-p", "tests.fuzzing.seeds"]
        subprocess.run(
            [*command, "--continue-on-collection-errors"],
            cwd=PROJECT_ROOT,
            env=os.environ | {"TFPARSER_FUZZ_SEEDS": str(path)},
        )
    return pickle.loads(path.read_bytes())


@contextlib.contextmanager
def limit_cpu_time(seconds):
    """Raise KeyboardInterrupt after `seconds` of CPU time, and kill the process `TIMEOUT_SECONDS` later."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds + TIMEOUT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def iterate_layers(network):
    for layer in network.layers:
        yield layer
        for subgraph in layer.descriptor.networks:
            yield from iterate_layers(subgraph)


def run_trial(trial, options):
    """Return the outcome of `trial`. Any exception is a finding."""
    has_loop = False
    try:
        with limit_cpu_time(TIMEOUT_SECONDS):
            model = trial.load_model(options.backend)
        layer_kinds = {type(layer.descriptor).__name__ for layer in iterate_layers(model.network)}
        has_loop = "While" in layer_kinds
        with limit_cpu_time(LOOP_TIMEOUT_SECONDS if has_loop else TIMEOUT_SECONDS):
            results = trial.run_model(model)
    except tfparser.Error as error:
        if "not enough memory" in str(error):
            raise
        return "refused"
    except KeyboardInterrupt:
        if not has_loop:
            raise
        return "interrupted"
    if options.against and not any("Random" in kind for kind in layer_kinds):
        with limit_cpu_time(6 * TIMEOUT_SECONDS):
            return compare_outputs(results, REFERENCES[options.against](trial, list(results)))
    return "ran"


def run_numpy_reference(trial, output_names):
    return list(trial.run_model(trial.load_model("numpy")).values())


def run_tensorflow_reference(trial, output_names):
    """Return TensorFlow's outputs, or None if it rejects the graph of `trial`, which tfparser may accept."""
    # A local import keeps TensorFlow out of the address space that the other modes limit.
    from tests.reference import run_tensorflow, tf

    if trial.form in ("GraphDef", "input") and trial.options:
        with contextlib.suppress(tf.errors.OpError, ValueError, TypeError, KeyError):
            return run_tensorflow(tf.compat.v1.GraphDef.FromString(trial.model), trial.feeds, output_names)
    return None


REFERENCES = {"numpy": run_numpy_reference, "tensorflow": run_tensorflow_reference}


def compare_outputs(results, expected_outputs):
    """Compare `results` with `expected_outputs`. The tolerance is wide, since mutants have extreme values."""
    if expected_outputs is None:
        return "ran"
    for actual, expected in zip(results.values(), expected_outputs):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (
            "a result's shape or dtype differs from the reference's"
        )
        if get_dtype_kind(expected.dtype) in "fc":
            actual, expected = actual.astype(complex), expected.astype(complex)
            tolerance = 0.02 * np.abs(expected[np.isfinite(expected)]).max(initial=1)
            matches = np.isclose(actual, expected, rtol=0, atol=tolerance) | ~(
                np.isfinite(actual) | np.isfinite(expected)
            )
        else:
            matches = actual == expected
        assert np.all(matches), "a result differs from the reference's"
    return "agreed"


def describe_finding(error, trial):
    """Return a description of `error`, by which findings are deduplicated."""
    if isinstance(error, AssertionError) and str(error).startswith("a result"):
        with contextlib.suppress(tfparser.Error):
            ops = {layer.origin.op for layer in trial.load_model("numpy").network.layers}
            return f"{error}: {sorted(ops - {'Const', 'Placeholder'})}"
    while error.__cause__:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if "site-packages" not in frame.filename and "/lib/" not in frame.filename][-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}:{frame.name}"


def run_trials(trials, trial_indices, options, current_index, log_file):
    """Run in a child process. The shared `current_index` tells the parent which trial crashed."""
    if options.against != "tensorflow":
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    for trial_index in trial_indices:
        current_index[0] = trial_index
        trial, detail = None, ""
        try:
            trial = trials.create_trial(trial_index, options.form)
            outcome = run_trial(trial, options)
        except (Exception, KeyboardInterrupt) as error:
            outcome, detail = f"FINDING {describe_finding(error, trial)}", ascii(str(error))[:160]
        print(json.dumps([trial_index, trial and trial.form, outcome, detail]), file=log_file, flush=True)


def run_fuzzer(trials, options):
    current_index = np.frombuffer(mmap.mmap(-1, 8), np.int64)
    start, stop = options.first, options.first + options.count
    with tempfile.TemporaryFile("a+") as log_file:
        while start < stop:
            if (child_pid := os.fork()) == 0:
                run_trials(trials, range(start, stop), options, current_index, log_file)
                os._exit(0)
            if status := os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]):
                print(
                    json.dumps([int(current_index[0]), "", f"FINDING crash with exit status {status}", ""]),
                    file=log_file,
                    flush=True,
                )
            start = int(current_index[0]) + 1
        log_file.seek(0)
        return print_report([json.loads(line) for line in log_file])


def print_report(records):
    for form in FORMS:
        print(
            f"{form:<11}",
            dict(Counter(outcome.split()[0] for _, trial_form, outcome, _ in records if trial_form == form)),
        )
    findings = {}
    for trial_index, form, outcome, detail in records:
        if outcome.startswith("FINDING"):
            findings.setdefault(outcome, (f"{form} {detail}", []))[1].append(trial_index)
    for outcome, (detail, trial_indices) in findings.items():
        print(f"{outcome}, {len(trial_indices)} times, as in {trial_indices[:3]}: {detail}")
    print(f"{len(records):,} inputs, {len(findings)} findings")
    return 1 if findings else 0


def replay_trial(trial, options):
    if trial.form in ("GraphDef", "input"):
        for node in parse_record("GraphDef", trial.model).node:
            print(text_format.MessageToString(node, as_one_line=True, use_short_repeated_primitives=True))
    print(trial.form, trial.options, trial.feeds, flush=True)
    print(run_trial(trial, options))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=200_000)
    parser.add_argument("--first", type=int, default=0, help="the index of the first trial")
    parser.add_argument("--form", choices=FORMS, help="mutate only this representation")
    parser.add_argument("--backend", choices=["numpy", "native"], default="numpy")
    parser.add_argument("--against", choices=REFERENCES, help="also compare the results with this reference")
    parser.add_argument("--seeds", type=Path, default=SEEDS_PATH, help="the seed corpus; created if missing")
    parser.add_argument("--replay", type=int, metavar="INDEX", help="show one trial, with its traceback")
    options = parser.parse_args()
    trials = TrialGenerator(read_seeds(options.seeds.resolve()))
    if options.backend == "native":
        stretches._MIN_PARTITION_WORK = 1  # Most seeds are below the default threshold for native compilation.
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    faulthandler.enable()
    faulthandler.register(signal.SIGVTALRM, chain=True)
    if options.replay is not None:
        return replay_trial(trials.create_trial(options.replay, options.form), options)
    return run_fuzzer(trials, options)


if __name__ == "__main__":
    sys.exit(main())
