"""Packs text fields into labels, because VictoriaMetrics stores a text field as 0.

For each point with texts, one more point is written at the same time. Its field `texts` is that
time in ms. Its label `gpumon_texts` has the texts as NAME=TEXT, each between tabs; no stored text
contains a tab. For an event, the label also has the numbers and the exact time, so that one series
holds the whole event. A part's last snapshot also has its numbers there, for the dashboards.
"""

import re
from collections.abc import Iterator, Mapping

from gpumon.model.resource_fields import RESOURCE_FIELDS

FIELD, LABEL = "texts", "gpumon_texts"
TIME = "time_ns"
# The server drops a point with a label of over 4,096 bytes. Longer texts continue in more labels.
MAX_LABEL_BYTES = 4000

_LINE = re.compile(r"((?:[^ \\]|\\.)+) (.+) (\d+)\n?")
_FIELD = re.compile(r'(?:^|,)(\w+)=(?:"((?:[^"\\]|\\.)*)"|([^,]*?)i?(?=,|$))')
_ESCAPES = str.maketrans({",": r"\,", " ": r"\ ", "=": r"\=", "\\": r"\\"})


def text_lines(lines: list[bytes]) -> list[bytes]:
    """Returns the extra line for each of these lines that has a text field."""
    found = (_LINE.fullmatch(line.decode(errors="replace")) for line in lines if b'="' in line)
    return [line.encode() for match in found if match and (line := _text_line(*match.groups()))]


def _text_line(series: str, fields: str, time_ns: str) -> str | None:
    parsed = _FIELD.findall(fields)
    pairs = [f"{name}=" + re.sub(r"\\(.)", r"\1", text) for name, text, _ in parsed if text]
    if not pairs:
        return None
    names = {name for name, _, _ in parsed}
    if "message" in names:
        pairs.append(f"{TIME}={time_ns}")
    if not names.isdisjoint(("message", "part_ending")):
        pairs += [f"{name}={number}" for name, _, number in parsed if _is_packed(name, number)]
    # Short texts come first, so that a query finds them in the first label.
    packed = "".join(f"\t{pair}" for pair in sorted(pairs, key=len)) + "\t"
    labels = (
        f",{LABEL}{number or ''}={part.translate(_ESCAPES)}"
        for number, part in enumerate(_split_into_labels(packed))
    )
    return f"{series}{''.join(labels)} {FIELD}={time_ns[:-6]}i {time_ns}\n"


def _is_packed(name: str, number: str) -> bool:
    """No dashboard reads a job's cores and RAM, and every list of jobs would have to."""
    return bool(number) and name not in RESOURCE_FIELDS


def _split_into_labels(text: str) -> Iterator[str]:
    while text:
        yield (part := text.encode()[:MAX_LABEL_BYTES].decode(errors="ignore"))
        text = text[len(part) :]


def unpack(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the values that are packed into a series's labels, by field name."""
    packed = "".join(labels[name] for name in sorted(labels) if name.startswith(LABEL))
    return dict(pair.partition("=")[::2] for pair in packed.split("\t")[1:-1])
