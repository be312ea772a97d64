"""The kernel of an integer Range."""

from .....frozen import frozen
from ..emitter import Emitter
from .base import Kernel, KernelArguments


@frozen
class IotaKernel(Kernel):
    """out[i] = start + i * step. A work item is one element."""

    element: str

    pointers = ("out",)
    integers = ("start", "step")

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        out, start, step = arguments.load_pointer("out", self.element), arguments.start, arguments.step
        for index in arguments.loop_work_items():
            value = start + index * step
            out[index] = value if self.element == "i64" else value.convert("trunc", self.element)
