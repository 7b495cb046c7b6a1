"""The lines of a log file."""

import io
import os
from collections.abc import Iterator
from functools import partial

import webencodings

from gpumon.outputs.csv_file import MAX_LINE_BYTES

MAX_BYTES = 4 * 10**9


class Unreadable(ValueError):
    """A fault of the whole file, not of one line."""


def read_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Each ends in a newline, but perhaps the last. A longer one is cut at MAX_LINE_BYTES."""
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        chunks, _ = webencodings.iter_decode(iter(partial(file.read, 2**13), b""), "utf-8")
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        rest, size = "", 0  # a pipe has no size to ask for
        for chunk in chunks:
            _check_size(size := size + len(chunk))
            *lines, rest = (rest + line_ends.decode(chunk)).split("\n")
            yield from (f"{line[:MAX_LINE_BYTES]}\n" for line in lines)
            if len(rest) > MAX_LINE_BYTES:
                yield f"{rest[:MAX_LINE_BYTES]}\n"
                rest = ""
        if last := rest + line_ends.decode("", final=True):
            yield last


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Unreadable(
            f"it is over {MAX_BYTES // 10**9} GB. Split it, with the header above each part"
        )
