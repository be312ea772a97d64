"""Orders fusion groups for cache locality."""

from collections.abc import Sequence

from ....graph.tracing import estimate_size
from .fusion import FusionGroup


def sort_depth_first(groups: Sequence[FusionGroup]) -> list[FusionGroup]:
    """Return a topological order in which, where possible, each group follows the producer of its largest input.

    Row tile fusion applies only to consecutive steps.
    """
    producers = {group.last: group for group in groups}
    group_indices = {group: index for index, group in enumerate(groups)}
    input_bytes = {
        group: {
            producers[slot.layer]: estimate_size(slot.info.nbytes)
            for layer in group.layers
            for slot in layer.inputs
            if slot.layer in producers
        }
        for group in groups
    }
    consumed = {producer for group in groups for producer in input_bytes[group] if producer is not group}
    stack, visited = [group for group in reversed(groups) if group not in consumed], set()
    order: dict[FusionGroup, None] = {}
    while stack:
        group = stack[-1]
        if group in visited:
            order[stack.pop()] = None
        else:
            visited.add(group)
            sizes = input_bytes[group]
            stack += sorted(sizes.keys() - visited, key=lambda producer: (-sizes[producer], -group_indices[producer]))
    return list(order)
