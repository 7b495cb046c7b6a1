"""Serves the pages of --web from a child process, so that they never hold the daemon's GIL."""

import contextlib
import pickle
import subprocess
import threading

from gpumon.config.exposure import refuse_unguarded_pages
from gpumon.config.settings import Settings
from gpumon.daemon.children import settings_for_child, start_module
from gpumon.model.errors import WarnOnce, cause_of, log
from gpumon.model.points import Point
from gpumon.sampling.sampler import Output, Tick

RETRY_SECONDS = 5.0
CLOSE_SECONDS = 0.5


class PagesProcess(Output):
    """Starts the child, and restarts it if it ends.

    The child reads the store. It exits when its stdin closes, and so also if the daemon is killed.
    """

    def __init__(self, settings: Settings) -> None:
        refuse_unguarded_pages(settings)
        self._settings = settings_for_child(settings, is_daemon=True)
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpumon-pages", daemon=True)
        self._thread.start()

    def write(self, tick: Tick, points: list[Point]) -> None:
        """Does nothing: the child reads the points from the store."""

    def close(self) -> None:
        self._closed.set()
        if self._child:
            self._child.terminate()
        self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        problem = WarnOnce()
        while not self._closed.is_set():
            cause: object
            try:
                status = self._run_child()
                reason, cause = f"it ended with status {status}", status
            except OSError as error:
                reason, cause = str(error), cause_of(error)
            if not self._closed.wait(RETRY_SECONDS):
                problem.begin(f"Restarting the pages' process: {reason}. Recording goes on.", cause)

    def _run_child(self) -> int:
        """Runs the child to its end, logs its output, and returns its exit status."""
        self._child = child = start_module("gpumon.web", subprocess.STDOUT)
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError), child:
            pickle.dump(self._settings, child.stdin)
            child.stdin.flush()
            for line in child.stdout:
                _log_line(line.decode(errors="replace").rstrip())
        return child.wait()


def _log_line(line: str) -> None:
    """Logs a line of the child. Its log lines begin with their level's number; a crash's do not."""
    level, _, message = line.partition(" ")
    if level.isdecimal():
        log.log(int(level), "%s", message)
    else:
        log.warning("%s", line)
