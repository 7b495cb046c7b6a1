"""Text fields for VictoriaMetrics, which stores a text as 0 but keeps any label.

Beside a point with texts goes one more, at the same time: the field `texts` is that time in ms, and
its label `gpumon_texts` has them as NAME=TEXT, each between tabs. No stored text has a tab. An
event's label also has its numbers and its time, so that one series is the whole event.
"""

import re
from collections.abc import Iterator, Mapping

FIELD, LABEL = "texts", "gpumon_texts"
TIME = "time_ns"
MAX_LABEL_BYTES = 4000  # it drops a point with a label of over 4,096; the rest goes on in others

_LINE = re.compile(r"((?:[^ \\]|\\.)+) (.+) (\d+)\n?")
_FIELD = re.compile(r'(?:^|,)(\w+)=(?:"((?:[^"\\]|\\.)*)"|([^,]*?)i?(?=,|$))')
_ESCAPES = str.maketrans({",": r"\,", " ": r"\ ", "=": r"\=", "\\": r"\\"})


def text_lines(lines: list[bytes]) -> list[bytes]:
    found = (_LINE.fullmatch(line.decode(errors="replace")) for line in lines if b'="' in line)
    return [line.encode() for match in found if match and (line := _text_line(*match.groups()))]


def _text_line(series: str, fields: str, time_ns: str) -> str | None:
    parsed = _FIELD.findall(fields)
    pairs = [f"{name}=" + re.sub(r"\\(.)", r"\1", text) for name, text, _ in parsed if text]
    if not pairs:
        return None
    if any(name == "message" for name, _, _ in parsed):
        pairs += [
            f"{TIME}={time_ns}",
            *(f"{name}={number}" for name, _, number in parsed if number),
        ]
    # The short ones come first, so that a query finds them in the first label.
    packed = "".join(f"\t{pair}" for pair in sorted(pairs, key=len)) + "\t"
    labels = (
        f",{LABEL}{number or ''}={part.translate(_ESCAPES)}"
        for number, part in enumerate(_cut(packed))
    )
    return f"{series}{''.join(labels)} {FIELD}={time_ns[:-6]}i {time_ns}\n"


def _cut(text: str) -> Iterator[str]:
    while text:
        yield (part := text.encode()[:MAX_LABEL_BYTES].decode(errors="ignore"))
        text = text[len(part) :]


def unpack(labels: Mapping[str, str]) -> dict[str, str]:
    packed = "".join(labels[name] for name in sorted(labels) if name.startswith(LABEL))
    return dict(pair.partition("=")[::2] for pair in packed.split("\t")[1:-1])
