"""Writes the log and the live table on their own threads, so that a slow reader blocks nothing."""

import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace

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
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def write() -> None:
        while (line := lines.get()) is not None:
            with contextlib.suppress(OSError):  # the live table replaces sys.stderr
                print(line, file=sys.stderr, flush=True)

    # The library's QueueHandler would do the same, but its module takes half a MiB.
    handler = logging.StreamHandler(SimpleNamespace(write=lines.put))
    handler.terminator = ""
    log_to_handler(handler, form)
    with in_background(write):
        try:
            yield
        finally:
            lines.put(None)


def exit_if_output_is_stuck(status: int) -> None:
    """Exits at once if a write is stuck, since a normal exit would wait for the stream."""
    for thread in _stuck:
        thread.join(LAST_WRITE_SECONDS / len(_stuck))
        if thread.is_alive():
            os._exit(status)
