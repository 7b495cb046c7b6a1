"""Writes Prometheus's text format.

prometheus-client is not used, because it would add _total to the name of every counter.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HELP_ESCAPES = {ord("\\"): r"\\", ord("\n"): r"\n"}
_LABEL_ESCAPES = _HELP_ESCAPES | {ord('"'): r"\""}

MetricType = Literal["gauge", "counter"]


class Sample(NamedTuple):
    name: str
    type: MetricType
    help: str
    labels: Mapping[str, str]
    value: float


def as_text(samples: Iterable[Sample]) -> str:
    families: dict[str, list[str]] = {}
    for name, kind, text, labels, value in samples:
        if name not in families:
            families[name] = [
                f"# HELP {name} {text.translate(_HELP_ESCAPES)}",
                f"# TYPE {name} {kind}",
            ]
        pairs = (f'{key}="{labels[key].translate(_LABEL_ESCAPES)}"' for key in sorted(labels))
        families[name].append(f"{name}{{{','.join(pairs)}}} {float(value)!r}")
    return "".join(f"{line}\n" for name in sorted(families) for line in families[name])
