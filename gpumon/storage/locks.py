"""File locks, which the kernel takes back when their process dies."""

import fcntl
import os
import zlib
from pathlib import Path
from typing import IO


def try_lock(path: Path) -> IO[bytes] | None:
    """The open file, locked until it is closed; None if someone else holds it."""
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            return None
        raise
    return file


def fingerprint(*parts: object) -> str:
    """A short, stable file name. hashlib would load OpenSSL, which costs 4 MiB."""
    data = "\0".join(map(str, parts)).encode()
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"
