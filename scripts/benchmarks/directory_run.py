"""Time `tfparser run` on a directory of JPEGs beside decoding alone and inference alone, each on all cores.

python -m scripts.benchmarks.directory_run mobilenet_v2/model.pb --counts 1000 10000
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import tfparser
from tfparser.io.inputs.feed_reader import FeedReader
from tfparser.network.backends.cpu_count import count_usable_cpus

DISTINCT_IMAGE_COUNT = 50


def write_images(directory: Path, count: int, size: tuple[int, int]) -> list[str]:
    """Write `count` JPEGs of `size` to `directory`: gradients with noise, which compress about as well as photos."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    paths = [directory / f"{index:06}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        if index >= DISTINCT_IMAGE_COUNT:
            os.link(paths[index % DISTINCT_IMAGE_COUNT], path)
            continue
        smooth = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
        noisy = np.asarray(smooth) + rng.normal(0, 8, (size[1], size[0], 1))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return list(map(str, paths))


def time_calls(function: Callable[[Any], object], items: Sequence[Any], thread_count: int) -> float:
    def process_items(assigned_items: Sequence[Any]) -> None:
        for item in assigned_items:
            function(item)

    function(items[0])
    start_time = time.perf_counter()
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(process_items, [items[offset::thread_count] for offset in range(thread_count)]))
    return time.perf_counter() - start_time


def time_stages(model_path: str, paths: list[str], backend: str) -> tuple[float, float]:
    """Return the seconds to decode `paths`, and the seconds to run the model once per path."""
    model = tfparser.load(model_path, backend=backend)
    feeder, input_name = FeedReader(model.network), model.required_inputs[0]
    decoding_seconds = time_calls(lambda path: feeder.read_file(input_name, path, []), paths, count_usable_cpus())
    return decoding_seconds, time_calls(model.run, [feeder.read_file(input_name, paths[0], [])] * len(paths), 1)


def time_command(model_path: str, directory: Path, backend: str) -> tuple[float, float]:
    """Return the wall time in seconds and the peak memory in MB of `tfparser run` on `directory`."""
    with tempfile.TemporaryDirectory() as output_directory:
        command = [
            sys.executable,
            "-m",
            "tfparser",
            "run",
            model_path,
            str(directory),
            "-o",
            output_directory,
            "--backend",
            backend,
        ]
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        output_count = sum(not name.startswith(".") for name in os.listdir(output_directory))  # Excludes the manifest.
        if status or output_count != len(os.listdir(directory)):
            sys.exit(f"{' '.join(command)} failed")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a model that takes one image")
    parser.add_argument(
        "--counts", type=int, nargs="+", default=[1000, 10000], help="image counts; the first is also timed by stage"
    )
    parser.add_argument("--rounds", type=int, default=3, help="each result is the minimum over this many rounds")
    parser.add_argument("--size", type=int, nargs=2, default=(500, 375), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--backend", default="native")
    options = parser.parse_args()
    # The stages are timed in another process, because a child inherits its parent's peak memory.
    with tempfile.TemporaryDirectory() as temporary_directory, ProcessPoolExecutor(1) as executor:
        for index, count in enumerate(options.counts):
            directory = Path(temporary_directory, str(index))
            paths = write_images(directory, count, tuple(options.size))
            if index:
                seconds, peak_megabytes = time_command(options.model, directory, options.backend)
                print(f"{count:,} images: run {seconds:.2f} s, peak memory {peak_megabytes:.0f} MB")
                continue
            rounds = [
                (
                    *executor.submit(time_stages, options.model, paths, options.backend).result(),
                    *time_command(options.model, directory, options.backend),
                )
                for _ in range(options.rounds)
            ]
            decoding_seconds, inference_seconds, seconds, peak_megabytes = np.min(rounds, axis=0)
            ratio = seconds / (decoding_seconds + inference_seconds)
            print(
                f"{count:,} images: run {seconds:.2f} s, peak memory {peak_megabytes:.0f} MB;"
                f" decoding {decoding_seconds:.2f} s, inference {inference_seconds:.2f} s;"
                f" run / (decoding + inference) = {ratio:.2f}"
            )


if __name__ == "__main__":
    main()
