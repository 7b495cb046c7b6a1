"""Where a command's log goes, and how the daemon writes without waiting for a reader."""

import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator

from gpumon.model.errors import log

LAST_WRITE_SECONDS = 0.3
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"

_stuck: list[threading.Thread] = []


def log_to_stderr(form: str) -> None:
    _log_through(logging.StreamHandler(sys.stderr), form)


@contextlib.contextmanager
def in_background(write: Callable[[], None]) -> Iterator[None]:
    """So that a stopped terminal or a full pipe costs no sample. The block must make it return."""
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

    _log_through(QueueHandler(records), form)
    with in_background(write):
        try:
            yield
        finally:
            records.put(None)


def exit_if_output_is_stuck(status: int) -> None:
    """Python's own exit would wait for the stream."""
    for thread in _stuck:
        thread.join(LAST_WRITE_SECONDS / len(_stuck))
        if thread.is_alive():
            os._exit(status)


def _log_through(handler: logging.Handler, form: str) -> None:
    handler.setFormatter(logging.Formatter(form, _TIME_FORMAT))
    log.handlers = [handler]
    log.propagate = False
