"""Sets where a command's log goes."""

import logging
import sys

from gpumon.model.errors import log

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"


def log_to_stderr(line_format: str) -> None:
    log_to_handler(logging.StreamHandler(sys.stderr), line_format)


def log_to_handler(handler: logging.Handler, line_format: str) -> None:
    handler.setFormatter(logging.Formatter(line_format, _TIME_FORMAT))
    log.handlers = [handler]
    log.propagate = False
