"""Decides what a program is specialized on, and looks it up or compiles it."""

from collections.abc import Mapping
from typing import Any

from ..backends import select_backend
from ..backends.program_cache import ProgramCache
from ..backends.templates import TemplateCache
from ..graph.dtypes import Array
from ..graph.ir import Network, Program
from ..passes.analysis.flags import select_static_feeds


class Specializer:
    """Provides a program for each combination of fed inputs, class of their shapes, and values of the static feeds."""

    def __init__(self, network: Network, backend_name: str, thread_count: int | None) -> None:
        self._network = network
        self.cache = ProgramCache(network)
        self.backend = select_backend(backend_name, thread_count, self.cache)
        self._templates = TemplateCache(network, self.backend.compile, allow_symbols=self.backend.name == "native")

    def select_static_values(self, feeds: Mapping[str, Array]) -> Mapping[str, Any]:
        """Return the values of those `feeds` that are compiled in as constants, such as a training flag."""
        return select_static_feeds(self._network, feeds)

    def get_program(self, feeds: Mapping[str, Array], static_values: Mapping[str, Any]) -> Program:
        """Return the program that takes `feeds` by position. Call `cache.trim` after running it."""
        return self._templates.get_program(feeds, static_values, self.cache.get)
