"""Asks squeue for a Slurm job's user, name, account, wait, start, request and last state."""

import math
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Collection, Sequence

from gpumon.config.shared import system_path
from gpumon.model.catalogue import PID
from gpumon.model.errors import log
from gpumon.model.points import Fields, valid_fields
from gpumon.sources.processes.environment import number

WAIT_SECONDS = 0.1  # for a new job; a slower answer is used from the next sample on
SECONDS_BETWEEN_WAITS = 1  # so that the waits for many new jobs do not add up to a missed tick
ANSWER_SECONDS, RETRY_SECONDS = 20, 60
MAX_AT_ONCE = 4  # so that a daemon that starts beside many jobs does not flood slurmctld
REQUEST_FIELDS = ("job_request_cores", "job_request_ram_bytes")
# Only the long form of the option has these. It cuts a column at 20 characters, unless told.
_DETAILS = "JobID,StartTime,RestartCnt,SubmitTime,EligibleTime,OverSubscribe,tres-alloc:1000"
_AMOUNT = re.compile(r"(?:^|,)(cpu|mem|node)=(\d{1,15}(?:\.\d+)?)([KMGTP]?)(?=,|$)")
# Those of Google's images and DeepOps, of distributions, of AWS ParallelCluster, and of Bright.
USUAL_FOLDERS = (
    "/usr/local/bin",
    "/usr/bin",
    "/opt/slurm/bin",
    "/cm/shared/apps/slurm/current/bin",
)


def find_squeue(folders: Sequence[str] | None = None) -> str | None:
    """Looks in `folders`, which are by default those of PATH, and then in the usual folders."""
    usual = (str(system_path(folder)) for folder in USUAL_FOLDERS)
    return shutil.which("squeue", path=os.pathsep.join([*(folders or os.get_exec_path()), *usual]))


class SlurmJobs:
    def __init__(self) -> None:
        self._answers: dict[str, dict[str, str]] = {}
        self._launches: dict[str, Fields] = {}
        self._asked_at: dict[str, float] = {}
        self.unanswered: set[str] = set()  # the jobs that squeue has failed to describe
        self._waited_at = 0.0
        self._squeue: str | None = None  # the program's path
        self._searched_at = -math.inf
        self._turns = threading.Semaphore(MAX_AT_ONCE)
        self._asking: set[str] = set()

    def describe(self, job_id: str) -> dict[str, str] | None:
        """Returns squeue's answer, an empty dict while there is none, or None without squeue."""
        if answer := self._answers.get(job_id):
            return answer
        now, asked_at = time.monotonic(), self._asked_at.get(job_id)
        if job_id not in self._asking and (asked_at is None or now - asked_at >= RETRY_SECONDS):
            self._asked_at[job_id] = now
            if asked_at is None or now - self._searched_at >= RETRY_SECONDS:
                self._squeue, self._searched_at = find_squeue(), now
            if self._squeue:
                self._asking.add(job_id)
                thread = threading.Thread(
                    target=self._ask_in_turn, args=(self._squeue, job_id), daemon=True
                )
                thread.start()
                if now - self._waited_at >= SECONDS_BETWEEN_WAITS:
                    self._waited_at = now
                    thread.join(WAIT_SECONDS)
        return self._answers.get(job_id, {}) if self._squeue else None

    def launch(self, job_id: str) -> Fields | None:
        """Returns a described job's wait, start and request, or None until squeue is done."""
        return self._launches.get(job_id)

    def keep_only(self, job_ids: Collection[str | None]) -> None:
        """Forgets all other jobs."""
        # The threads that ask squeue add answers meanwhile, so this goes through a copy.
        known = {*self._asked_at, *self._answers.copy(), *self._launches.copy()}
        self.unanswered.intersection_update(job_ids)
        for job_id in known.difference(job_ids):
            self._launches.pop(job_id, None)
            self._asked_at.pop(job_id, None)
            self._answers.pop(job_id, None)

    def _ask_in_turn(self, squeue: str, job_id: str) -> None:
        with self._turns:
            try:
                if job_id in self._asked_at:  # otherwise it has ended meanwhile
                    self._ask(squeue, job_id)
            finally:
                self._asking.discard(job_id)

    def _ask(self, squeue: str, job_id: str) -> None:
        for line in _listing(squeue, job_id, "--format=%A|%i|%a|%u|%j"):
            match line.split("|", 4):
                # For the ID of an array, squeue also lists all other tasks of the array.
                case [listed_id, array_id, account, user, name] if listed_id == job_id:
                    self._answers[job_id] = {
                        "job_name": name,
                        "user": user,
                        "job_account": "" if account == "(null)" else account,
                        "job_array_id": array_id if "_" in array_id else "",
                    }
        if job_id not in self._answers:
            self.unanswered.add(job_id)
            return
        launch: Fields = {}
        for line in _listing(squeue, job_id, f"--Format={_DETAILS}"):
            match line.split():
                case [listed_id, start, restarts, submit, eligible, *request] if (
                    listed_id == job_id
                ):
                    launch = launch_fields(start, restarts) | _request_fields(request)
                    launch |= _wait_fields(number(submit), number(eligible), number(start))
        self._launches[job_id] = launch


def job_states(job_ids: Collection[str]) -> dict[str, str]:
    """Returns the state of each of these jobs that squeue still knows. It waits for the answer."""
    squeue = find_squeue()
    lines = _listing(squeue, ",".join(job_ids), "--format=%A|%T") if squeue else []
    return {job_id: state for job_id, _, state in (line.partition("|") for line in lines) if state}


def launch_fields(start_time: str | None, restarts: str | None) -> Fields:
    """Returns the fields for Slurm's start time and restart count.

    A count of 0 says that the start time is Slurm's own, so it is never given alone.
    """
    fields = valid_fields(PID, {"job_launched_seconds": number(start_time) or None})
    count = number(restarts) or 0
    return fields | valid_fields(PID, {"job_restarts": count}) if fields or count else {}


def _wait_fields(submit: int | None, eligible: int | None, start: int | None) -> Fields:
    """A job becomes eligible when no hold, dependency or `--begin` keeps it back.

    A `--begin` in the past makes it eligible before it was submitted.
    """
    if not (submit and eligible and start):
        return {}
    return valid_fields(PID, {"job_queued_seconds": max(0, start - max(submit, eligible))})


def _request_fields(columns: Sequence[str]) -> Fields:
    """Returns what a job has asked for on each host. It is 0 if less would free nothing."""
    if len(columns) != 2:
        return {}
    oversubscribe, allocated = columns
    amounts = {
        name: float(size) * 1024 ** " KMGTP".index(unit or ("M" if name == "mem" else " "))
        for name, size, unit in _AMOUNT.findall(allocated)
    }
    if not (hosts := amounts.get("node")):
        return {}
    # A cluster that does not reserve RAM lists none.
    cores, ram_bytes = amounts.get("cpu", 0), amounts.get("mem", 0)
    if oversubscribe == "NO":  # the job has its hosts to itself
        cores = ram_bytes = 0
    return valid_fields(
        PID, dict(zip(REQUEST_FIELDS, (cores / hosts, ram_bytes / hosts), strict=True))
    )


def _listing(squeue: str, job_id: str, format_option: str) -> list[str]:
    try:
        answer = subprocess.run(
            [squeue, "--noheader", "--states=all", f"--jobs={job_id}", format_option],
            env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=ANSWER_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        log.debug("squeue does not know the job %s: %s", job_id, error)
        return []
    return answer.stdout.decode(errors="replace").split("\n")
