"""The fleet's twin in one process, the emulated air, and a whole fleet on one machine."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simulator.api import Result, simulate

__all__ = ["Result", "simulate"]


def __getattr__(name: str) -> Any:
    # Loaded on use, so that `omuaa --help` need not import NumPy.
    if name not in __all__:
        raise AttributeError(name)
    from simulator import api

    return getattr(api, name)
