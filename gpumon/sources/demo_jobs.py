"""The simulated jobs. What a job does follows from the time alone, so all viewers agree."""

import json
import time
from typing import NamedTuple

from gpumon.model.catalogue import GROUP_TAG, PROJECT_TAG
from gpumon.model.formats import GIB
from gpumon.model.periods import HOUR_SECONDS, MINUTE_SECONDS
from gpumon.model.points import Fields, Tags, make_tags
from gpumon.sources.processes.membership import short_id

SLURM, RUN, POD, PROGRAM, UNLISTED = "slurm", "run", "pod", "program", "unlisted"
ID_TURNS = 9000  # the IDs of a job are used again after this many turns
WORKING_HOURS = range(8, 20)
_GOLDEN_RATIO = 0.6180339887


class Job(NamedTuple):
    """A job that starts again and again. Each turn has a new ID, and lasts `hours` with its gap."""

    number: int  # it makes the IDs differ from those of the other jobs
    user: str
    command: str
    gpus: tuple[int, ...]
    memory_gib: float
    load: float  # while it computes
    step_seconds: float  # it computes, then pauses, in cycles of this length
    pause_share: float
    hours: int
    gap_hours: int = 0  # it does not run at the start of each turn
    kind: str = SLURM
    project: str | None = None  # its account, its namespace or its run's tag
    group: str = "research"
    leak_gib: float = 0  # over a turn
    hang_hours: int = 0  # at the end of every second turn
    exit_status: int = 0
    # The share of its turns that it takes: in the working hours of weekdays, and at other times.
    day_share: float = 1
    night_share: float = 1
    longest_wait_minutes: float = 1  # in working hours

    def turn(self, now: float) -> int:
        return int(now // (self.hours * HOUR_SECONDS))

    def start(self, turn: int) -> int:
        return (turn * self.hours + self.gap_hours) * HOUR_SECONDS

    def end(self, turn: int) -> int:
        return (turn + 1) * self.hours * HOUR_SECONDS

    def runs_at(self, now: float) -> bool:
        turn = self.turn(now)
        share = self.day_share if self._is_by_day(turn) else self.night_share
        return now >= self.start(turn) and _spread(turn + 7 * self.number) < share

    def hangs_at(self, now: float) -> bool:
        turn = self.turn(now)
        return turn % 2 == 0 and now >= self.end(turn) - self.hang_hours * HOUR_SECONDS

    def memory_bytes(self, now: float) -> int:
        leaked_gib = self.leak_gib * (now / (self.hours * HOUR_SECONDS) % 1)
        return round((self.memory_gib + leaked_gib) * GIB)

    def id(self, turn: int) -> str:
        tens, digit = divmod(self.number, 10)
        number = 100_000 * (1 + tens) + turn % ID_TURNS * 10 + digit
        return str(number) if self.kind == SLURM else short_id(self.command, number)

    def owner(self, turn: int) -> Tags:
        """Returns the tags of its processes."""
        tags = {"user": self.user, "command": self.command, GROUP_TAG: self.group}
        if self.kind == SLURM:
            tags |= {"job_id": self.id(turn), "job_account": self.project or ""}
        elif self.kind == POD:
            tags |= {"pod": self.id(turn), "pod_name": f"chat-{self.id(turn)[:5]}"}
            tags |= {"pod_namespace": self.project or ""}
        if self.kind in (SLURM, POD):
            tags[PROJECT_TAG] = self.project or ""
        return make_tags(tags)

    def waited_seconds(self, turn: int) -> int:
        longest = self.longest_wait_minutes if self._is_by_day(turn) else 0.5
        return round(longest * MINUTE_SECONDS * _spread(3 * turn + self.number))

    def facts(self, turn: int, started: int) -> Fields:
        """Returns the fields in which its processes tell of it."""
        waited = self.waited_seconds(turn)
        if self.kind == SLURM:
            return {"job_launched_seconds": started, "job_queued_seconds": waited}
        if self.kind == RUN:  # a run is launched before its wait
            return {
                "run_id": self.id(turn),
                "job_run_tags": json.dumps({"project": self.project}),
                "job_launched_seconds": started - waited,
                "job_waited_seconds": waited,
            }
        return {"job_program_id": self.id(turn)} if self.kind == PROGRAM else {}

    def _is_by_day(self, turn: int) -> bool:
        middle = time.localtime((self.start(turn) + self.end(turn)) / 2)
        return middle.tm_wday < 5 and middle.tm_hour in WORKING_HOURS


def _spread(number: int) -> float:
    """Returns a number below 1. It looks random, but never stays high or low for long."""
    return number * _GOLDEN_RATIO % 1


NOTEBOOK = "python ipykernel_launcher"
_PRETRAIN = Job(0, "vision", "python pretrain.py", (0, 1, 2, 3), 68.4, 0.97, 180, 0.05, 8)
_FINETUNE = Job(1, "speech", "python finetune.py", (4,), 31.2, 0.85, 7, 0.55, 12)
_SERVE = Job(3, "serving", "python serve.py", (6,), 40.1, 0.85, 47, 0.3, 8, 2)
JOBS = (
    _PRETRAIN._replace(project="imaging"),
    _FINETUNE._replace(project="dialects"),
    Job(2, "student", NOTEBOOK, (5,), 22.5, 0, 1, 1, 48, group="students"),
    _SERVE._replace(project="chatbot", group="staff"),
)
