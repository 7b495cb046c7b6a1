"""Point, the one record that flows from sources to sinks."""

import re
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from gpumon.model.catalogue import CATALOGUE, GPU

Tags = tuple[tuple[str, str], ...]
Fields = dict[str, Any]  # each value has the type that the catalogue gives its name

MAX_TAG_LENGTH = 200
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LIMITS = {
    measurement: {name: (row.type, row.low, row.high) for name, row in rows.items()}
    for measurement, rows in CATALOGUE.items()
}


class Point(NamedTuple):
    """Points are shared between sinks: copy `fields` before changing it."""

    measurement: str  # a key of the catalogue; a store adds its Labels
    tags: Tags
    fields: Fields
    time_ns: int

    def tag(self, key: str) -> str | None:
        return dict(self.tags).get(key)

    def with_fields(self, more: Fields) -> "Point":
        """Returns a copy that also has these fields."""
        return Point(self.measurement, self.tags, self.fields | more, self.time_ns)


class Labels(NamedTuple):
    """What a store adds to each point: the series name, `host` and the user's tags."""

    series: str
    tags: Tags

    @property
    def host(self) -> str:
        return dict(self.tags)["host"]

    def name(self, measurement: str) -> str:
        return self.series if measurement == GPU else f"{self.series}_{measurement}"


def valid_fields(measurement: str, readings: Mapping[str, Any]) -> Fields:
    """Gives each reading its type, and leaves out those that are None or out of range."""
    limits = _LIMITS[measurement]
    fields = {}
    for name, value in readings.items():
        kind, low, high = limits[name]
        if value is not None and (kind is str or low <= value <= high):
            fields[name] = kind(value)
    return fields


def without_gpu_fields(points: list[Point], names: Set[str]) -> list[Point]:
    """Returns the points with these fields left out of each GPU's point."""
    if not names:
        return points
    return [
        point._replace(fields={n: value for n, value in point.fields.items() if n not in names})
        if point.measurement == GPU
        else point
        for point in points
    ]


def without_names(points: list[Point], names: Set[str]) -> list[Point]:
    """Returns the points without the fields and tags that have these names.

    A point that has no field left is left out, since no store would take it.
    """
    if not names:
        return points
    return [
        Point(measurement, tuple(tag for tag in tags if tag[0] not in names), kept, time_ns)
        for measurement, tags, fields, time_ns in points
        if (kept := {name: value for name, value in fields.items() if name not in names})
    ]


def printable(text: str) -> str:
    """Replaces what could break a line, steer a terminal or fail to encode."""
    return _UNPRINTABLE.sub("?", text)


def make_tags(values: Mapping[str, object]) -> Tags:
    """Returns tags that every store keeps alike. Line protocol has no empty tag or backslash."""
    texts = ((key, str(value).strip()) for key, value in values.items() if value is not None)
    return tuple(
        (key, printable(text).replace("\\", "/")[:MAX_TAG_LENGTH]) for key, text in texts if text
    )
