"""Writes the job record.

A part is one recorder's unbroken booking of one job under one holder on one GPU. Its points have
its amounts since it began. So they may arrive twice or in any order, and no state file has a say.
"""

import itertools
import json
import random
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum

from gpumon.accounting.amounts import Amounts
from gpumon.accounting.holders import job_ids
from gpumon.jobs.record import JobRecord
from gpumon.jobs.stored_resources import MAX_ID
from gpumon.model.catalogue import GPU_TAGS, JOB_FACTS, JOB_PART, JOB_PROGRESS
from gpumon.model.cause_fields import CAUSE_FIELDS
from gpumon.model.gpus import gpu_tags
from gpumon.model.periods import HOUR, SECOND
from gpumon.model.points import Fields, Point, Tags, valid_fields
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.sources.processes.membership import short_id

# The values of the tag `part_snapshot`. CHANGE follows a change of the labels or the verdict.
FIRST, CHANGE, HOUR_END, LAST = "first", "change", "hour_end", "last"
RUN_SLOT = "run"  # the tag `part_slot` begins with this if a `gpumon run` stored the part
RELEASED_SLOT = "released"  # and with this, if the part is a total of release 0.2
END_SLOT = "end"  # and with this, if the part only marks a job's end
# The stored field for each attribute of Amounts.
AMOUNT_FIELDS = {
    "seconds": "part_held_seconds",
    "idle": "part_idle_seconds",
    "joules": "part_energy_joules",
    "utilized": "part_utilized_seconds",
    "use_known": "part_utilization_known_seconds",
    "peak_bytes": "part_peak_memory_bytes",
    **{name: f"part_{name}" for name in CAUSE_FIELDS},
}
_ENTRY_LABELS = (*JOB_FACTS, "run_id", "job_array_id", "job_command")


class PartEnding(str, Enum):
    LEFT = "left"  # the job left the GPU
    CONTINUED = "continued"  # another part follows at once
    UNSEEN = "unseen"  # the recorder stopped watching, and the job may go on


@dataclass(slots=True)
class _Part:
    id: int
    slot: int  # parts that are open on one GPU at once need a series each
    tags: Tags  # those of its series
    entry: Point  # the newest ledger entry
    record: JobRecord
    job_started_ns: int = 0  # by the clock of that entry
    amounts: Amounts = field(default_factory=lambda: Amounts(0.0))
    stored_labels: object = None


class PartWriter:
    """Turns the ledger's entries by job into the points of the record.

    `own_tags` are the tags that the store adds to all points of this recorder.
    """

    def __init__(self, interval: float, own_tags: Tags = (), slot_prefix: str = "") -> None:
        self._interval = interval if interval > FULL_INTERVAL else None
        self._own_tags, self._slot_prefix = set(own_tags), slot_prefix
        self._parts: dict[object, _Part] = {}
        self._slots: defaultdict[Tags, set[int]] = defaultdict(set)
        self._time_ns = 0  # of the newest entries
        self._random = random.SystemRandom()

    def add(
        self, time_ns: int, entries: Iterable[tuple[Point, JobRecord]], listed: Collection[int]
    ) -> list[Point]:
        """Takes all entries of a full sample, each with its job. Returns the points to store.

        `listed` has the indices of the GPUs whose holders this sample shows.
        """
        present = {(e.tags, job_ids(e.fields), id(record)): (e, record) for e, record in entries}
        hours = time_ns // HOUR - self._time_ns // HOUR
        # Within a part, time only goes forward and no hour is skipped. Readers rely on both.
        is_broken = time_ns <= self._time_ns or hours > 1
        points = []
        if gone := [key for key in self._parts if is_broken or key not in present]:
            running = {id(record) for _, record in present.values()}
            for key in gone:
                part = self._parts.pop(key)
                is_listed = int(part.entry.tag("gpu") or 0) in listed
                ending = PartEnding.LEFT if is_listed else PartEnding.UNSEEN
                ending = PartEnding.CONTINUED if key in present else ending
                points.append(self._close(part, ending, id(part.record) not in running))
        if hours:
            points += [self._snapshot(part, HOUR_END) for part in self._parts.values()]
        self._time_ns = time_ns
        for key, (entry, record) in present.items():
            points += self._book(key, entry, record)
        return points

    def finish(self, ending: PartEnding = PartEnding.UNSEEN) -> list[Point]:
        """Returns the last snapshots of all open parts."""
        parts, self._parts = self._parts, {}
        return [self._close(part, ending, with_verdict=True) for part in parts.values()]

    def _book(self, key: object, entry: Point, record: JobRecord) -> list[Point]:
        part = self._parts.get(key)
        if is_new := part is None:
            part = self._parts[key] = self._open(entry, record)
        part.entry, part.job_started_ns = entry, record.started_ns
        part.amounts.add_entry(entry.fields)
        fields = _amount_fields(part.id, part.amounts)
        if record.measurement and record.measurement is not record.stored_measurement:
            record.stored_measurement = record.measurement  # one of the job's parts is enough
            fields |= record.measurement.fields()
        points = [Point(JOB_PROGRESS, part.tags, fields, self._time_ns)]
        labels = (record.verdict.get("verdict_codes"), *map(entry.fields.get, _ENTRY_LABELS))
        if labels != part.stored_labels:
            part.stored_labels = labels
            points.append(self._snapshot(part, FIRST if is_new else CHANGE))
        return points

    def _open(self, entry: Point, record: JobRecord) -> _Part:
        taken = self._slots[gpu := gpu_tags(entry.tags)]
        taken.add(slot := next(number for number in itertools.count() if number not in taken))
        tags = (*gpu, ("part_slot", f"{self._slot_prefix}{slot}"))
        return _Part(self._random.randrange(MAX_ID), slot, tags, entry, record)

    def _close(self, part: _Part, ending: PartEnding, with_verdict: bool) -> Point:
        """A job that goes on in other parts gets its verdict from those."""
        self._slots[gpu_tags(part.tags)].discard(part.slot)
        last = self._snapshot(part, LAST)
        if not with_verdict:
            last.fields.pop("verdict_codes", None)
        return last.with_fields({"part_ending": ending.value})

    def _snapshot(self, part: _Part, kind: str) -> Point:
        """It has the time of the part's newest entry, which no other recording has used."""
        owner = {name: value for name, value in part.entry.tags if name not in GPU_TAGS}
        labels = {name: part.entry.fields.get(name) for name in _ENTRY_LABELS}
        if labels["job_command"] == owner.get("command"):
            labels["job_command"] = None
        fields = owner | labels | _job_fields(part.record) | _amount_fields(part.id, part.amounts)
        fields["duration_seconds"] = max(0, self._time_ns - part.job_started_ns) / SECOND
        fields["polling_interval_seconds"] = self._interval
        if part.record.measurement:
            fields |= part.record.measurement.fields()
        tags = (*part.tags, ("part_snapshot", kind))
        if not self._own_tags.issuperset(json.loads(labels["job_run_tags"] or "{}").items()):
            tags += (("part_has_tags", "1"),)
        return Point(JOB_PART, tags, valid_fields(JOB_PART, fields), self._time_ns)


def end_mark(record: JobRecord, time_ns: int, number: int) -> Point:
    """Returns a part with no amounts, which says that a job ended while no one watched it."""
    fields = _job_fields(record) | {"part_ending": PartEnding.LEFT.value}
    fields["part_id"] = random.SystemRandom().randrange(MAX_ID)
    return _part_without_gpu(record, f"{END_SLOT}{number}", fields, time_ns)


def released_part(record: JobRecord, number: int) -> Point:
    """Returns what release 0.2 had added up for a job that was running at the upgrade.

    Its ID depends only on the job, so it counts once however often that state file is read.
    """
    part_id = int(short_id(record.labels["job_id"], record.started_ns), 16) % MAX_ID
    amounts = _amount_fields(part_id, record.amounts)
    fields = record.labels | _job_fields(record) | amounts
    fields |= {"part_ending": PartEnding.UNSEEN.value, "duration_seconds": record.seconds}
    fields["job_gpus"] = ",".join(map(str, record.gpus))
    return _part_without_gpu(record, f"{RELEASED_SLOT}{number}", fields, record.seen_ns)


def _part_without_gpu(record: JobRecord, slot: str, fields: Fields, time_ns: int) -> Point:
    # The index keeps the points of daemons with different GPUs apart.
    tags = (("part_slot", f"{slot}-{min(record.gpus, default=0)}"), ("part_snapshot", LAST))
    return Point(JOB_PART, tags, valid_fields(JOB_PART, fields), time_ns)


def _job_fields(record: JobRecord) -> Fields:
    fields = {name: record.labels[name] for name in ("job_id", "job_kind", "user")}
    verdict = record.verdict.get("verdict_codes")
    return fields | {"processes": len(record.pids), "verdict_codes": verdict}


def _amount_fields(part_id: int, amounts: Amounts) -> Fields:
    fields = {
        stored: value
        for name, stored in AMOUNT_FIELDS.items()
        if (value := getattr(amounts, name)) is not None
    }
    fields["part_id"] = part_id
    return fields
