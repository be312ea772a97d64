import json
from pathlib import Path

import pytest

from tests.cli.helpers import get_error_message, run_cli, save_identity_model


def get_score_labels(path, content, class_count):
    """Return the labels by class index that `run` assigns to an output of scores."""
    Path(path).write_text(content)
    scores = ",".join(str(-index) for index in range(class_count))
    model = save_identity_model((None, class_count))
    run_cli("run", model, f"x={scores}", "--labels", path, "--top", class_count, "-o", "out.json")
    return [entry["label"] for entry in json.loads(Path("out.json").read_text())["y"][0]]


def get_class_labels(path, content, class_count):
    """Return the labels by class index that `run` assigns to an output of class indices."""
    Path(path).write_text(content)
    run_cli("run", save_identity_model((None,), "i8"), list(range(class_count)), "--labels", path, "-o", "out.json")
    return [row[0]["label"] for row in json.loads(Path("out.json").read_text())["y"]]


@pytest.mark.parametrize("get_labels", [get_score_labels, get_class_labels])
@pytest.mark.parametrize(
    "labels",
    [
        ["id", "passport", "license"],
        ["label", "box", "bottle"],
        ["1 star", "2 stars", "3 stars"],
        ["0 cat", "1 dog", "2 hen"],
        ["", " ", "'a',"],
    ],
)
def test_json_labels_are_literal(get_labels, labels):
    assert get_labels("list.json", json.dumps(labels), 3) == labels
    assert get_labels("object.json", json.dumps(dict(reversed(list(enumerate(labels))))), 3) == labels


@pytest.mark.parametrize("get_labels", [get_score_labels, get_class_labels])
@pytest.mark.parametrize("path", ["labels.txt", "labels.csv"])
@pytest.mark.parametrize(
    "labels",
    [
        ["#red", "#green", "#blue"],
        ["0 stars", "1 star", "2 stars"],
        ["1 star", "2 stars", "3 stars"],
    ],
)
def test_text_labels_that_resemble_a_header_or_an_index_are_kept(get_labels, path, labels):
    assert get_labels(path, "\n".join(labels), 3) == labels


@pytest.mark.parametrize("first_label", ["id", "index", "#"])
def test_class_count_confirms_a_first_label_that_resembles_a_header(first_label):
    labels = [first_label, "passport", "license"]
    assert get_score_labels("labels.txt", "\n".join(labels), 3) == labels
    assert "may be a header or a class" in get_error_message(
        "run", save_identity_model((None,), "i8"), "1", "--labels", "labels.txt"
    )


def test_code_fence_and_quoted_line_break_are_not_labels():
    assert get_class_labels("labels.csv", '```csv\nid,name\n0,"big\ndog"\n1,cat\n```\n', 2) == ["big dog", "cat"]


def test_only_paired_quotes_are_removed_from_indexed_labels():
    assert get_score_labels("labels.txt", "0: 'cat',\n1: kids'\n2: 12\"", 3) == ["cat", "kids'", '12"']


def test_single_column_csv_is_unquoted():
    assert get_class_labels("labels.csv", 'label\n"big dog, wolf"\ncat\n', 2) == ["big dog, wolf", "cat"]


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("labels.txt", "label\nbox\nbottle", "'label' may be a header or a class"),
        ("labels.json", '["a", null]', "class 1 is not a string"),
        ("labels.json", '{"1": "a", "1": "b"}', "two labels for class 1"),
    ],
)
def test_ambiguous_labels_are_rejected(path, content, message):
    Path(path).write_text(content)
    assert message in get_error_message("run", save_identity_model((None,), "i8"), "1", "--labels", path)
