"""Holds the record of a running job: its labels, its sums, and the fields that are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpumon.jobs.identity import PROGRAM, SUMS, JobKey
from gpumon.jobs.stored_verdict import verdict_codes
from gpumon.model.catalogue import EVENT, POD_TAGS
from gpumon.model.events import EventKind, event
from gpumon.model.periods import SECOND
from gpumon.model.points import Fields, Point, valid_fields
from gpumon.sources.processes.membership import short_id

_LABEL_TAGS = {"job_model": "model"} | {tag: tag for tag in ("job_name", "job_account", *POD_TAGS)}


@dataclass
class JobRecord:
    """What one host knows of one running job. It is all that survives a restart of the daemon."""

    labels: Fields  # its text fields
    started_ns: int
    seen_ns: int  # the time of its last full sample
    gpus: list[int] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)  # those of SUMS, and "peak" for memory
    pids: list[str] = field(default_factory=list)  # in its last sample
    verdict: Fields = field(default_factory=dict)  # see `verdict_fields`
    hang_since_seconds: float | None = None

    @property
    def seconds(self) -> float:
        return (self.seen_ns - self.started_ns) / SECOND

    def add(self, holders: Sequence[Point], time_ns: int) -> None:
        """Adds the job's holders of one full sample, with their ledger amounts."""
        self.seen_ns, self.pids = time_ns, pids_of(holders) or self.pids
        sums, most_memory = self.sums, -1
        for holder in holders:
            tags, fields = dict(holder.tags), holder.fields
            if (index := int(tags.get("gpu", 0))) not in self.gpus:
                self.gpus = sorted([*self.gpus, index])
            for name in SUMS:
                if name in fields:
                    sums[name] = sums.get(name, 0) + fields[name]
            if (memory := fields.get("memory_used_bytes", 0)) > most_memory:
                most_memory, largest = memory, (tags, fields)
        if most_memory > sums.get("peak", 0):
            sums["peak"] = most_memory
        self._take_labels(*largest)

    def fields(self) -> Fields:
        """Returns the fields of the job's points and events. An unknown value is None."""
        sums = self.sums
        known_seconds = sums.get("utilization_known_seconds")
        use = min(100, 100 * sums["utilized_seconds"] / known_seconds) if known_seconds else None
        return {
            **self.labels,
            **self.verdict,
            "job_gpus": ",".join(map(str, self.gpus)),
            "processes": len(self.pids),
            "duration_seconds": self.seconds,
            "job_held_seconds": sums.get("held_seconds", 0),
            "job_idle_seconds": sums.get("idle_seconds"),
            "run_energy_joules": sums.get("energy_delta_joules"),
            "run_utilization_percent": use,
            "run_peak_memory_bytes": sums.get("peak"),
        }

    def event(self, kind: EventKind, what_happened: str) -> Point:
        labels = self.labels
        job_id = labels.get("job_array_id", labels["job_id"])
        name = labels.get("job_name") or labels.get("pod_name") or labels.get("command")
        message = f"Job {job_id}, {name} of {labels['user']}, {what_happened}."
        return event(kind, message, **self.fields())

    def saved_form(self) -> dict[str, Any]:
        """Returns a copy for the state file. Its keys are released: never rename them."""
        return {
            "names": dict(self.labels),
            "started_ns": self.started_ns,
            "seen_ns": self.seen_ns,
            "gpus": list(self.gpus),
            "sums": dict(self.sums),
            "pids": list(self.pids),
            "judged": dict(self.verdict),
            "hang_since_seconds": self.hang_since_seconds,
        }

    def _take_labels(self, tags: dict[str, str], fields: Fields) -> None:
        """Takes the labels from the job's holder with the most memory."""
        labels = self.labels
        for label, tag in _LABEL_TAGS.items():
            if tag in tags:
                labels[label] = tags[tag]
        if array_id := fields.get("job_array_id"):
            labels["job_array_id"] = array_id
        # A GPU that is only allocated has a placeholder, which must not replace the real command.
        is_placeholder = fields.get("processes") == 0 and "command" in labels
        if not is_placeholder and (command := fields.get("job_command") or tags.get("command")):
            labels["command"] = command


def new_record(key: JobKey, holders: Sequence[Point], host: str, time_ns: int) -> JobRecord:
    """Returns the empty record of a job that the sample at `time_ns` is the first to show."""
    booked = max(holder.fields.get("held_seconds", 0) for holder in holders)
    since = min(holder.fields.get("held_since_seconds", float("inf")) for holder in holders)
    started_ns = round(min(time_ns - booked * SECOND, since * SECOND))
    job_id = short_id(host, *key, time_ns) if key.kind == PROGRAM else key.name
    return JobRecord(
        {"job_id": job_id, "job_kind": key.kind, "user": key.user}, started_ns, time_ns
    )


def parse_record(saved: Any) -> JobRecord:
    """Reads what `saved_form` returned. Raises LookupError or TypeError if that is damaged."""
    verdict = dict(saved["judged"])
    if codes := verdict_codes(verdict):  # release 0.2 saved only the words
        verdict["verdict_codes"] = ",".join(codes)
    record = JobRecord(
        labels=saved["names"],
        started_ns=saved["started_ns"],
        seen_ns=saved["seen_ns"],
        gpus=saved["gpus"],
        sums=saved["sums"],
        pids=saved["pids"],
        verdict=verdict,
        hang_since_seconds=saved["hang_since_seconds"],
    )
    valid_fields(EVENT, record.fields())  # this raises if a value has the wrong type
    return record


def pids_of(holders: Sequence[Point]) -> list[str]:
    pids = ",".join([holder.fields.get("pids", "") for holder in holders])
    return sorted(set(pids.split(",")) - {""})
