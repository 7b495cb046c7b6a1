"""Finds out which rules depend on a GPU's load, so that the others need not run on each sample."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpumon.health.rules import STEADY_FIELDS, Readings

_STEADY = frozenset(STEADY_FIELDS)


class WatchedReadings(Mapping[str, Any]):
    """A GPU's fields. Each name that is asked for and is not steady is added to `load_names`."""

    def __init__(self, fields: Readings, load_names: set[str]) -> None:
        self._fields, self._load_names = fields, load_names

    def __getitem__(self, name: str) -> Any:
        if name not in _STEADY:
            self._load_names.add(name)
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)
