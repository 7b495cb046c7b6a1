"""Points as InfluxDB line protocol."""

import re
from functools import lru_cache

from gpumon.model.catalogue import CATALOGUE, GPU, KEPT_LONGEST
from gpumon.model.points import Fields, Labels, Point, Tags, printable

MAX_TEXT_LENGTH = 8000
_NAME_ESCAPES = str.maketrans({",": r"\,", " ": r"\ "})
_TAG_ESCAPES = str.maketrans({",": r"\,", " ": r"\ ", "=": r"\="})
_TEXT_ESCAPES = str.maketrans({'"': r"\"", "\\": r"\\"})
_FORMATS = {int: "%di", float: "%.15g", str: '"%s"'}
# gpu_monitor's field -> ours, the factor, and its format.
_LEGACY = {
    r"Utilization": ("utilization_percent", 1, "%.0fi"),
    r"Memory\ Utilization": ("memory_utilization_percent", 1, "%.0fi"),
    r"Memory\ Used": ("memory_used_bytes", 1, "%di"),
    r"Memory\ Used\ Percent": ("memory_used_percent", 1, "%.15g"),
    r"Power": ("power_watts", 1000, "%.0fi"),
    r"Temperature": ("temperature_celsius", 1, "%.0fi"),
}

# The series' own name can end like another measurement, but only a GPU's point has the field `up`.
_KEPT_LONGEST = re.compile(
    rb"(?:[^,\\]|\\.)*_(?:%s),(?!.*[ ,]up=[01]i)" % "|".join(KEPT_LONGEST).encode()
)


class Encoder:
    """Tag values come from `make_tags`, which has removed what cannot be escaped."""

    def __init__(self, labels: Labels, legacy: bool = False) -> None:
        self._labels = labels
        self._legacy = legacy
        self._series = lru_cache(maxsize=4096)(self._encode_series)

    def line(self, point: Point) -> str:
        measurement, tags, fields, time_ns = point
        template, texts = _template(measurement, tuple(fields))
        if texts:
            fields = fields | {name: _escape_text(fields[name]) for name in texts}
        encoded = template % tuple(fields.values())
        if self._legacy and measurement == GPU:
            encoded += _legacy_fields(fields)
        return f"{self._series(measurement, tags)} {encoded} {time_ns}\n"

    def _encode_series(self, measurement: str, tags: Tags) -> str:
        named = dict(self._labels.tags + tags)
        if self._legacy and measurement == GPU:
            named["GPU"] = named["gpu"]
        return self._labels.name(measurement).translate(_NAME_ESCAPES) + "".join(
            f",{key.translate(_TAG_ESCAPES)}={value.translate(_TAG_ESCAPES)}"
            for key, value in sorted(named.items())
        )


def is_kept_longest(line: bytes) -> bool:
    """Returns whether a line is of a measurement in KEPT_LONGEST."""
    return _KEPT_LONGEST.match(line) is not None


@lru_cache(maxsize=256)
def _template(measurement: str, names: tuple[str, ...]) -> tuple[str, list[str]]:
    """The catalogue fixes each field's type, whatever type its value happens to have."""
    types = {name: CATALOGUE[measurement][name].type for name in names}
    template = ",".join(f"{name}={_FORMATS[kind]}" for name, kind in types.items())
    return template, [name for name, kind in types.items() if kind is str]


@lru_cache(maxsize=256)  # most texts, such as a serial number, come again in each full sample
def _escape_text(text: str) -> str:
    return printable(text[:MAX_TEXT_LENGTH]).translate(_TEXT_ESCAPES)


def _legacy_fields(fields: Fields) -> str:
    return "".join(
        f",{name}={form % (fields[ours] * factor)}"
        for name, (ours, factor, form) in _LEGACY.items()
        if ours in fields
    )
