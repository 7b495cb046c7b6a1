"""Lets a terminal that is not set to UTF-8 show gpumon's bars and arrows as ASCII."""

import codecs
import io
import sys

_ASCII_LOOKALIKES = dict(zip("━─▁▂▃▄▅▆▇█…↑↓°", "#-_.,-=+*#~^v ", strict=True))


def _replace_with_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    characters = error.object[error.start : error.end]
    return "".join(_ASCII_LOOKALIKES.get(each, "?") for each in characters), error.end


def replace_unencodable_output() -> None:
    """Makes stdout and stderr replace each character that their encoding lacks."""
    # Python's own handler, "replace", would turn every bar into question marks.
    codecs.register_error("gpumon", _replace_with_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="gpumon")
