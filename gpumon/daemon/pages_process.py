"""The pages of --web, in a process of their own: in the daemon's they would compete for the GIL."""

import contextlib
import logging
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import replace

from gpumon.config.exposure import refuse_unguarded_pages
from gpumon.config.settings import Settings
from gpumon.model.errors import WarnOnce, log
from gpumon.model.points import Point
from gpumon.sampling.sampler import Output, Tick

RETRY_SECONDS = 5.0
CLOSE_SECONDS = 0.5


class PagesProcess(Output):
    """It reads the store, and ends when its stdin does, so also if the daemon is killed."""

    def __init__(self, settings: Settings) -> None:
        refuse_unguarded_pages(settings)
        self._settings = replace(
            settings,
            state_dir=settings.state_folder.absolute(),
            ca_cert=settings.ca_cert and settings.ca_cert.absolute(),
            notify=(),
        )
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpumon-pages", daemon=True)
        self._thread.start()

    def write(self, tick: Tick, points: list[Point]) -> None:
        pass

    def close(self) -> None:
        self._closed.set()
        if self._child:
            self._child.terminate()
        self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        problem = WarnOnce()
        while not self._closed.is_set():
            try:
                cause = f"it ended with status {self._serve()}"
            except OSError as error:
                cause = str(error)
            if not self._closed.wait(RETRY_SECONDS):
                problem.begin(f"The pages' process is started again: {cause}. Recording goes on.")

    def _serve(self) -> int:
        # It finds the modules that this process does, and none in the working folder.
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._child = child = subprocess.Popen(
            [sys.executable, "-m", "gpumon.web"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            env=os.environ | {"PYTHONPATH": path},
            start_new_session=True,  # Ctrl-C is the daemon's
        )
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError), child:
            pickle.dump(self._settings, child.stdin)
            child.stdin.flush()
            for line in child.stdout:
                text = line.decode(errors="replace").rstrip()
                level, _, message = text.partition(" ")
                log.log(*((int(level), message) if level.isdecimal() else (logging.WARNING, text)))
        return child.wait()
