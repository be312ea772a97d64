"""Converts the options that select and configure a model to arguments of `parse` and `load`.

Modules that load numpy are imported on demand, so that `--help` starts fast.
"""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from ..network.support.limits import Limits

if TYPE_CHECKING:
    from ..network.graph.tensor_info import Shape


@dataclass(frozen=True)
class ModelOptions:
    model_path: str
    inputs: tuple[tuple[str, Shape | None], ...]
    outputs: tuple[str, ...]
    constants: tuple[tuple[str, str], ...]
    """The name and the unparsed value of each `--set`."""
    signature: str | None
    tags: str | None
    checkpoint: str | None
    seed: int | None
    limit_overrides: tuple[tuple[str, int], ...]
    backend: str
    threads: int | None

    @property
    def limits(self) -> Limits:
        return Limits(**dict(self.limit_overrides))

    def build_parse_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for `parse`."""
        from ..io.inputs.literals import parse_literal

        shapes = {name: shape for name, shape in self.inputs if shape is not None}
        keeps_inputs = len(shapes) == len(self.inputs) and (not shapes or self._is_shape_override())
        constants = {name: text if (value := parse_literal(text)) is None else value for name, text in self.constants}
        arguments = {
            "inputs": None if keeps_inputs else [name for name, _ in self.inputs],
            "outputs": list(self.outputs) or None,
            "shapes": shapes or None,
            "constants": constants or None,
            **{name: getattr(self, name) for name in ("signature", "tags", "checkpoint", "seed", "limits")},
        }
        return {name: value for name, value in arguments.items() if value is not None}

    def build_load_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for `load`."""
        return self.build_parse_arguments() | {"backend": self.backend, "threads": self.threads}

    def _is_shape_override(self) -> bool:
        """Whether `inputs` only sets shapes and does not cut the graph.

        That holds for a .tfnet file, which cannot be cut, and for a single one of the model's declared inputs.
        """
        from ..api.loading import read_content
        from ..formats.sources import Source

        with self.limits.activate():
            content = read_content(self.model_path, vars(self))
        if not isinstance(content, Source):
            return True
        declared_inputs = {node.name for node in content.graph.nodes if node.op.startswith("Placeholder")}
        declared_inputs.update(content.signature.inputs if content.signature else ())
        return len(self.inputs) == 1 and self.inputs[0][0].removesuffix(":0") in declared_inputs

    def list_model_files(self) -> list[str]:
        """Return the paths of the model and of its checkpoint and assets."""
        model_path = os.path.expanduser(self.model_path)
        directory = glob.escape(model_path if os.path.isdir(model_path) else os.path.dirname(model_path))
        patterns = [os.path.join(directory, pattern) for pattern in ("saved_model.pb*", "variables/*", "assets/*")]
        for prefix in filter(None, (model_path.removesuffix(".meta"), self.checkpoint)):
            prefix = glob.escape(prefix.removesuffix(".index"))
            patterns += [f"{prefix}{infix}.{suffix}" for infix in ("", "/*") for suffix in ("index", "data-*")]
        return [model_path, *(path for pattern in patterns for path in glob.glob(pattern))]

    def check_output_paths(self, *output_paths: str | None, input_paths: Iterable[str | None] = ()) -> None:
        """Raise if one of `output_paths` would overwrite another, a file of the model, or one of `input_paths`."""
        from ..io.outputs.result_writer import check_no_overwrite

        real_paths = [os.path.realpath(path) for path in output_paths if path]
        if len(set(real_paths)) < len(real_paths):
            raise click.UsageError(f"two outputs have the same path: {max(real_paths, key=real_paths.count)}")
        check_no_overwrite(filter(None, output_paths), [*self.list_model_files(), *input_paths])
