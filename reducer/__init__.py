"""mreduce's Python API. Only the names in `__all__` here and in `reducer.plugin` are public."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from reducer.api import MreduceError, NotReproducedError, Result, UsageError, reduce

__all__ = ["MreduceError", "NotReproducedError", "Result", "UsageError", "reduce"]


def __getattr__(name: str) -> object:
    """Imports on first use: the command line must be ready for Ctrl-C before anything slow."""
    if name not in __all__:
        raise AttributeError(f"module 'reducer' has no attribute {name!r}")
    return getattr(importlib.import_module("reducer.api"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
