"""The TopK kernel, for a small k."""

import math

from .....frozen import frozen
from ..emitter import Emitter, Pointer, Value, Variable
from .base import Kernel, KernelArguments


@frozen
class TopKKernel(Kernel):
    """A work item is a row. An insertion sort that skips each vector with no element ranked before the k-th result.

    A NaN fails the guard.
    """

    largest: bool
    index_type: str
    vector_width: int

    pointers = ("x", "values", "indices")
    integers = ("row_length", "k")

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        row_length, k, exit_label = arguments.row_length, arguments.k, emitter.create_label()
        for row in arguments.loop_work_items():
            x, values = arguments.load_pointer("x") + row * row_length, arguments.load_pointer("values") + row * k
            indices = arguments.load_pointer("indices", self.index_type) + row * k
            # The threshold is NaN until there are k results, so that no element is skipped.
            threshold = Variable(emitter.create_floats(math.nan, self.vector_width))
            for start in emitter.loop(0, row_length, self.vector_width):
                vector = x.load_vector(start.clamp_max(row_length - self.vector_width), self.vector_width)
                with emitter.when((~self._is_ranked_after(vector, threshold.value)).any()):
                    for index in emitter.loop(start, (start + self.vector_width).clamp_max(row_length)):
                        value = x[index]
                        arguments.emit_guard(value.compare("!=", value), exit_label)
                        with emitter.when(~self._is_ranked_after(value, threshold.value.extract_lane(0))):
                            self._emit_insertion(emitter, values, indices, index.clamp_max(k - 1), value, index)
                            with emitter.when(index + 1 >= k):
                                threshold.value = values[k - 1].splat(self.vector_width)
        emitter.enter_block(exit_label)

    def _is_ranked_after(self, new: Value, old: Value) -> Value:
        """Return whether `new` ranks after `old`. In a tie, the earlier element `old` ranks first."""
        return new.compare("<=" if self.largest else ">=", old)

    def _emit_insertion(
        self, emitter: Emitter, values: Pointer, indices: Pointer, last_position: Value, new: Value, index: Value
    ) -> None:
        position = Variable(last_position)
        with emitter.loop_forever() as found_label:
            emitter.jump_if(position.value < 1, found_label)
            previous = position.value - 1
            emitter.jump_if(self._is_ranked_after(new, values[previous]), found_label)
            values[position.value], indices[position.value] = values[previous], indices[previous]
            position.value = previous
        values[position.value] = new
        indices[position.value] = index if self.index_type == "i64" else index.convert("trunc", self.index_type)
