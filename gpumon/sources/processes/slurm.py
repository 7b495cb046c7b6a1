"""A Slurm job's name and account, asked once for each job."""

import shutil
import subprocess
import threading
import time
from collections.abc import Collection
from pathlib import Path

from gpumon.model.errors import log
from gpumon.model.points import Tags, make_tags

WAIT_SECONDS = 0.1  # for a new job; a slower answer is used from the next sample on
ANSWER_SECONDS, RETRY_SECONDS = 20, 60
MAX_ENVIRONMENT_BYTES = 2**20


class SlurmJobs:
    """A user can forge the environment, so it is read only where there is no squeue to ask."""

    def __init__(self) -> None:
        self._tags: dict[str, Tags] = {}
        self._asked_at: dict[str, float] = {}
        self._waited_at = 0.0

    def describe(self, job_id: str, process: Path) -> Tags:
        now = time.monotonic()
        is_due = job_id not in self._asked_at or now - self._asked_at[job_id] >= RETRY_SECONDS
        if job_id not in self._tags and is_due:
            self._asked_at[job_id] = now
            if squeue := shutil.which("squeue"):
                asking = threading.Thread(target=self._ask, args=(squeue, job_id), daemon=True)
                asking.start()
                if now - self._waited_at >= 1:  # many new jobs must not add up to a missed tick
                    self._waited_at = now
                    asking.join(WAIT_SECONDS)
            else:
                self._tags[job_id] = _from_environment(process)
        return self._tags.get(job_id, ())

    def keep_only(self, job_ids: Collection[str | None]) -> None:
        self._asked_at = {job: at for job, at in self._asked_at.items() if job in job_ids}
        self._tags = {job: tags for job, tags in self._tags.copy().items() if job in job_ids}

    def _ask(self, squeue: str, job_id: str) -> None:
        command = [squeue, "--noheader", "--states=all", f"--jobs={job_id}", "--format=%a|%j"]
        try:
            answer = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=ANSWER_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            log.debug("squeue does not tell of the job %s: %s", job_id, error)
            return
        line = answer.stdout.decode(errors="replace").partition("\n")[0]
        account, _, name = line.partition("|")
        known = {"job_name": name, "job_account": None if account == "(null)" else account}
        self._tags[job_id] = make_tags(known)


def _from_environment(process: Path) -> Tags:
    try:
        with (process / "environ").open("rb") as file:
            entries = file.read(MAX_ENVIRONMENT_BYTES).decode(errors="replace").split("\0")
    except OSError:
        return ()
    variables = dict(entry.partition("=")[::2] for entry in entries)
    name, account = (variables.get(f"SLURM_JOB_{part}") for part in ("NAME", "ACCOUNT"))
    return make_tags({"job_name": name, "job_account": account})
