"""The tables that DispatchRoutine executes, as one array of 64-bit words in which some depend on symbolic sizes."""

from collections.abc import Callable
from dataclasses import dataclass

from ....graph.dtypes import Array
from ..memory.views import Buffer
from .word_template import WordTemplate


@dataclass
class DispatchTables:
    """The words of all tables, and the memory that they refer to. An offset counts words."""

    words: WordTemplate
    """The arena's size in bytes, each output's shape, the kernels' tables and arguments, calls, tasks and phases."""
    calls_offset: int
    """CALL_WORDS words per call."""
    tasks_offset: int
    """The index of each task's first call, then the call count."""
    phases_offset: int
    step_starts: list[int]
    """The index of each step's first phase, then the phase count."""
    constants: list[Buffer]
    computed_buffers: list[Callable[[], Array]]
    """Each returns the contents of a region after those of the inputs and outputs."""
    scratch_bytes: int
    """Per thread."""
    is_parallel: bool

    @property
    def is_symbolic(self) -> bool:
        return self.words.is_symbolic or bool(self.computed_buffers)

    @property
    def own_bytes(self) -> int:
        """The size of the data that is not shared with other executables."""
        constant_bytes = sum(buffer.nbytes for buffer in self.constants if buffer.key is None)
        return self.words.nbytes + constant_bytes
