"""A part of the job record, and how it is made from a stored snapshot."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from gpumon.accounting.amounts import Amounts, is_booked
from gpumon.accounting.prices import Use
from gpumon.jobs.identity import SCHEDULER
from gpumon.jobs.parts import (
    AMOUNT_FIELDS,
    END_SLOT,
    HOUR_END,
    RELEASED_SLOT,
    RUN_SLOT,
)
from gpumon.jobs.stored_verdict import verdict_codes
from gpumon.model.catalogue import OWNER_TAGS
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Fields, Point, Tags, make_tags

_NO_TIMES: Mapping[int, Amounts] = {}  # all parts share it, to save memory
_PART_TAGS = ("part_slot", "part_snapshot", "part_has_tags")


@dataclass(slots=True)
class JobPart:
    """What one recorder has stored of a job on one host."""

    id: str  # the job's
    kind: str
    host: str
    gpus: str  # their indices. Only a run's event and release 0.2 have several in one part
    model: str | None
    start_ns: int  # when the job took its first GPU on this host
    end_ns: int  # when the part was last seen
    ending: str | None  # a PartEnding, or None if the part is open or its recorder was killed
    amounts: Amounts
    in_period: Amounts | None  # None if it cannot be known
    tags: Tags  # the host's, the GPU's and the recorder's own
    owner: Tags  # the holder's tags, but for `job_id`, and with its launcher as `job_command`
    processes: int = 1
    verdict_codes: tuple[str, ...] = ()
    array_id: str | None = None
    run_id: str | None = None
    run_name: str | None = None
    run_tags: Tags = ()
    launched_ns: int | None = None
    restarts: int | None = None
    interval: float = 0  # the recorder's, if it is long
    number: int | None = None  # its `part_id`; None if it was made from an event
    slot: str = ""
    ends_hour: bool = False  # its newest snapshot is of the kind HOUR_END
    waited_seconds: float | None = None
    queued_seconds: float | None = None
    run: Point | None = None  # the event of a `gpumon run`, if it was made from that
    # `prepare_pricing` sets these two, if prices change.
    until: Mapping[int, Amounts] = field(default_factory=lambda: _NO_TIMES)  # used before each time
    period: Period | None = None  # of `in_period`

    def amounts_until(self, time_ns: int) -> Amounts | None:
        if time_ns <= self.start_ns:
            return Amounts()
        return self.amounts if time_ns > self.end_ns else self.until.get(time_ns)

    @property
    def whole_use(self) -> Use:
        return Use(self.model, Period(self.start_ns, self.end_ns + 1), self.amounts, self.until)

    @property
    def use_in_period(self) -> Use:
        whole, amounts = self.whole_use, self.in_period or Amounts()
        if not self.period:
            return whole._replace(amounts=amounts)
        starts, ends = zip(whole.period, self.period, strict=True)
        before = self.amounts_until(self.period.start_ns)
        until = {time_ns: each.minus(before) for time_ns, each in self.until.items() if before}
        return Use(self.model, Period(max(starts), min(ends)), amounts, until)

    @property
    def key(self) -> tuple[str, int]:
        return self.host, self.number or 0

    @property
    def is_of_daemon(self) -> bool:
        return not (self.run or self.slot.startswith(RUN_SLOT))

    @property
    def is_in_ledger(self) -> bool:
        """Whether it is a piece of the ledger's entries of the period."""
        is_booked_now = self.in_period is not None and is_booked(self.in_period.seconds)
        return is_booked_now and self.is_of_daemon and self.uuid is not None

    @property
    def is_carried_over(self) -> bool:
        """Whether it is what release 0.2 had added up for a job that ran during the upgrade."""
        return self.slot.startswith(RELEASED_SLOT)

    @property
    def is_end_mark(self) -> bool:
        """Whether it only says that the job has ended. Its time may be long after that end."""
        return self.slot.startswith(END_SLOT)

    @property
    def uuid(self) -> str | None:
        return dict(self.tags).get("uuid")

    @property
    def ledger_tags(self) -> Tags:
        """The tags of the ledger's points that this part is a piece of."""
        job_id = (("job_id", self.id),) if self.kind == SCHEDULER else ()
        return (*self.tags, *(tag for tag in self.owner if tag[0] != "job_command"), *job_id)

    def label(self, name: str) -> str | None:
        for key, value in self.owner:
            if key == name:
                return value
        return None


def part_of(snapshot: Point) -> JobPart:
    fields, get = snapshot.fields, snapshot.fields.get
    host, gpu, model, slot, ends_hour, tags = _series(snapshot.tags)
    launched = get("job_launched_seconds")
    return JobPart(
        fields["job_id"],
        sys.intern(get("job_kind", "")),
        host,
        gpu or get("job_gpus", ""),
        model or get("job_model"),
        snapshot.time_ns - round(get("duration_seconds", 0) * SECOND),
        snapshot.time_ns,
        sys.intern(get("part_ending", "")) or None,
        amounts_of(fields),
        None,
        tags,
        owner_of(fields),
        get("processes", 1),
        verdict_codes(fields),
        get("job_array_id"),
        get("run_id"),
        get("job_run_name"),
        parse_run_tags(get("job_run_tags")),
        launched and round(launched * SECOND),
        get("job_restarts"),
        get("polling_interval_seconds", 0),
        fields["part_id"],
        slot,
        ends_hour,
        get("job_waited_seconds"),
        get("job_queued_seconds"),
    )


def amounts_of(fields: Fields) -> Amounts:
    return Amounts(*map(fields.get, AMOUNT_FIELDS.values()))


_OWNER_FIELDS = (*(name for name in OWNER_TAGS if name != "job_id"), "job_command")


def owner_of(fields: Fields) -> Tags:
    return _owner(tuple(map(fields.get, _OWNER_FIELDS)))


# Many parts have the same labels, so these functions let them share one copy.
@lru_cache(4096)
def _owner(values: tuple[str | None, ...]) -> Tags:
    return tuple((n, v) for n, v in zip(_OWNER_FIELDS, values, strict=True) if v is not None)


@lru_cache(4096)
def _series(tags: Tags) -> tuple[str, str | None, str | None, str, bool, Tags]:
    named = dict(tags)
    kept = tuple(tag for tag in tags if tag[0] not in _PART_TAGS)
    host, slot = named.get("host", ""), named.get("part_slot", "")
    return (
        host,
        named.get("gpu"),
        named.get("model"),
        slot,
        named.get("part_snapshot") == HOUR_END,
        kept,
    )


@lru_cache(4096)
def parse_run_tags(text: str | None) -> Tags:
    try:
        return make_tags(json.loads(text)) if text else ()
    except (ValueError, AttributeError):
        return ()
