"""Callbacks for training frameworks. Each module imports its framework."""

from importlib import import_module


def __getattr__(name: str) -> object:
    if name in ("huggingface", "lightning", "tf"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
