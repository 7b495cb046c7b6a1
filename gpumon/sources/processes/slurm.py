"""A Slurm job's user, name, account and place in an array, asked once for each job."""

import shutil
import subprocess
import threading
import time
from collections.abc import Collection

from gpumon.model.errors import log

WAIT_SECONDS = 0.1  # for a new job; a slower answer is used from the next sample on
ANSWER_SECONDS, RETRY_SECONDS = 20, 60


class SlurmJobs:
    def __init__(self) -> None:
        self._answers: dict[str, dict[str, str]] = {}
        self._asked_at: dict[str, float] = {}
        self._waited_at = 0.0
        self._squeue: str | None = None

    def describe(self, job_id: str) -> dict[str, str] | None:
        """None if there is no squeue to ask; empty until it has answered."""
        now = time.monotonic()
        is_due = job_id not in self._asked_at or now - self._asked_at[job_id] >= RETRY_SECONDS
        if job_id not in self._answers and is_due:
            self._asked_at[job_id], self._squeue = now, shutil.which("squeue")
            if self._squeue:
                asking = threading.Thread(
                    target=self._ask, args=(self._squeue, job_id), daemon=True
                )
                asking.start()
                if now - self._waited_at >= 1:  # many new jobs must not add up to a missed tick
                    self._waited_at = now
                    asking.join(WAIT_SECONDS)
        return self._answers.get(job_id, {}) if self._squeue else None

    def keep_only(self, job_ids: Collection[str | None]) -> None:
        self._asked_at = {job: at for job, at in self._asked_at.items() if job in job_ids}
        self._answers = {job: said for job, said in self._answers.copy().items() if job in job_ids}

    def _ask(self, squeue: str, job_id: str) -> None:
        command = [
            squeue,
            "--noheader",
            "--states=all",
            f"--jobs={job_id}",
            "--format=%A|%i|%a|%u|%j",
        ]
        try:
            answer = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=ANSWER_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            log.debug("squeue does not know the job %s: %s", job_id, error)
            return
        rows = [line.split("|", 4) for line in answer.stdout.decode(errors="replace").split("\n")]
        # An array's own ID lists all its tasks.
        for _, shown, account, user, name in (
            row for row in rows if row[0] == job_id and len(row) == 5
        ):
            self._answers[job_id] = {
                "job_name": name,
                "user": user,
                "job_account": "" if account == "(null)" else account,
                "job_array_id": shown if "_" in shown else "",
            }
