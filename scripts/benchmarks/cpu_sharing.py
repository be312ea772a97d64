"""Measure the CPU usage of an idle Model, and the throughput of one and of two processes on the same cores."""

import argparse
import os
import statistics

from scripts.harness.arguments import add_thread_argument, create_case_parser
from scripts.harness.cases import Case, find_cases
from scripts.harness.runtimes import ModelConfig
from scripts.harness.tables import TableRow, print_table
from scripts.harness.workers import Worker, create_workers

ROUND_COUNT = 3


def measure_total_throughput(workers: list[Worker], duration_seconds: float) -> float:
    for worker in workers:
        worker.send_request("measurements:measure_throughput", duration_seconds)
    return sum(worker.receive_result() for worker in workers)


def measure_case(case: Case, workers: list[Worker], options: argparse.Namespace) -> TableRow:
    for worker in workers:
        worker.call_function(
            "measurements:warm_up_model", ModelConfig("native", case, case.model_path, options.threads)
        )
    idle_usage = workers[0].call_function("measurements:measure_idle_cpu_usage", 1.0)
    rounds = [
        [measure_total_throughput(workers[:count], options.seconds) for count in (1, 2)] for _ in range(ROUND_COUNT)
    ]
    single, concurrent = map(statistics.median, zip(*rounds))
    return TableRow(case.name, [f"{idle_usage:.2%}", f"{single:,.1f}", f"{concurrent:,.1f}"], [concurrent / single])


def main() -> None:
    parser = create_case_parser(__doc__)
    add_thread_argument(parser)
    parser.add_argument("--seconds", type=float, default=0.7, help="the duration of a measurement; default: 0.7")
    options = parser.parse_args()
    cases = find_cases(options.directories, options.pattern)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    with create_workers(2) as workers:
        titles = ["Model", "CPU in the second after a call", "Calls/s, one process", "Calls/s, two", "Ratio"]
        print_table(titles, (measure_case(case, workers, options) for case in cases))


if __name__ == "__main__":
    main()
