"""Picks the faults, the runs and the changes of health out of a period's events."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpumon.model.events import FAULT_KINDS, SAME_FAULT_NS, EventKind, is_health_change
from gpumon.model.periods import DAY, MINUTE, SECOND
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.model.xids import look_up
from gpumon.sources.driver import NOT_LOADED


class FaultRecord(NamedTuple):
    """One kind of fault on one GPU or host, with every time at which it happened."""

    host: str | None
    gpu: str | None
    uuid: str | None
    kind: str
    code: int | None
    message: str
    hardware: bool | None
    health: int | None  # the GPU's health after the fault; release 0.1 did not store it
    times_ns: list[int]
    holders: dict[int, str]  # who held the GPU, by those of `times_ns` for which that is stored
    job_ids: dict[int, list[str]]  # their jobs, likewise; an empty list means that no one held it
    follow_ups_ns: set[int]  # those of `times_ns` at which it was part of a failure already counted

    @property
    def failure_count(self) -> int:
        """Counts an Xid and the loss that it causes once, under the one that came first."""
        return len(self.times_ns) - len(self.follow_ups_ns)

    @property
    def is_grave(self) -> bool:
        return self.hardware is not False if self.health is None else self.health > 0


class RunRecord(NamedTuple):
    host: str | None
    run_id: str
    start_ns: int
    message: str  # that of its `run_end` event, or else of its `run_start` event
    end: Point | None  # None if the run did not end in the period


def is_fault(event: Point) -> bool:
    """A module that is not loaded is usual at a boot. If it stays so, the host's health changes."""
    if event.tag("kind") == EventKind.DRIVER_DOWN and event.fields.get("code") == NOT_LOADED:
        return begins_outage(event)
    return event.tag("kind") in FAULT_KINDS


def faults(events: Sequence[Point]) -> list[FaultRecord]:
    """Takes events in order of time. Returns the grave faults first, and the newest first."""
    found: dict[object, FaultRecord] = {}
    counted: dict[object, FaultRecord] = {}
    failures = _OpenFailures()
    for event in without_repeated_outages(events):
        tags, fields = dict(event.tags), event.fields
        if not is_fault(event):
            failures.end_with(event)
            continue
        host, gpu, uuid = (tags.get(name) for name in ("host", "gpu", "uuid"))
        hardware = bool(fields["hardware"]) if "hardware" in fields else None
        details = (tags["kind"], fields.get("code"), fields.get("message", ""), hardware)
        # A run in a container sees the same GPU under another host name.
        key = (uuid or (host, gpu), *details[:2], fields.get("health"))
        if key not in counted or event.time_ns - counted[key].times_ns[-1] > SAME_FAULT_NS:
            new = FaultRecord(host, gpu, uuid, *details, fields.get("health"), [], {}, {}, set())
            counted[key] = found.setdefault((host, gpu, key), new)
            counted[key].times_ns.append(event.time_ns)
            if failures.takes(event):
                counted[key].follow_ups_ns.add(event.time_ns)
        # Only the daemon's copy has the holders, and it may come second.
        fault = counted[key]
        if "fault_holders" in fields:
            fault.holders.setdefault(fault.times_ns[-1], fields["fault_holders"])
        if "fault_holder_count" in fields:
            ids = fields["fault_jobs"].split(",") if "fault_jobs" in fields else []
            if ids or not fields["fault_holder_count"]:
                fault.job_ids.setdefault(fault.times_ns[-1], ids)
    return sorted(found.values(), key=lambda f: (not f.is_grave, -f.times_ns[-1], str(f[:5])))


class _OpenFailures:
    """The failure that each GPU is in. One failure often brings several Xids and a loss."""

    def __init__(self) -> None:
        self._events: dict[object, list[Point]] = {}

    def takes(self, fault: Point) -> bool:
        """Tells whether a fault belongs to an open failure. A repeated fault begins a new one."""
        if not fault.tag("gpu") or not (begins_outage(fault) or is_fatal_xid(fault)):
            return False
        earlier = self._events.get(gpu := _gpu_of(fault), [])
        # A store lacks the end of a failure if no daemon ran then, and a brief stall has none.
        is_stall = all(each.tag("kind") == EventKind.GPU_STALLED for each in earlier)
        has_moved = any(each.tag("host") != fault.tag("host") for each in earlier)
        longest_ns = MINUTE if is_stall or has_moved else DAY
        is_recent = earlier and fault.time_ns - earlier[0].time_ns <= longest_ns
        is_follow_up = bool(is_recent) and _name_of(fault) not in map(_name_of, earlier)
        self._events[gpu] = [*earlier, fault] if is_follow_up else [fault]
        return is_follow_up

    def end_with(self, event: Point) -> None:
        earlier = self._events.get(gpu := _gpu_of(event), [])
        if ends_fault(event) or (ends_outage(event) and not any(map(is_fatal_xid, earlier))):
            self._events.pop(gpu, None)


def _gpu_of(event: Point) -> object:
    return event.tag("uuid") or (event.tag("host"), event.tag("gpu"))


def _name_of(fault: Point) -> object:
    return fault.tag("kind"), fault.fields.get("code")


def is_fatal_xid(event: Point) -> bool:
    """Release 0.1 did not store the health that an Xid causes."""
    usual = look_up(event.fields.get("code", 0)).health
    return event.tag("kind") == EventKind.XID and event.fields.get("health", usual) == Health.FAULTY


def begins_outage(event: Point) -> bool:
    """Tells whether a GPU, or a host's faulty driver, is reported not to answer."""
    if (kind := event.tag("kind")) == EventKind.DRIVER_DOWN:
        return bool(event.fields.get("health"))
    return kind in (EventKind.GPU_LOST, EventKind.GPU_STALLED)


def ends_outage(event: Point) -> bool:
    """After a reboot, the only sign of the end is the change of health."""
    return event.tag("kind") in (EventKind.GPU_RECOVERED, EventKind.DRIVER_UP) or ends_fault(event)


def ends_fault(event: Point) -> bool:
    return is_health_change(event) and event.fields.get("code") != Health.FAULTY


def without_repeated_outages(events: Sequence[Point]) -> Iterator[Point]:
    """Leaves out the reports of an outage that has not ended. Each start of a recorder adds one.

    Takes events in order of time.
    """
    began: dict[object, Point] = {}  # the first report of each outage
    faulty: set[object] = set()
    for event in events:
        host, uuid = event.tag("host"), event.tag("uuid")
        slot = (host, event.tag("gpu"))  # a GPU that is down at the start gives no UUID
        if ends_outage(event):
            began.pop(uuid, None)
            began.pop(slot, None)
            faulty.discard(slot)
        elif is_health_change(event):
            faulty.add(slot)
        elif begins_outage(event):
            first = began.get(uuid or slot)
            # A brief stall changes no health, so its end is not stored if its recorder has stopped.
            if first and first.tag("kind") == EventKind.GPU_STALLED and slot not in faulty:
                first = None
            # The daemon's copy of the first report has the holders, and may come second.
            if first and event.time_ns - first.time_ns > SAME_FAULT_NS:
                continue
            began |= dict.fromkeys((uuid or slot, slot), first or event)
        yield event


def runs(events: Sequence[Point]) -> list[RunRecord]:
    """Returns the runs that started or ended in `events`, the newest first."""
    found: dict[object, RunRecord] = {}
    for event in events:
        kind, host, fields = event.tag("kind"), event.tag("host"), event.fields
        if kind in (EventKind.RUN_START, EventKind.RUN_END):
            run_id = fields.get("run_id", str(event.time_ns))
            start_ns = event.time_ns - round(fields.get("duration_seconds", 0) * SECOND)
            new = RunRecord(host, run_id, start_ns, fields.get("message", ""), None)
            run = found.setdefault((host, run_id), new)
            if kind == EventKind.RUN_END:
                found[host, run_id] = run._replace(message=new.message, end=event)
    return sorted(found.values(), key=lambda run: (-run.start_ns, run.run_id))


def health_changes(events: Sequence[Point]) -> list[Point]:
    """Returns the `health_changed` events, the newest first."""
    return [each for each in reversed(events) if is_health_change(each)]
