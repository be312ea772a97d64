"""Links a symbolic executable again for sizes that repeat or are large: row-tile fusion needs constant sizes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ....graph.dtypes import Array
from ....graph.ir import FastPath, Program, ShapeMatcher
from ....graph.symbolic import Binding, get_active_binding
from ...program_cache import merge_allocations
from .executable import Executable

_MIN_REPEAT_COUNT = 3
_MAX_UNTILED_BYTES = 64 << 20
"""A larger intermediate tensor is worth linking at once: in row tiles, it may never be allocated."""


class PromotingExecutable(Program):
    """Runs `template`, or its static form for the sizes promoted last. Both give the same bits.

    Each promotion for repeats doubles the number that the next one needs, which bounds the time spent linking.
    """

    def __init__(self, template: Executable) -> None:
        self._template = template
        self._largest_tensor_bytes = template.find_largest_tensor_bytes()
        self._promoted: dict[Sequence[int], Executable] = {}
        """At most one entry. It is replaced as a whole, for the sake of concurrent calls."""
        self._latest_sizes: Sequence[int] = ()
        self._repeat_count, self._min_repeat_count = 0, _MIN_REPEAT_COUNT

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        sizes, promoted = get_active_binding().values, self._promoted
        if sizes not in promoted and self._count_call(sizes):
            if self._repeat_count >= self._min_repeat_count:
                self._repeat_count, self._min_repeat_count = 0, 2 * self._min_repeat_count
            self._promoted = promoted = {sizes: self._template.bind_sizes(sizes)}
        return promoted.get(sizes, self._template)(*inputs)

    def get_allocations(self) -> Mapping[Hashable, int]:
        return merge_allocations([self._template, *self._promoted.values()])

    def create_fast_path(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        flags: Mapping[str, Any],
        match_shapes: ShapeMatcher | None = None,
    ) -> FastPath:
        def match_until_promotion(arrays: Sequence[Any]) -> tuple[int, ...] | None:
            sizes = match_shapes(arrays) if match_shapes else None
            return None if sizes is None or self._count_call(sizes) else sizes

        run_template = self._template.create_general_fast_path(inputs, outputs, flags, match_until_promotion)
        if not (promoted := next(iter(self._promoted.values()), None)):
            return run_template
        run_promoted = promoted.create_fast_path(inputs, outputs, flags)
        return lambda feeds: run_promoted(feeds) or run_template(feeds)

    def _count_call(self, sizes: Sequence[int]) -> bool:
        """Return whether `sizes` are due for promotion."""
        self._repeat_count = self._repeat_count + 1 if sizes == self._latest_sizes else 0
        self._latest_sizes = sizes
        is_large = Binding(sizes).evaluate(self._largest_tensor_bytes) > _MAX_UNTILED_BYTES
        return is_large or self._repeat_count >= self._min_repeat_count
