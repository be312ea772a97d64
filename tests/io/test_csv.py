from pathlib import Path

import numpy as np
import pytest

from tests.cli.helpers import get_error_message, read_feed, run_cli, save_identity_model

TABLE = [[1.5, 2, -3.25], [4, 1234.5, 6]]


def write_file(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2,-3.25\n4,1234.5,6",
        "\ufeff1.5,2,-3.25\r\n\r\n4,1234.5,6\r\n  \r\n",
        "a,b,c\r1.5,2,-3.25\r4,1234.5,6\r",
        "Measurements of 2024\n\na;b;c\n1,5;2;-3,25\n4;1234,5;6\n;;\n",
        "sep=;\n1.5;2;\u22123.25\n4;1234.5;6",
        'a,b,c\n"1,5","2","-3,25"\n"4","1\xa0234,5","6"',
        "1.5\t2\t-3.25\t\n4\t1.2345E+03\t6\t",
        "1.5, 2, -3.25,\n4, 1234.5, 6,",
        "  1.5   2  -3.25\n  4  1234.5  6\n",
        ",a,b,c\n0,1.5,2,-3.25\n1,4,1234.5,6",
        "Größe,b,c\nm,kg,s\n1.5,2,-3.25\n4,1234.5,6".encode("cp1252"),
    ],
)
def test_csv_dialects_give_the_same_tensor(content):
    np.testing.assert_array_equal(read_feed((None, None), write_file(content)), TABLE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2,3\n4,,6", "line 2, column 2: the cell is empty"),
        ("a,b,c\n1,2,\n4,5,", "line 2, column 3: the cell is empty"),
        ("n/a\n2\n3", "line 1, column 1: 'n/a' is not a number"),
        ("1,2,3\n4,5", "line 2 has 2 cells, but line 1 has 3"),
        ("a,b\n1,5,2,5\n3,5,4,5", "names 2 columns, but the rows have 4"),
        ("height\n1,5\n2,25", "may be one number or two"),
        ("1.234;5\n2.500;6", "'1.234' may have decimals or thousands"),
        ('"1,234",5\n6,7', "'1,234' may have decimals or thousands"),
        ("1,5;2.5\n3,5;4", "both points and commas"),
        ("0,1,2\n0.5,0.25,1.0", "--skip-rows 1 if it is a header"),
        ("Exported,2024\n1,2\n3,4", "'Exported' is not a number; --skip-rows"),
        ("1,2\n3,4".encode("utf-16"), "UTF-16"),
        ("a,b\n", "no rows of numbers"),
        ("", "empty"),
    ],
)
def test_ambiguous_or_invalid_table_is_rejected_with_its_cause(content, cause):
    assert cause in get_error_message("run", save_identity_model((None, None)), write_file(content))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1.234;5\n2.500,5;6", ["--decimal", ","], [[1234, 5], [2500.5, 6]]),
        ("1.234;5", ["--decimal", "."], [[1.234, 5]]),
        ("height\n1,5\n2", ["--decimal", ","], [[1.5], [2]]),
        ("0,1\n0.5,2", ["--skip-rows", "1"], [[0.5, 2]]),
        ("0,1\n0.5,2", ["--skip-rows", "0"], [[0, 1], [0.5, 2]]),
        ("id,B,a\nx.1,2,1", ["--columns", "a,b"], [[1, 2]]),
    ],
)
def test_options_resolve_ambiguity(content, options, expected):
    np.testing.assert_allclose(read_feed((None, None), write_file(content), *options), expected)


def test_rows_take_the_shape_and_dtype_of_the_input():
    assert read_feed((None, 2, 2), write_file("1,2,3,4\n5,6,7,8")).shape == (2, 2, 2)
    assert read_feed((1, None, 4), "t.csv").shape == (1, 2, 4)
    assert "2 rows of 4 numbers, but the input has shape [?,3]" in get_error_message(
        "run", save_identity_model((None, 3)), "t.csv"
    )
    assert read_feed((None,), write_file(f"1\n{2**60 + 1}"), dtype=np.int64).tolist() == [1, 2**60 + 1]


def run_classifier(labels, *options, name="labels.txt", status=0):
    return run_cli(
        "run",
        save_identity_model((None, 3)),
        "0.1,0.7,0.2",
        "--labels",
        write_file(labels, name),
        *options,
        status=status,
    )


@pytest.mark.parametrize(
    "labels",
    [
        "cat\nbig dog, wolf\ncafé\n",
        "\ufeffcat \r\n\r\nbig\xa0dog, wolf\r\ncafe\u0301\r\n\r\n",
        "Labels\ncat\nbig dog, wolf\ncafé",
        "id,name\n2,café\n0,cat\n1,big dog, wolf",
        "0: cat\n1: big dog, wolf\n2: café",
    ],
)
def test_label_file_variants_give_the_same_labels(labels):
    assert run_classifier(labels, "--top", 2).stdout == "y\n  0.7000  1  big dog, wolf\n  0.2000  2  café\n"


@pytest.mark.parametrize(
    "labels",
    [
        "cat\nbig dog, wolf\nhen",
        'name,id\ncat,0\n"big dog, wolf",1\nhen,2',
        '"id","name"\r\n"0.0","cat"\r\n,\r\n"1.0","big dog, wolf"\r\n"2.0","hen"',
        "sep=;\nAnimals of 2024;\nid;name;also\n0;cat;\n1;big dog;wolf\n2;hen;",
    ],
)
def test_labels_are_read_from_csv(labels):
    assert run_classifier(labels, "--top", 1, name="labels.csv").stdout == "y\n  0.7000  1  big dog, wolf\n"


@pytest.mark.parametrize("labels", ['["a", "b", "c"]', '{"0": ["n1", "a"], "1": ["n2", "b"], "2": ["n3", "c"]}'])
def test_labels_are_read_from_json(labels):
    assert run_classifier(labels, "--top", 1, name="labels.json").stdout == "y\n  0.7000  1  b\n"


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("My animals\ncat\ndog\nhen", "4 labels, from 'My animals' to 'hen', but 'y' has 3"),
        ("cat\ndog", "2 labels"),
        ("1 cat\n2 dog\n3 hen", "numbered"),
        ("cat\ndog\ncafé".encode("cp1252"), "not UTF-8"),
        ("\n", "no labels"),
    ],
)
def test_mismatched_or_invalid_labels_are_rejected(labels, cause):
    assert cause in run_classifier(labels, status=1).stderr


def test_labels_apply_to_class_index_outputs():
    result = run_cli("run", save_identity_model((None,), "i8"), "1", "--labels", write_file("cat\ndog", "l.txt"))
    assert result.stdout.split() == ["y", "1", "dog"]
    assert "line 2: a blank line" in get_error_message(
        "run", "identity.tfnet", "1", "--labels", write_file("Animals\n\ncat", "l.txt")
    )


def test_labels_are_escaped_in_terminal_and_csv_output():
    assert "\x1b" not in run_classifier("a\n=1+1\n\x1b[2Jc", "-o", "top.csv").output
    assert Path("top.csv").read_text().splitlines()[1].startswith("y,0,1,'=1+1,0.")
