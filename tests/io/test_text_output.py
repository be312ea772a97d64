import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tfparser.io.labels import Labels
from tfparser.io.outputs.result_writer import ResultWriter

SHAPES = [(), (0,), (3, 0), (5000, 0), (0, 5000), (4096,), (4097,), (1, 8193), (3, 3000), (2, 3, 1500), (5000, 2)]


def write_results(path, results):
    ResultWriter().write_results(path, results, [])


@pytest.mark.parametrize("shape", SHAPES)
def test_chunk_boundaries_do_not_change_the_text(rng, shape):
    values = np.asarray(rng.integers(-99, 99, shape) / 10)
    write_results("out.json", {"a": values.astype(np.float32), "b": np.array(b"=x", object)})
    assert Path("out.json").read_text() == json.dumps({"a": values.tolist(), "b": "=x"}) + "\n"
    table = values.reshape(len(values) if shape else 1, np.prod(shape[1:], dtype=int))
    write_results("out.csv", {"a": values.astype(np.float32), "b": np.full(len(table), b"=x,y", object)})
    with open("out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == [*(["a"] if table.shape[1] == 1 else (f"a[{index}]" for index in range(table.shape[1]))), "b"]
    assert rows == [[*map(str, row), "'=x,y"] for row in table.tolist()]


@pytest.mark.parametrize("path", ["out.json", "out.csv"])
@pytest.mark.parametrize(("shape", "has_labels"), [((1, 20_000), False), ((5000, 4), False), ((4000, 4), True)])
def test_text_output_uses_bounded_memory(path, shape, has_labels):
    Path("labels.txt").write_text("ant\nbee\ncat\ndog")
    writer = ResultWriter(Labels.from_file("labels.txt") if has_labels else None)
    results = {"y": np.zeros(shape, np.float32)}
    tracemalloc.start()
    try:
        writer.write_results(path, results, [])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2e6
