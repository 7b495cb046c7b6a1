"""Reads the lines of a log file, in UTF-8 or UTF-16 and with any line ends."""

import io
import os
from collections.abc import Iterator
from functools import partial

import webencodings

from gpumon.outputs.csv_file import MAX_LINE_BYTES

MAX_BYTES = 4 * 10**9


class Unreadable(ValueError):
    """The whole file cannot be read, as opposed to one flawed line."""


def read_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yields the lines, each cut at MAX_LINE_BYTES. Only the last line may lack its newline."""
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        chunks, _ = webencodings.iter_decode(iter(partial(file.read, 2**13), b""), "utf-8")
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        rest, size = "", 0  # the size is counted too, because a pipe does not report a size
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
