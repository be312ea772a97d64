"""A Model's cache of programs by input shapes, bounded in count and in bytes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from ..graph.ir import Network, Program
from ..graph.source_ops import Constant

_MAX_PROGRAM_COUNT = 256
_MAX_BYTES = 128 << 20
_MIN_WEIGHT_COPIES = 2
"""Idle programs may always hold this multiple of the weights' size, or a large model would repack on every switch."""
_LAYER_BYTES = 1500
"""The Python objects of one layer in a program, as measured."""
_MIN_TRACKED_BYTES = 1024
"""`_LAYER_BYTES` covers a smaller constant."""


class ProgramCache:
    """Keeps the most recently used programs of a network and of its dynamic partitions, and always the one in use.

    Memory that programs share counts once, and the network's own constants do not count. It takes no lock: threads
    that miss together each create the program, and one is kept.
    """

    def __init__(self, network: Network) -> None:
        self._network_allocations = measure_network(network)
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._active_programs: tuple[Program, ...] = ()
        """The programs of the latest run and, until `trim`, of the previous run."""
        self._has_grown = False

    def get(self, key: Hashable, create_program: Callable[[], Program]) -> Program:
        """Return the program of the whole network for `key`. Call `trim` after running it."""
        program = self._get_or_create_program(key, create_program)
        # Until the partitions of `program` are compiled, only the previous program holds the weights they will share.
        self._active_programs = (program, *self._active_programs[:1])
        return program

    def get_partition(self, key: Hashable, create_program: Callable[[], Program]) -> Program:
        """Return the program of a dynamic partition for `key`. A miss evicts immediately: a loop may add many."""
        is_miss = key not in self._programs
        program = self._get_or_create_program(key, create_program)
        if is_miss:
            self._evict_entries({program, *self._active_programs})
        return program

    def trim(self) -> None:
        """Evict what exceeds the bounds, if a program was added since the last call."""
        self._active_programs = self._active_programs[:1]
        if self._has_grown:
            self._has_grown = False
            self._evict_entries({*self._active_programs})

    def _get_or_create_program(self, key: Hashable, create_program: Callable[[], Program]) -> Program:
        program = self._programs.get(key)
        if program is None:
            self._programs[key] = program = create_program()
            self._has_grown = True
        with suppress(KeyError):  # Another thread may have evicted it.
            self._programs.move_to_end(key)
        return program

    def _evict_entries(self, pinned: set[Program]) -> None:
        counted_allocations = self._network_allocations | merge_allocations(pinned)
        weight_bytes = sum(self._network_allocations.values())
        free_bytes = max(
            _MAX_BYTES - (sum(counted_allocations.values()) - weight_bytes), _MIN_WEIGHT_COPIES * weight_bytes
        )
        free_count = _MAX_PROGRAM_COUNT - len(pinned)
        for key, program in reversed(self._programs.copy().items()):
            if program not in pinned:
                allocations = program.get_allocations()
                added_bytes = sum(
                    [allocations[identity] for identity in allocations.keys() - counted_allocations.keys()]
                )
                if added_bytes <= free_bytes and free_count > 0:
                    counted_allocations.update(allocations)
                    free_bytes, free_count = free_bytes - added_bytes, free_count - 1
                else:
                    self._programs.pop(key, None)


def measure_network(network: Network) -> dict[Hashable, int]:
    """Return the allocations that `network` keeps alive: its layers and constants, with those of nested networks."""
    allocations: dict[Hashable, int] = {}
    pending = [network]
    while pending:
        network = pending.pop()
        allocations[network] = _LAYER_BYTES * len(network.layers)
        for layer in network.layers:
            descriptor = layer.descriptor
            pending += descriptor.networks
            if isinstance(descriptor, Constant) and descriptor.value.nbytes >= _MIN_TRACKED_BYTES:
                allocations[id(descriptor.value)] = descriptor.value.nbytes
    return allocations


def merge_allocations(programs: Iterable[Program]) -> dict[Hashable, int]:
    allocations: dict[Hashable, int] = {}
    for program in programs:
        allocations.update(program.get_allocations())
    return allocations
