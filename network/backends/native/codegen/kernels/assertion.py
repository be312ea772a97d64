"""The kernel of Assert."""

from .....frozen import frozen
from ..emitter import Emitter
from .base import Kernel, KernelArguments


@frozen
class AssertKernel(Kernel):
    """Fails the guard if `condition` is false. The fallback program then raises the assertion's error."""

    pointers = ("condition",)

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        arguments.emit_guard(arguments.load_pointer("condition", "i8").load().compare("==", 0))
