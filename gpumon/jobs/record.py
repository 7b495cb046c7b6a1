"""Holds what one host knows of a running job, and makes the job's events."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpumon.accounting.amounts import LEDGER_FIELDS, Amounts
from gpumon.jobs.identity import PROGRAM, JobKey
from gpumon.jobs.stored_resources import Measurement
from gpumon.jobs.stored_verdict import verdict_codes
from gpumon.model.catalogue import EVENT, POD_TAGS
from gpumon.model.events import EventKind, event
from gpumon.model.periods import SECOND
from gpumon.model.points import Fields, Point, valid_fields
from gpumon.model.summary_fields import JOB_PREFIX, JOB_RESOURCE_FIELDS
from gpumon.sources.processes.membership import short_id

# The state file's key for each attribute of Amounts.
_SAVED_AMOUNTS = LEDGER_FIELDS | {"peak_bytes": "peak"}
_LABEL_TAGS = {"job_model": "model"} | {tag: tag for tag in ("job_name", "job_account", *POD_TAGS)}


@dataclass
class JobRecord:
    """What one host knows of one running job. It is all that survives a restart of the daemon.

    Its amounts go only into events and `SERIES_job`. Totals are read from the job's parts.
    """

    labels: Fields  # its text fields
    started_ns: int
    seen_ns: int  # the time of its last full sample
    gpus: list[int] = field(default_factory=list)
    amounts: Amounts = field(default_factory=Amounts)
    pids: list[str] = field(default_factory=list)  # in its last sample
    verdict: Fields = field(default_factory=dict)  # see `verdict_fields`
    hang_since_seconds: float | None = None
    has_parts: bool = True  # false if release 0.2 saved it
    measurement: Measurement | None = None  # it is not saved: its parts have it
    stored_measurement: Measurement | None = None  # the newest that a progress point has

    @property
    def seconds(self) -> float:
        return (self.seen_ns - self.started_ns) / SECOND

    def add(self, holders: Sequence[Point], time_ns: int) -> None:
        """Adds the job's holders of one full sample, with their ledger amounts."""
        self.seen_ns, self.pids = time_ns, pids_of(holders) or self.pids
        self.started_ns = min(self.started_ns, time_ns)  # the clock may have been set back
        most_memory = -1
        for holder in holders:
            tags, fields = dict(holder.tags), holder.fields
            if (index := int(tags.get("gpu", 0))) not in self.gpus:
                self.gpus = sorted([*self.gpus, index])
            self.amounts.add_entry(fields)
            if (memory := fields.get("memory_used_bytes", 0)) > most_memory:
                most_memory, largest = memory, (tags, fields)
        self._take_labels(*largest)

    def fields(self) -> Fields:
        """Returns the fields of the job's points and events. An unknown value is None."""
        amounts = self.amounts
        return {
            **self.labels,
            **self.verdict,
            "job_gpus": ",".join(map(str, self.gpus)),
            "processes": len(self.pids),
            "duration_seconds": self.seconds,
            "job_held_seconds": amounts.seconds or 0,
            "job_idle_seconds": amounts.idle,
            "run_energy_joules": amounts.joules,
            "run_utilization_percent": amounts.utilization_percent,
            "run_peak_memory_bytes": amounts.peak_bytes or None,
            "job_has_parts": 1,
        }

    def event(self, kind: EventKind, what_happened: str) -> Point:
        labels = self.labels
        job_id = labels.get("job_array_id", labels["job_id"])
        name = labels.get("job_name") or labels.get("pod_name") or labels.get("command")
        message = f"Job {job_id}, {name} of {labels['user']}, {what_happened}."
        fields = self.fields()
        if kind is EventKind.JOB_END and self.measurement:
            used = self.measurement.resources
            fields |= {n: getattr(used, n.removeprefix(JOB_PREFIX)) for n in JOB_RESOURCE_FIELDS}
        return event(kind, message, **fields)

    def saved_form(self) -> dict[str, Any]:
        """Returns a copy for the state file. Its keys are released: never rename them."""
        return {
            "names": dict(self.labels),
            "started_ns": self.started_ns,
            "seen_ns": self.seen_ns,
            "gpus": list(self.gpus),
            "sums": {_SAVED_AMOUNTS[name]: value for name, value in self.amounts.fields().items()},
            "pids": list(self.pids),
            "judged": dict(self.verdict),
            "hang_since_seconds": self.hang_since_seconds,
            "has_parts": True,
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
    job_id = short_id(host, *key, time_ns) if is_known_by_command(key, holders) else key.name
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
        amounts=Amounts(**{name: saved["sums"].get(key) for name, key in _SAVED_AMOUNTS.items()}),
        pids=saved["pids"],
        verdict=verdict,
        hang_since_seconds=saved["hang_since_seconds"],
        has_parts="has_parts" in saved,
    )
    valid_fields(EVENT, record.fields())  # this raises if a value has the wrong type
    return record


def is_known_by_command(key: JobKey, holders: Sequence[Point]) -> bool:
    """Tells whether the job has no ID of its own, as when its processes cannot be looked up."""
    return key.kind == PROGRAM and "job_program_id" not in holders[0].fields


def pids_of(holders: Sequence[Point]) -> list[str]:
    pids = ",".join([holder.fields.get("pids", "") for holder in holders])
    return sorted(set(pids.split(",")) - {""})
