"""Compare both backends with TensorFlow on seeded random graphs.

python -m scripts.checks.random_graphs --count 5000
"""

import argparse
import faulthandler
import sys
import time

import tensorflow as tf

from tests.random_graphs.generator import compute_expected, create_random_case, find_differences


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--backends", default="numpy,native")
    options = parser.parse_args()
    faulthandler.enable()
    start_time, failed_seeds = time.perf_counter(), set()
    for graph_count, seed in enumerate(range(options.first, options.first + options.count), 1):
        case = create_random_case(seed)
        try:
            expected = compute_expected(case)
        except tf.errors.OpError as error:
            print(f"seed {seed} is skipped, as TensorFlow fails: {error.message.splitlines()[-1]}", flush=True)
            continue
        for backend in options.backends.split(","):
            try:
                mismatches = find_differences(case, expected, backend)
            except Exception as error:
                mismatches = [repr(error)]
            if mismatches:
                failed_seeds.add(seed)
                print(f"seed {seed}, {backend}: {'; '.join(mismatches)}", flush=True)
        if graph_count % 100 == 0 or graph_count == options.count:
            elapsed_seconds = time.perf_counter() - start_time
            print(f"{graph_count} graphs, {len(failed_seeds)} with a difference, {elapsed_seconds:.0f} s", flush=True)
    return bool(failed_seeds)


if __name__ == "__main__":
    sys.exit(main())
