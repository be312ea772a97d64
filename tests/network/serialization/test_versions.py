"""A file of any version must load. If these fail after a change to a layer, the format needs a new version."""

import pytest

import tfparser
from tests.network.serialization.samples import (
    NEWEST_SAMPLE_PATH,
    SAMPLE_PATHS,
    assert_matches_stored_outputs,
    list_kinds,
    read_metadata,
)
from tests.reference import BACKENDS
from tfparser.network.serialization.registry import get_builtin_kinds


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("path", SAMPLE_PATHS, ids=lambda path: path.name)
def test_sample_produces_its_stored_outputs(path, backend):
    assert read_metadata(path.read_bytes())["version"] == path.stem
    network = tfparser.parse(path)
    assert (network.state, network.aliases, network.output_order) == (("total",), {"x:0": "x"}, ("y", "y"))
    assert_matches_stored_outputs(network, backend)


def test_newest_sample_has_every_layer_kind():
    missing_kinds = get_builtin_kinds().keys() - list_kinds(NEWEST_SAMPLE_PATH.read_bytes())
    assert not missing_kinds, "run: python -m scripts.make_format_sample"
