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
from gpumon.sampling.self_check import CHECK_SECONDS, SelfCheck

RETRY_SECONDS = 5.0


def main() -> None:
    """Serves the pages until stdin closes, which happens when the daemon ends."""
    os.nice(19)
    settings, problem = pickle.load(sys.stdin.buffer), WarnOnce()
    log_to_stderr("%(levelno)s %(message)s")
    log.setLevel(logging.DEBUG if settings.debug else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from gpumon.web.server import serving

    # The daemon shares its limit on threads with this process. So this process gives up first,
    # which frees the threads that visitors keep busy.
    with SelfCheck(wait_share=0.5) as self_check, contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(serving(settings, "--web"))
                break
            except Failure as error:
                message = f"{error} Recording goes on, and the pages will be started again."
                problem.begin(message, cause_of(error))
            if _daemon_ends_within(RETRY_SECONDS):
                return
        while not _daemon_ends_within(CHECK_SECONDS):
            self_check.check()


def _daemon_ends_within(seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], seconds)[0])


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        pass
    except Failure as failure:
        log.error("In the pages' process: %s", failure)
        sys.exit(1)
