"""A layer that checks a precondition of a composite op at run time."""

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import TensorInfo
from ...support.errors import require
from ..builder import Builder
from ..common.parameters import check_kind


@frozen
class CheckCondition(Descriptor):
    """Return `x` if every element of `condition` is true. Otherwise raise Error with `message`."""

    message: str

    def infer(self, x: TensorInfo, condition: TensorInfo) -> TensorInfo:
        check_kind(condition, "b", "a condition")
        return x

    def evaluate(self, x: Array, condition: Array) -> Array:
        # `message` may come from an untrusted file, so escape terminal control characters.
        require(condition.all(), self.message if self.message.isprintable() else repr(self.message))
        return x

    def simplify(self, builder: Builder, x: Slot, condition: Slot) -> Slot | None:
        return x if condition.info.value is not None and condition.info.value.all() else None
