"""Where a command's log goes."""

import logging
import sys

from gpumon.model.errors import log

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"


def log_to_stderr(form: str) -> None:
    log_to_handler(logging.StreamHandler(sys.stderr), form)


def log_to_handler(handler: logging.Handler, form: str) -> None:
    handler.setFormatter(logging.Formatter(form, _TIME_FORMAT))
    log.handlers = [handler]
    log.propagate = False
