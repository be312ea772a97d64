"""Runs a frozen TensorFlow graph on a CPU, without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .network.support.forking import defer_forks as _defer_forks

if TYPE_CHECKING:
    from .api.benchmarking import bench as bench
    from .api.inspection import inspect as inspect
    from .api.loading import load as load
    from .api.loading import parse as parse
    from .api.verification import verify as verify
    from .importer.registry import handles as handles
    from .network.graph.ir import Network as Network
    from .network.graph.ir import Slot as Slot
    from .network.graph.tensor_info import TensorInfo as TensorInfo
    from .network.layers.builder import Builder as Builder
    from .network.runtime.model import Model as Model
    from .network.support.errors import Error as Error
    from .network.support.errors import LimitError as LimitError
    from .network.support.limits import Limits as Limits

# The module of each export is imported on first access, for start-up time.
_EXPORT_MODULES = {
    "Builder": "network.layers.builder",
    "Error": "network.support.errors",
    "LimitError": "network.support.errors",
    "Limits": "network.support.limits",
    "Model": "network.runtime.model",
    "Network": "network.graph.ir",
    "Slot": "network.graph.ir",
    "TensorInfo": "network.graph.tensor_info",
    "bench": "api.benchmarking",
    "handles": "importer.registry",
    "inspect": "api.inspection",
    "load": "api.loading",
    "parse": "api.loading",
    "verify": "api.verification",
}
__all__ = list(_EXPORT_MODULES)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORT_MODULES})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _EXPORT_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _defer_forks():
            globals()[name] = value = getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
        return value
