"""A file of the spool: gzip members, one after another.

The MTIME field of each member's header holds a running count of lines. So after damage,
the members that are left tell how many lines are missing.
"""

import gzip
import os
import zlib
from pathlib import Path

_MAGIC = b"\x1f\x8b\x08\x00"
_MOST_LINES = 10**6  # a greater count is itself damaged


def pack(data: bytes, lines_so_far: int) -> bytes:
    return gzip.compress(data, 1, mtime=lines_so_far)


def unpack(data: bytes) -> tuple[list[bytes], int]:
    """Returns the lines of the undamaged members, and the least number of lines written."""
    lines: list[bytes] = []
    expected, is_damaged = 0, False
    while data:
        count = int.from_bytes(data[4:8], "little")
        if data.startswith(_MAGIC) and count < _MOST_LINES:
            expected = max(expected, count)
        member = zlib.decompressobj(wbits=31)
        try:
            text = member.decompress(data)
        except zlib.error:
            text = b""
        if member.eof:
            lines += text.splitlines(keepends=True)
            data = member.unused_data
        else:
            is_damaged, following = True, data.find(_MAGIC, 1)
            data = data[following:] if following > 0 else b""
    return lines, max(expected, len(lines) + is_damaged)


def append_whole(path: Path | str, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        size = os.fstat(descriptor).st_size
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        except OSError:
            os.ftruncate(descriptor, size) if size else os.unlink(path)
            raise
    finally:
        os.close(descriptor)
