"""The process that a daemon starts for --web. It reads its settings from stdin."""

import contextlib
import logging
import os
import pickle
import select
import signal
import sys

from gpumon.config.logging import log_to_stderr
from gpumon.model.errors import Failure, WarnOnce, cause_of, log

RETRY_SECONDS = 5.0


def main() -> None:
    """Serves the pages until stdin closes, which happens when the daemon ends."""
    os.nice(19)
    settings, problem = pickle.load(sys.stdin.buffer), WarnOnce()
    log_to_stderr("%(levelno)s %(message)s")
    log.setLevel(logging.DEBUG if settings.debug else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from gpumon.web.server import serving

    while True:
        try:
            with serving(settings, "--web"):
                sys.stdin.buffer.read()
                return
        except Failure as error:
            problem.begin(
                f"{error} Recording goes on, and the pages will be started again.", cause_of(error)
            )
        if select.select([sys.stdin], [], [], RETRY_SECONDS)[0]:
            return


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
