"""The mutable state that a Model keeps between runs."""

import threading
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..graph.dtypes import Array
from ..graph.ir import Network
from ..graph.run_context import RandomState
from ..support.forking import register_child_handler


class ModelState:
    """The variables and the random generator of one Model. Hold `lock` while using `variables`."""

    lock: AbstractContextManager[Any]
    """Serializes the runs of a network that has variables. Other networks run concurrently."""
    random_state: RandomState

    def __init__(self, network: Network) -> None:
        self._network = network
        self.variables = _get_initial_values(network)
        self.initialize_process_state()
        _instances.add(self)

    def reset_variables(self) -> None:
        with self.lock:
            self.variables = _get_initial_values(self._network)

    def initialize_process_state(self) -> None:
        """Create what a forked child must not inherit: a lock that may be held, and the parent's random sequence."""
        self.lock = threading.RLock() if self._network.state else nullcontext()
        self.random_state = RandomState(self._network.seed)


def _get_initial_values(network: Network) -> dict[str, Array]:
    """Return the constant initial values. Feeding them lets the first run share its program with later runs."""
    values = {name: slot.info.value for name in network.state for slot in network.inputs[name].layer.inputs}
    return {name: value for name, value in values.items() if value is not None}


def _reinitialize_after_fork() -> None:
    for state in _instances:
        state.initialize_process_state()


_instances: weakref.WeakSet[ModelState] = weakref.WeakSet()
register_child_handler(_reinitialize_after_fork)
