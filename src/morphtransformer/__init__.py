"""Learnable dilation and erosion for PyTorch, and an image classifier built on them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import flat, functional, nn
    from .api import load, train
    from .errors import InputError
    from .models import create_model
    from .tasks.classifier import Classifier

__all__ = ["Classifier", "InputError", "create_model", "flat", "functional", "load", "nn", "train"]

# Loaded on first use, so that the layers and `--help` do not wait for the rest.
_HOMES = {
    "Classifier": "tasks.classifier",
    "InputError": "errors",
    "create_model": "models",
    "load": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name in __all__:
        return importlib.import_module(f".{name}", __name__)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
