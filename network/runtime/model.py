"""Model: the public interface for running a network."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..graph import run_context
from ..graph.dtypes import Array
from ..graph.ir import FastPath, Network, Program
from ..graph.run_context import GuardFailure, StepTime
from ..passes import optimize_network
from ..support.errors import Error
from ..support.forking import defer_forks
from ..support.limits import Limits, get_current_limits
from .feeds import convert_feeds
from .positional_binding import check_positional_binding
from .specializer import Specializer
from .state import ModelState

Results = dict[str, Array]


class Model:
    """Runs a network on inputs of any shapes that it allows. Safe to share between threads, to pickle and to fork."""

    def __init__(
        self, network: Network, backend: str = "native", threads: int | None = None, limits: Limits | None = None
    ) -> None:
        self.limits = limits or get_current_limits()
        self._options = (backend, threads, self.limits)
        with defer_forks(), self.limits.activate():
            self.network = network = optimize_network(network)
            self._specializer = Specializer(network, backend, threads)
        self.inputs = {name: slot.info for name, slot in network.inputs.items() if name not in network.state}
        self.outputs = {
            name: slot.info.without_value() for name, slot in network.outputs.items() if name not in network.state
        }
        self.required_inputs = tuple(name for name in self.inputs if not network.inputs[name].layer.inputs)
        self._output_order = network.output_order or tuple(self.outputs)
        self._fast_path: FastPath = _decline_feeds
        self._state = ModelState(network)

    @property
    def backend(self) -> str:
        return self._specializer.backend.name

    @property
    def threads(self) -> int:
        return self._specializer.backend.threads

    def run(self, feeds: Mapping[str, Any]) -> Results:
        """Return the outputs by name. `feeds` maps input names to values."""
        try:
            return self._fast_path(feeds) or self._run_slow_path(feeds)
        except GuardFailure as failure:
            fallback_program = failure.fallback_program
        return self._run_slow_path(feeds, fallback_program)

    def __call__(self, *inputs: Any) -> Any:
        """Take the required inputs by position. Return one array, or a tuple for several outputs."""
        names = self.required_inputs
        if len(inputs) > len(names):
            raise Error(f"the model takes {len(names)} inputs by position, {list(names)}, but got {len(inputs)}")
        feeds = {names[0]: inputs[0]} if len(inputs) == 1 else dict(zip(names, inputs))
        if self.network.unordered_inputs:
            check_positional_binding(self.network, names, "feed them by name with model.run({name: value})", feeds)
        results, order = self.run(feeds), self._output_order
        return results[order[0]] if len(order) == 1 else tuple([results[name] for name in order])

    def profile(self, feeds: Mapping[str, Any]) -> list[StepTime]:
        """Run once on `feeds`, and return the time of each step."""
        steps: list[StepTime] = []
        with run_context.observer.set(steps.append):
            self._run_slow_path(feeds)
        return steps

    def reset(self) -> None:
        """Restore the variables of a stateful graph to their initial values."""
        self._state.reset_variables()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .tfnet file. Variables are saved with their initial values."""
        with defer_forks():
            from ..serialization import save_network  # Imported on demand, for start-up time.

            save_network(self.network, path)

    def __reduce__(self) -> tuple[Any, ...]:
        with defer_forks():
            from ..serialization import to_bytes

            return _unpickle_model, (bytes(to_bytes(self.network)), self._state.variables, *self._options)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {info}" for name, info in infos.items()) for infos in (self.inputs, self.outputs)
        )
        return f"<Model ({inputs}) -> ({outputs})>"

    def _run_slow_path(self, feeds: Mapping[str, Any], program: Program | None = None) -> Results:
        """Convert `feeds`, run `program` (by default the one specialized for them), and install its fast path."""
        if not isinstance(feeds, Mapping):
            raise Error(f"run takes a dict of the inputs {list(self.inputs)}; call model(x) to feed by position")
        arrays = convert_feeds(feeds, self.inputs, self.network.aliases)
        specializer, state = self._specializer, self._state
        with (
            state.lock,
            defer_forks(),
            self.limits.activate(),
            specializer.backend.run_scope(),
            np.errstate(all="ignore"),
            run_context.random_state.set(state.random_state),
        ):
            arrays |= state.variables
            static_values = specializer.select_static_values(arrays)
            try:
                program = program or specializer.get_program(arrays, static_values)
                outputs = _copy_aliased_outputs(program(*arrays.values()), arrays.values())
            except MemoryError as error:
                raise Error("there is not enough memory to run the model on these inputs") from error
            finally:
                specializer.cache.trim()
            results = dict(zip(self.network.outputs, outputs))
            if self.network.state:
                state.variables = {name: results.pop(name) for name in self.network.state}
            else:
                feed_keys = dict(zip(arrays, feeds))
                flags = {feed_keys[name]: value for name, value in static_values.items()}
                self._fast_path = program.create_fast_path(tuple(feeds), tuple(results), flags) or _decline_feeds
        return results


def _decline_feeds(feeds: Mapping[str, Any]) -> None:
    """The fast path of a Model that has none: every run takes the slow path."""


def _copy_aliased_outputs(outputs: Iterable[Any], inputs: Iterable[Array]) -> list[Array]:
    """Return `outputs` as writable, contiguous arrays that share no memory with `inputs`, constants or each other."""
    seen_ids = {id(array) for array in inputs}
    results = []
    for output in outputs:
        if not isinstance(output, np.ndarray):
            raise Error("a list cannot be an output; ask for the tensor that is stacked from it")
        flags = output.flags
        is_exclusive = flags.owndata and flags.writeable and flags.c_contiguous and id(output) not in seen_ids
        results.append(output if is_exclusive else output.copy())
        seen_ids.add(id(output))
    return results


def _unpickle_model(
    data: bytes, variables: dict[str, Array], backend: str, threads: int | None, limits: Limits
) -> Model:
    with defer_forks(), limits.activate():
        from ..serialization import from_bytes

        model = Model(from_bytes(data), backend, threads, limits)
    model._state.variables = variables
    return model
