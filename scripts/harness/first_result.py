"""A process that loads and runs a model once, then prints the monotonic time of the result and its peak memory.

Its standard input is a pickled `ModelConfig`.
"""

import pickle
import sys
import time

from scripts.harness.memory import read_peak_memory
from scripts.harness.runtimes import get_output_list, load_model


def main() -> None:
    config = pickle.load(sys.stdin.buffer)
    outputs = load_model(config)(config.case.load_feeds())()
    end_time, peak_bytes = time.monotonic(), read_peak_memory()
    config.case.check_outputs(get_output_list(outputs), config.case.load_expected_outputs())
    print(end_time, peak_bytes)


if __name__ == "__main__":
    main()
