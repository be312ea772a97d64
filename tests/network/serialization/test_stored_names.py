"""Pins the names that a .tfnet file stores.

Each line of stored_names.txt is `Kind field...` or `Kind.field value...`. A new kind, field or value is added there.
Changing or removing one needs a new format version and a migration.
"""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.network.serialization.samples import NEWEST_SAMPLE_PATH
from tfparser import Error
from tfparser.network.layers.functions import FUNCTIONS
from tfparser.network.serialization import load_network
from tfparser.network.serialization.registry import check_fields, get_builtin_kinds, get_field_types

STORED_FIELDS, STORED_VALUES = {}, {}
for key, *names in map(str.split, Path(__file__).with_name("stored_names.txt").read_text().splitlines()):
    (STORED_VALUES if "." in key else STORED_FIELDS).setdefault(key, []).extend(names)


@pytest.fixture(scope="module")
def sample_layers():
    return {type(layer.descriptor).__name__: layer for layer in load_network(NEWEST_SAMPLE_PATH).layers}


def get_validation_error(layer, field, value):
    """Return the error for `layer` with `field` set to `value`, with the value removed from the message, or None."""
    try:
        check_fields(type(layer.descriptor), {field: value})
        replace(layer.descriptor, **{field: value}).infer(*[slot.info for slot in layer.inputs])
    except Error as error:
        return str(error).replace(repr(value), "")
    return None


def test_kinds_and_fields_are_unchanged():
    fields = {name: list(get_field_types(kind)) for name, kind in get_builtin_kinds().items()}
    assert fields | {"Constant": ["tensor"]} == STORED_FIELDS


def test_elementwise_function_names_are_unchanged():
    assert sorted(FUNCTIONS) == STORED_VALUES["Elementwise.function"]


@pytest.mark.parametrize("key", sorted(STORED_VALUES.keys() - {"Elementwise.function"}))
def test_string_values_are_recognized(sample_layers, key):
    """A value may not suit the sample's inputs, but it must not fail as an unknown value does."""
    kind, field = key.split(".")
    unknown_value_error = get_validation_error(sample_layers[kind], field, "no_such_value")
    assert unknown_value_error
    for value in STORED_VALUES[key]:
        assert get_validation_error(sample_layers[kind], field, value) != unknown_value_error, value
