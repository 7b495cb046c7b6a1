"""Lets a terminal whose locale lacks a character show something like it."""

import codecs
import io
import sys

_LIKE = dict(zip("━─▁▂▃▄▅▆▇█…↑↓°", "#-_.,-=+*#~^v ", strict=True))


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(
        _LIKE.get(each, "?") for each in error.object[error.start : error.end]
    ), error.end


def never_fail_to_encode() -> None:
    codecs.register_error("gpumon", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="gpumon")
