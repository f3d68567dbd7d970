"""Keeps Feast from importing torch until a tensor is asked for.

`feast.torch_wrapper` imports torch as it loads, which doubles the time and memory that importing Feast takes.
Feast's other modules want only its `get_torch`, so a stand-in offers that and imports torch when it is called.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_WRAPPER = "feast.torch_wrapper"


class _StandIn(ModuleType):
    def get_torch(self) -> ModuleType:
        return import_module("torch")

    def __getattr__(self, name: str) -> Any:
        """A Feast that wants anything else gets its own module back."""
        if name.startswith("__"):
            raise AttributeError(name)
        sys.modules.pop(_WRAPPER, None)
        return getattr(import_module(_WRAPPER), name)


def defer_feasts_torch() -> None:
    sys.modules.setdefault(_WRAPPER, _StandIn(_WRAPPER))
