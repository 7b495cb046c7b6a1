"""Writes the log and the live table on their own threads, so that a slow reader blocks nothing."""

import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator

from gpumon.config.logging import log_to_handler

LAST_WRITE_SECONDS = 0.3

_stuck: list[threading.Thread] = []


@contextlib.contextmanager
def in_background(write: Callable[[], None]) -> Iterator[None]:
    """Runs `write` on a thread, so a blocked stream costs no sample. The block must end it."""
    thread = threading.Thread(target=write, name="gpumon-output", daemon=True)
    thread.start()
    try:
        yield
    finally:
        thread.join(LAST_WRITE_SECONDS)
        if thread.is_alive():
            _stuck.append(thread)


@contextlib.contextmanager
def logging_in_background(form: str) -> Iterator[None]:
    from logging.handlers import QueueHandler

    records: queue.SimpleQueue[logging.LogRecord | None] = queue.SimpleQueue()

    def write() -> None:
        while record := records.get():
            with contextlib.suppress(OSError):  # the live table replaces sys.stderr
                print(record.getMessage(), file=sys.stderr, flush=True)

    log_to_handler(QueueHandler(records), form)
    with in_background(write):
        try:
            yield
        finally:
            records.put(None)


def exit_if_output_is_stuck(status: int) -> None:
    """Exits at once if a write is stuck, since a normal exit would wait for the stream."""
    for thread in _stuck:
        thread.join(LAST_WRITE_SECONDS / len(_stuck))
        if thread.is_alive():
            os._exit(status)
