"""How a job ended, and what that says of the cause."""

import signal
from collections.abc import Iterator
from typing import NamedTuple

from gpumon.jobs.findings import Finding
from gpumon.sources.processes.oom import OomKills

_ASKED_TO_STOP = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MEANINGS: dict[int, str] = {
    signal.SIGKILL: " A user or a scheduler's limit sends it.",
    signal.SIGTERM: " A user or a scheduler's time limit sends it.",
    signal.SIGSEGV: " That is a crash in native code.",
    signal.SIGABRT: " It aborted itself, as after a failed assertion or a collective's timeout.",
    signal.SIGBUS: " Too little room in /dev/shm is a common cause.",
}


class Ending(NamedTuple):
    exit_status: int | None = None  # None if it is not known, or the job still runs
    signal: int | None = None
    oom_kills: OomKills = OomKills()

    @property
    def has_failed(self) -> bool:
        return bool(self.exit_status)

    @property
    def likely_signal(self) -> int | None:
        """A shell between us and the job gives 128 + N."""
        number = (self.exit_status or 0) - 128
        return self.signal or (number if 0 < number < signal.SIGSYS else None)

    @property
    def was_stopped(self) -> bool:
        return self.likely_signal in _ASKED_TO_STOP


def signal_name(number: int) -> str:
    return {member.value: member.name for member in signal.Signals}.get(number, f"signal {number}")


def ending_findings(ending: Ending) -> Iterator[Finding]:
    number, kills = ending.likely_signal, ending.oom_kills
    if ending.has_failed and kills.in_cgroup and not ending.was_stopped:
        yield Finding(
            "killed", (), "The OOM killer ended a process in the job's cgroup: RAM ran out."
        )
    elif number == signal.SIGKILL and kills.on_machine:
        evidence = "SIGKILL ended it, and the kernel's OOM killer struck meanwhile: RAM ran out."
        yield Finding("killed", (), evidence)
    elif number:
        how = (
            "ended it."
            if ending.signal
            else f"likely ended it: its status is {ending.exit_status}."
        )
        yield Finding("killed", (), f"{signal_name(number)} {how}{_MEANINGS.get(number, '')}")
