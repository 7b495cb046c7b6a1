"""Gives gpumon the same time, user and jobs on every machine."""

import contextlib
import os
import sys
import time
from pathlib import Path

from tests.support import Running, wait_for

SECOND = 10**9
HOUR = 3600 * SECOND
DAY_NS = 24 * HOUR
TODAY_NS = 20_605 * DAY_NS + SECOND  # 1 June 2026
HOST = "--hostname=node1"


class Clock:
    """The wall clock of all commands that `gpumon` starts from now on. Their user is `vision`."""

    def __init__(self, gpumon, time_ns, is_running=True):
        self._path = Path("clock").resolve()
        self.set(time_ns, is_running)
        launcher = Path(__file__).with_name("launcher.py")
        gpumon.command = [sys.executable, str(launcher), str(self._path), "gpumon"]

    def set(self, time_ns, is_running=True):
        draft = self._path.with_suffix(".draft")
        draft.write_text(f"{int(is_running)} {time_ns - is_running * time.time_ns()}")
        draft.replace(self._path)


class Script:
    """A shell script that runs until `end`, and then exits with `status`."""

    def __init__(self, name, status=0):
        self._pid, self._end = Path(f"{name}.pid"), Path(f"{name}.end")
        self.command = ["sh", f"{name}.sh"]
        Path(f"{name}.sh").write_text(
            f"echo $$ > {self._pid}; until [ -e {self._end} ]; do sleep 0.05; done; exit {status}"
        )

    @property
    def pid(self):
        return int(wait_for(lambda: self._pid.exists() and self._pid.read_text()))

    def end(self):
        self._end.touch()

    @contextlib.contextmanager
    def running(self, job_id=None, variable="PBS_JOBID"):
        """Runs it without gpumon. With an ID it is a job of PBS, which gpumon need not ask."""
        names = {variable: job_id, "PBS_JOBNAME": "tuning", "PBS_ACCOUNT": "physics"}
        environment = {"PATH": os.environ["PATH"]} | (names if job_id else {})
        process = Running(self.command, self._pid.with_suffix(".log"), environment)
        try:
            yield self
        finally:
            process.kill()
