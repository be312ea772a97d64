"""Extend the sample .tfnet file of the current format version until it contains every layer kind.

The layers of the newest existing sample are kept. A missing kind comes from `build_handwritten_network`,
or else from the smallest op test graph that has it, with TensorFlow's outputs.
Each input's default is the value to feed, and the expected value of output N is the output `N/answer`.
"""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import tfparser
from scripts.checks.fuzz import SEEDS_PATH, read_seeds
from tests.network.codecs.encoders import save_image
from tests.network.serialization.samples import (
    EXPECTED_SUFFIX,
    NEWEST_SAMPLE_PATH,
    SAMPLE_PATHS,
    assert_matches_stored_outputs,
    list_kinds,
)
from tfparser.network import layers, serialization
from tfparser.network.layers.control_flow.structured import create_failing_network
from tfparser.network.layers.subgraph import SubgraphBuilder
from tfparser.network.serialization.registry import get_builtin_kinds

FLOAT32 = np.dtype(np.float32)


def attach_expected_outputs(network: tfparser.Network, feeds: Mapping, expected_outputs: Sequence) -> tfparser.Network:
    builder = tfparser.Builder()
    inputs = {name: builder.add_input(name, slot.info, feeds[name]) for name, slot in network.inputs.items()}
    outputs = builder.inline(network, inputs)
    return builder.build(
        outputs
        | {name + EXPECTED_SUFFIX: builder.constant(x) for name, x in zip(outputs, expected_outputs, strict=True)}
    )


def build_handwritten_network() -> tfparser.Network:
    """Return the layers that remain in no op test's network, or whose outputs TensorFlow cannot provide."""
    body = tfparser.Builder()
    total = body.plus(body.input("total", ()), body.input("row", ()))
    builder = tfparser.Builder()
    x = builder.input("x", (3,))
    branch_builder = SubgraphBuilder()
    branches = [
        create_failing_network(tfparser.Error("not reached")),
        branch_builder.build_closure([branch_builder.times(branch_builder.capture(x), 2)]),
    ]
    image, window = np.float32([[[[1], [2]]]]), builder.input("window", (4,), np.int32)
    high = builder.input("high", ())
    pairs = [
        (builder.add(layers.LookupTableSize(), x), 3),
        (builder.add_all(layers.RequantizationParameters(), *np.float32([-255, 255, 0]), high)[0], 510 << 16),
        (builder.add_all(layers.HeapTopK(), x, 2)[1], np.int32([1, 2])),
        (builder.add(layers.LookupTableFind(), x, [10, 20, 30], np.float32([3, 4]), -1), [30, -1]),
        (builder.add_all(layers.LookupTableRemove(), x, [10, 20, 30], np.float32([2]))[1], [10, 30]),
        (builder.add(layers.ExtractJpegShape(), builder.input("jpeg", (), object)), np.int32([2, 3, 1])),
        (layers.If.add(builder, builder.input("flag", (), bool), branches)[0], np.float32([2, 4, 6])),
        (builder.add(layers.DynamicMaxPool(False), image, window, np.int32([1, 1, 1, 1])), image[:, :, 1:]),
        (builder.add_all(layers.Scan(body.build([total, total]), 1, 1, 3), np.float32(0), x)[1], np.float32([1, 3, 6])),
        (builder.apply("less", builder.add(layers.RandomUniform(FLOAT32), [2]), 1), [True, True]),
        (builder.apply("less", builder.add(layers.RandomNormal(FLOAT32, truncated=True), [2]), 2.5), [True, True]),
        (builder.add(layers.RandomInteger(), [2], 3, 4), [3, 3]),
        (builder.add(layers.RandomShuffle(), [5, 5]), [5, 5]),
        (builder.add(layers.RandomCategorical(), np.float32([[-np.inf, 0]]), 2), [[1, 1]]),
    ]
    results, expected_outputs = zip(*pairs)
    jpeg = save_image(Image.new("L", (3, 2)), "JPEG")
    feeds = {"x": [1, 2, 3], "flag": True, "high": 255, "window": [1, 1, 2, 1], "jpeg": np.array(jpeg, object)}
    return attach_expected_outputs(builder.build(results), feeds, expected_outputs)


def generate_candidates(seeds_path: Path) -> Iterator[tfparser.Network]:
    for seed in read_seeds(seeds_path):
        if seed.results:
            network = tfparser.parse(seed.model, inputs=list(seed.feeds), outputs=seed.outputs)
            if not network.state and len(network.outputs) == len(seed.results):
                yield attach_expected_outputs(network, seed.feeds, seed.results)


def merge_networks(sample: tfparser.Network, part: tfparser.Network, prefix: str) -> tfparser.Network:
    builder = tfparser.Builder()
    outputs = builder.inline(sample, {})
    inputs = {
        name: builder.add_input(f"{prefix}/{name}", slot.info, slot.layer.inputs[0].info.value)
        for name, slot in part.inputs.items()
    }
    outputs |= {f"{prefix}/{name}": slot for name, slot in builder.inline(part, inputs).items()}
    return builder.build(outputs, like=sample)


def find_missing_kinds(sample: tfparser.Network) -> set[str]:
    return get_builtin_kinds().keys() - list_kinds(serialization.to_bytes(sample))


def add_missing_kinds(sample: tfparser.Network, candidates: Iterable[tfparser.Network]) -> tfparser.Network:
    """Merge into `sample` each of `candidates`, smallest first, that has a kind that is still missing."""
    missing_kinds = find_missing_kinds(sample)
    for data in sorted(map(serialization.to_bytes, candidates), key=len):
        if new_kinds := missing_kinds & list_kinds(data):
            sample = merge_networks(sample, serialization.from_bytes(data), min(new_kinds))
            missing_kinds -= new_kinds
    return sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=Path, default=SEEDS_PATH, help="the op tests' graphs; created if missing")
    options = parser.parse_args()
    sample = serialization.load_network([path for path in SAMPLE_PATHS if path.exists()][-1])
    sample = add_missing_kinds(sample, [build_handwritten_network()])
    if find_missing_kinds(sample):
        sample = add_missing_kinds(sample, generate_candidates(options.seeds.resolve()))
    assert_matches_stored_outputs(sample, "numpy")
    serialization.save_network(sample, NEWEST_SAMPLE_PATH)
    if missing_kinds := find_missing_kinds(sample):
        raise SystemExit(
            f"no op test has {sorted(missing_kinds)}: add one, or add the layer to `build_handwritten_network`"
        )


if __name__ == "__main__":
    main()
