"""Reading a CSV file preserves the index of every row and the value of every cell."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.helpers import get_error_message, read_feed, run_cli, save_identity_model

NAN = np.nan


def write_table(content, path="table.csv"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(content)
    return path


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        (np.int64, f"1.0,{2**53 + 1}", [1, 2**53 + 1]),
        (np.int64, f"1e3,{2**53 + 1}.0", [1000, 2**53 + 1]),
        (np.int64, f"1,{-(2**63) + 1}", [1, -(2**63) + 1]),
        (np.uint64, f"1,{2**64 - 1}", [1, 2**64 - 1]),
    ],
)
def test_integers_are_exact_in_tables_and_literals(dtype, text, expected):
    assert read_feed((None, 2), write_table(text), dtype=dtype).tolist() == [expected]
    assert read_feed((None, 2), text, dtype=dtype).tolist() == [expected]


@pytest.mark.parametrize(
    ("dtype", "cell"), [("i8", f"{2**53}.5"), ("i8", "nan"), ("i8", "1e999999999"), ("u1", "256"), ("f8", "1e999")]
)
def test_unrepresentable_value_is_rejected_with_its_position(dtype, cell):
    assert "line 2, column 2: " in get_error_message(
        "run", save_identity_model((None, 2), dtype), write_table(f"1,2\n3,{cell}")
    )


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,2\n,\n3,4\n", [], [[1, 2], [NAN, NAN], [3, 4]]),
        (",\n1,2\n", [], [[NAN, NAN], [1, 2]]),
        ("Title,\n,\na,b\n,\n1,2\n", [], [[NAN, NAN], [1, 2]]),
        ("1\t2\n\t\n3\t4\n", [], [[1, 2], [NAN, NAN], [3, 4]]),
        ('a\n1\n""\n3\n', [], [[1], [NAN], [3]]),
        (",a,b\n0,,\n1,3,4\n", [], [[NAN, NAN], [3, 4]]),
        ("name,a,b\nann,,\nbob,3,4\ncy,,\n", ["--columns", "b,a"], [[NAN, NAN], [4, 3], [NAN, NAN]]),
    ],
)
def test_row_without_values_keeps_its_index(content, options, expected):
    np.testing.assert_array_equal(read_feed((None, None), write_table(content), *options), expected)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1,2\n,\n3,4", [], "line 2 has no values, and int32 cannot hold NaN"),
        ("a\n1\n\n3\n4", [], "line 3 is blank"),
        ("a,b\n<NA>,<NA>\n3,4", [], "line 2, column 1: '<NA>' is not a number"),
        ("a,b,c\n1,2,3\n4,6", ["--columns", "a,b"], "line 3 has 2 cells, but line 2 has 3"),
        ("a,b,c\n1,2,3\n4,5,5,6", ["--columns", "a,b"], "line 3 has 4 cells, but line 2 has 3"),
        ("a,b,c\n1,3\n4,6", ["--columns", "a,b"], "line 2 has 2 cells, but line 1 names 3 columns"),
        ("a,b,c\n1,2,3\n4,5,x", ["--columns", "c,a"], "line 3, column 3: 'x'"),
        (",a,b\n0,1,2\n1,3,x", [], "line 3, column 3: 'x'"),
    ],
)
def test_invalid_row_is_rejected_with_its_position_in_the_file(content, options, message):
    assert message in get_error_message("run", save_identity_model((None, None), "i4"), write_table(content), *options)


@pytest.mark.parametrize(
    "content",
    ["income,age\n900,30", "Tuesday;\nIncome;Age\n900;30", ",income,age\n0,900,30", "# income age\n900 30"],
)
def test_columns_are_matched_by_name_across_a_job(content):
    write_table("30,900", "in/a.csv")
    write_table("age,income\n30,900", "in/b.csv")
    write_table(content, "in/c.csv")
    run_cli("run", save_identity_model((None, 2)), "in", "-o", "out")
    assert [np.load(f"out/{stem}.npy").tolist() for stem in "abc"] == [[[30, 900]]] * 3


def test_metadata_row_is_not_parsed_as_the_header():
    write_table("device,left\nage,income\n30,900", "in/a.csv")
    write_table("device,left\nincome,age\n900,30", "in/b.csv")
    run_cli("run", save_identity_model((None, 2)), "in", "-o", "out")
    assert np.load("out/b.npy").tolist() == [[30, 900]]


def test_resumed_job_keeps_the_column_order():
    write_table("age,income\n30,900", "in/a.csv")
    run_cli("run", save_identity_model((None, 2)), "in", "-o", "out")
    write_table("income,age\n900,30", "in/b.csv")
    run_cli("run", "identity.tfnet", "in", "-o", "out", "--resume")
    assert np.load("out/b.npy").tolist() == [[30, 900]]


def test_file_with_other_columns_is_rejected():
    write_table("id,age,income\n1,30,900", "in/a.csv")
    write_table("age,income\n30,900", "in/b.csv")
    write_table("age,height\n30,180", "in/c.csv")
    errors = get_error_message("run", save_identity_model((None, 2)), "in", "-o", "out")
    assert "c.csv: it has the columns ['age', 'height'], but the job's first table has ['age', 'income']" in errors
    assert [path.name for path in Path("out").glob("*.npy")] == ["b.npy"]


@pytest.mark.parametrize("text", ["-0.5,1,2", "-.5,1,2", "-inf,1,2", "-1e3,-1,2"])
def test_negative_literal_is_a_feed(text):
    expected = [[float(number) for number in text.split(",")]]
    assert read_feed((None, 3), "--range", "-1,1", "--bgr", text).tolist() == expected
    run_cli("bench", "identity.tfnet", text, "--seconds", 0.01)
    assert "No such option" in run_cli("run", "identity.tfnet", "-x", status=2).stderr
