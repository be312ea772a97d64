"""A pytest plugin: each op that a test names in `covers` must occur in a graph that one of its cases traces."""

import math
from collections import defaultdict

import pytest

compared_ops = set()
"""The ops of every graph that the running test case has traced."""

_records = defaultdict(list)
"""For each test function, what each of its passed cases claimed and traced. Cases may run in different processes."""


def record_ops(graph_def):
    """Record the ops of `graph_def` and of its functions as traced."""
    compared_ops.update(node.op for node in graph_def.node)
    compared_ops.update(node.op for function in graph_def.library.function for node in function.node_def)


def pytest_configure(config):
    config.addinivalue_line("markers", "covers(*ops): the test compares these ops with TensorFlow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    compared_ops.clear()
    result = yield
    if claimed := {op for mark in item.iter_markers("covers") for op in mark.args}:
        assert claimed & compared_ops, f"the test traced none of {sorted(claimed)}"
        case_count = math.prod(len(mark.args[1]) for mark in item.iter_markers("parametrize"))
        item.user_properties.append(("op_coverage", (case_count, sorted(claimed - compared_ops))))
    return result


def pytest_runtest_logreport(report):
    if report.when == "call" and (record := dict(report.user_properties).get("op_coverage")):
        _records[report.nodeid.partition("[")[0]].append(record)


def find_untraced_ops():
    """Return the claimed ops that no case traced, for each test function whose cases all ran."""
    untraced = {
        test: set.intersection(*[set(ops) for _, ops in records])
        for test, records in _records.items()
        if len(records) == records[0][0]
    }
    return {test: sorted(ops) for test, ops in untraced.items() if ops}


def pytest_sessionfinish(session):
    if find_untraced_ops():
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    for test, ops in find_untraced_ops().items():
        terminalreporter.line(f"FAILED {test} - it claims to cover {ops}, but traces no graph with them", red=True)
