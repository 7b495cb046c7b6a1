"""Where a command's log goes."""

import contextlib
import logging
import queue
import sys
from collections.abc import Iterator

from gpumon.model.errors import log

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"


def log_to_stderr(form: str) -> None:
    _log_through(logging.StreamHandler(sys.stderr), form)


@contextlib.contextmanager
def logging_in_background(form: str) -> Iterator[None]:
    """So that a stopped terminal or a full pipe costs no sample."""
    from logging.handlers import QueueHandler, QueueListener

    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    listener = QueueListener(records, logging.StreamHandler(_CurrentStderr()))
    _log_through(QueueHandler(records), form)
    listener.start()
    try:
        yield
    finally:
        listener.stop()


def _log_through(handler: logging.Handler, form: str) -> None:
    handler.setFormatter(logging.Formatter(form, _TIME_FORMAT))
    log.handlers = [handler]
    log.propagate = False


class _CurrentStderr:
    """The live table replaces sys.stderr while it is shown."""

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)
