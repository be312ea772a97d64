"""The sample file of each version of the .tfnet format. `scripts/make_format_sample.py` writes the newest."""

import json
from pathlib import Path

import tfparser
from tests.reference import assert_close
from tfparser.network.serialization.container import VERSION

SAMPLE_PATHS = [Path(__file__).parent / "versions" / f"{version}.tfnet" for version in range(1, VERSION + 1)]
NEWEST_SAMPLE_PATH = SAMPLE_PATHS[-1]
EXPECTED_SUFFIX = "/answer"
"""A sample stores the expected value of output N as the output N + EXPECTED_SUFFIX."""


def split_header(data):
    """Return the parsed header of the file `data`, and its tensor bytes."""
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def read_metadata(data):
    return split_header(data)[0]["__metadata__"]


def edit_metadata(data, edit):
    """Return the file `data` after `edit` has modified its metadata, in which the document is parsed."""
    header, tensor_bytes = split_header(data)
    metadata = header["__metadata__"]
    metadata["document"] = json.loads(metadata["document"])
    edit(metadata)
    metadata["document"] = json.dumps(metadata["document"])
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + tensor_bytes


def list_layers(data):
    networks = json.loads(read_metadata(data)["document"])["networks"]
    return [layer for network in networks for layer in network["layers"]]


def list_kinds(data):
    return {layer["kind"] for layer in list_layers(data)}


def assert_matches_stored_outputs(network, backend):
    feeds = {name: slot.layer.inputs[0].info.value for name, slot in network.inputs.items()}
    model = tfparser.Model(network, backend)
    results = model.run({name: feeds[name] for name in model.inputs})
    names = [name for name in results if not name.endswith(EXPECTED_SUFFIX)]
    assert names
    for name in names:
        assert_close(results[name], results[name + EXPECTED_SUFFIX])
