"""Describes how a job ended."""

import signal
from typing import NamedTuple

from gpumon.sources.processes.oom import OomKills

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CRASH_SIGNALS = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


class Ending(NamedTuple):
    exit_status: int | None = None  # None if it is not known, or the job still runs
    signal: int | None = None
    oom_kills: OomKills = OomKills()

    @property
    def has_failed(self) -> bool:
        return bool(self.exit_status)

    @property
    def likely_signal(self) -> int | None:
        """The signal that ended the job. A shell around the job reports signal N as 128 + N."""
        number = (self.exit_status or 0) - 128
        return self.signal or (number if 0 < number < signal.SIGSYS else None)

    @property
    def has_crashed(self) -> bool:
        """Whether it ended as an uncaught exception does: with an error status or an abort."""
        return self.has_failed and self.likely_signal in (None, signal.SIGABRT)

    @property
    def was_asked_to_stop(self) -> bool:
        return self.likely_signal in STOP_SIGNALS

    @property
    def is_known_failure(self) -> bool:
        """Whether it failed by itself. A person or a time limit may have sent any other signal."""
        if not self.has_failed or self.was_asked_to_stop:
            return False
        if self.likely_signal == signal.SIGKILL:
            return bool(self.oom_kills.in_cgroup or self.oom_kills.on_machine)
        return self.likely_signal in (None, *_CRASH_SIGNALS)


def signal_name(number: int) -> str:
    return {member.value: member.name for member in signal.Signals}.get(number, f"signal {number}")
