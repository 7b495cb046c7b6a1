"""Gives each ledger entry of a running job its causes: hung, idle, waiting for input, or at work.

What gets no cause here is "not known". Only a report can tell that the job failed afterwards.
"""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gpumon.accounting.cause_stage import idle_fields, share_fields
from gpumon.accounting.holders import job_ids
from gpumon.jobs.findings import Finding, starved, waiting
from gpumon.jobs.findings.hang import HANG_SECONDS
from gpumon.model.periods import HOUR
from gpumon.model.points import Fields, Point, Tags
from gpumon.model.states import work_percent

WAITING_KINDS = (starved.KIND.name, waiting.KIND.name)
_SLACK_SECONDS = 0.01  # a sample just before a spin is exactly as old as the spin


class Spin(NamedTuple):
    """How long a job has been spinning, or has had frozen tokens, by its newest sample."""

    hung_seconds: float  # 0 until it counts as a hang
    suspected_seconds: float  # of anything that may be a hang, or may become one
    is_of_server: bool  # a server may spin while it has no requests, which is no work either


class _Undecided(NamedTuple):
    elapsed: float
    entries: Sequence[Point]
    is_of_server: bool


class CauseMeter:
    """A spin counts as a hang after 5 minutes. So its entries wait, and a later entry books them.

    They never wait past the end of their hour. So each hour's causes fit into its held time.
    """

    def __init__(self) -> None:
        self._waiting_uuids: Collection[str | None] = ()
        self._undecided: deque[_Undecided] = deque()
        self._doubtful_until = -1.0  # the end of the last long spin that could not be judged

    def set_findings(self, findings: Iterable[Finding]) -> None:
        own = (finding for finding in findings if finding.kind in WAITING_KINDS)
        self._waiting_uuids = {gpu.uuid for finding in own for gpu in finding.gpus}

    def book(self, elapsed: float, entries: Sequence[Point], spin: Spin | None) -> list[Point]:
        """Takes the job's entries of a full sample, and returns them with the causes' fields."""
        undecided = self._undecided
        if not (spin or undecided):
            return [Point(m, tags, f | self._usual(tags, f), ns) for m, tags, f, ns in entries]
        spin = spin or Spin(0, 0, False)
        if undecided and undecided[-1].entries[0].time_ns // HOUR != entries[0].time_ns // HOUR:
            undecided.clear()
        undecided.append(_Undecided(elapsed, entries, spin.is_of_server))
        if spin.suspected_seconds >= HANG_SECONDS:
            self._doubtful_until = elapsed
        booked = {(entry.tags, job_ids(entry.fields)): dict(entry.fields) for entry in entries}
        while undecided:
            sample = undecided[0]
            age = elapsed - sample.elapsed + _SLACK_SECONDS
            is_hung = age < spin.hung_seconds
            if not is_hung and age < min(spin.suspected_seconds, HANG_SECONDS):
                break
            is_doubtful = sample.is_of_server or sample.elapsed <= self._doubtful_until
            for _, tags, entry, _ in undecided.popleft().entries:
                if is_hung:
                    causes = _hung(entry)
                else:
                    causes = idle_fields(entry) if is_doubtful else self._usual(tags, entry)
                fields = booked.get((tags, job_ids(entry)), {})  # the job may have left that GPU
                fields.update({name: fields.get(name, 0) + causes[name] for name in causes})
        return [each._replace(fields=booked[each.tags, job_ids(each.fields)]) for each in entries]

    def _usual(self, tags: Tags, entry: Fields) -> Fields:
        if "idle_seconds" not in entry:  # its utilization is not known
            return {}
        active = entry["held_seconds"] - entry["idle_seconds"]
        if active == entry["held_seconds"] and not self._waiting_uuids:  # most entries
            return share_fields(entry, "work", active)
        waited = 0.0
        if "utilized_seconds" in entry and dict(tags).get("uuid") in self._waiting_uuids:
            worked = max(entry["utilized_seconds"], active * (work_percent(entry) or 0) / 100)
            waited = max(0, active - worked)
        causes = share_fields(entry, "waiting", waited) | idle_fields(entry)
        return causes | share_fields(entry, "work", active - waited)


def _hung(entry: Fields) -> Fields:
    causes = share_fields(entry, "hung", entry.get("held_seconds", 0))
    if idle_seconds := entry.get("idle_seconds"):
        causes["cause_hung_idle_seconds"] = idle_seconds
    return causes
