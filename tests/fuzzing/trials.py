"""Fuzzing trials: a seed is mutated in one of its forms, loaded and run. A trial's index determines it."""

import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from random import Random

from google.protobuf import text_format

import tfparser
from tests.fuzzing.mutations import (
    MessageMutator,
    mutate_array,
    mutate_bytes,
    mutate_sstable,
    mutate_text,
    mutate_tfnet,
)
from tfparser.formats.wire import parse_record
from tfparser.network.graph.tensor_info import are_shapes_compatible
from tfparser.network.serialization import to_bytes
from tfparser.network.serialization.registry import get_builtin_kinds
from tfparser.network.support.limits import Limits

LIMITS = Limits(tensor_bytes=1 << 20, nodes=5000)
FORMS = {"GraphDef": 45, "text": 8, "bytes": 5, "input": 12, "tfnet": 20, "checkpoint": 10}
"""The relative frequency with which each form is mutated."""


@dataclass
class Seed:
    """A valid model: a GraphDef's bytes, or the files of a SavedModel or a checkpoint, with the graph first."""

    model: bytes | dict[str, bytes]
    feeds: dict
    outputs: list[str] | None = None
    results: list = field(default_factory=list)
    """TensorFlow's results."""

    @cached_property
    def text(self):
        return text_format.MessageToString(parse_record("GraphDef", self.model))

    @cached_property
    def tfnet(self):
        return to_bytes(tfparser.parse(self.model, inputs=list(self.feeds), outputs=self.outputs))


@dataclass
class Trial:
    form: str
    model: bytes | dict[str, bytes]
    feeds: dict
    options: dict

    def load_model(self, backend):
        if isinstance(self.model, bytes):
            return tfparser.load(self.model, backend=backend, threads=1, limits=LIMITS, **self.options)
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "variables").mkdir()
            for name, content in self.model.items():
                Path(directory, name).write_bytes(content)
            graph = Path(directory, next(iter(self.model)))
            return tfparser.load(graph, backend=backend, threads=1, limits=LIMITS, **self.options)

    def run_model(self, model):
        """Return the results of `model`, after checking them against its inferred dtypes and shapes."""
        results = model.run({name: x for name, x in self.feeds.items() if name in model.inputs or self.options})
        for name, info in model.outputs.items():
            assert results[name].dtype == info.dtype, "a result's dtype differs from the inferred one"
            assert are_shapes_compatible(info.shape, results[name].shape), (
                "a result's shape differs from the inferred one"
            )
        return results


class TrialGenerator:
    def __init__(self, seeds):
        self.graphs = [seed for seed in seeds if isinstance(seed.model, bytes)]
        self.checkpoints = [seed for seed in seeds if isinstance(seed.model, dict)]
        self.ops = sorted({node.op for seed in self.graphs for node in parse_record("GraphDef", seed.model).node})
        self.kinds = sorted(get_builtin_kinds())

    def create_trial(self, trial_index, form=None):
        random = Random(trial_index)
        form = form or random.choices(list(FORMS), list(FORMS.values()))[0]
        seed = random.choice(self.checkpoints if form == "checkpoint" else self.graphs)
        mutator = MessageMutator(random, {"op": self.ops})
        trial = Trial(form, seed.model, dict(seed.feeds), {"inputs": list(seed.feeds), "outputs": seed.outputs})
        match form:
            case "GraphDef":
                graph = parse_record("GraphDef", seed.model)
                for _ in range(random.choice([1, 1, 1, 2, 3])):
                    mutator.mutate_graph(graph)
                trial.model = graph.SerializeToString(deterministic=True)
                trial.options = trial.options if random.random() < 0.85 else {}
            case "text":
                trial.model = mutate_text(random, seed.text).encode()
            case "bytes":
                trial.model = mutate_bytes(random, seed.model)
            case "input" if seed.feeds:
                for name in random.choices(list(seed.feeds), k=random.choice([1, 1, 2])):
                    trial.feeds[name] = mutate_array(random, trial.feeds[name])
            case "tfnet":
                is_bytewise = random.random() < 0.05
                trial.model = (
                    mutate_bytes(random, seed.tfnet) if is_bytewise else mutate_tfnet(random, seed.tfnet, self.kinds)
                )
                trial.options = {}
            case "checkpoint":
                trial.model = _mutate_files(mutator, dict(seed.model))
        return trial


def _mutate_files(mutator, files):
    random = mutator.random
    name = random.choice([name for name in files if ".data-" not in name or random.random() < 0.2])
    if ".data-" in name or random.random() < 0.1:
        files[name] = mutate_bytes(random, files[name])
    elif name.endswith((".pb", ".meta")):
        message = parse_record("SavedModel" if name.endswith(".pb") else "MetaGraphDef", files[name])
        meta_graph = message.meta_graphs[0] if name.endswith(".pb") else message
        if random.random() < 0.6:
            mutator.mutate_graph(meta_graph.graph_def)
        else:
            mutator.mutate_message(meta_graph)
        files[name] = message.SerializeToString(deterministic=True)
    else:
        files[name] = mutate_sstable(mutator, files[name], is_bundle=name.endswith(".index"))
    return files
