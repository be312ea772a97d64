"""Track resident memory over many runs, and over many loads whose Model is released. Needs Linux."""

import argparse
import gc
from collections.abc import Callable

import numpy as np

import tfparser
from scripts import PROJECT_ROOT
from scripts.harness.memory import read_resident_memory
from scripts.harness.tables import print_header, print_row

MODEL_PATH = PROJECT_ROOT / "models" / "denoiser.pb"
IMAGES = [np.ones((1, height, 8, 3), np.float32) for height in (4, 4, 8)]
"""Used cyclically, so that some calls repeat the previous shape and some do not."""
PROGRESS_FRACTIONS = (0.1, 0.25, 0.5, 0.75, 1)


def sample_resident_memory(action: Callable[[int], object], iteration_count: int) -> list[str]:
    sampled_iterations, samples = {round(iteration_count * fraction) for fraction in PROGRESS_FRACTIONS}, []
    for iteration in range(1, iteration_count + 1):
        action(iteration)
        if iteration in sampled_iterations:
            gc.collect()
            samples.append(f"{read_resident_memory() / 1e6:.1f} MB")
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--loads", type=int, default=1_000)
    parser.add_argument("--backend", default="native")
    options = parser.parse_args()

    def load_and_run(iteration: int) -> None:
        tfparser.load(MODEL_PATH, backend=options.backend)(IMAGES[iteration % len(IMAGES)])

    print_header("Resident after", *(f"{fraction:.0%}" for fraction in PROGRESS_FRACTIONS))
    print_row(f"{options.loads:,} loads, each with a run", *sample_resident_memory(load_and_run, options.loads))
    model = tfparser.load(MODEL_PATH, backend=options.backend)
    samples = sample_resident_memory(lambda iteration: model(IMAGES[iteration % len(IMAGES)]), options.runs)
    print_row(f"{options.runs:,} runs", *samples)


if __name__ == "__main__":
    main()
