"""The faults and the runs among a period's events."""

from collections.abc import Sequence
from typing import NamedTuple

from gpumon.model.events import FAULT_KINDS, SAME_FAULT_NS, EventKind, is_health_change
from gpumon.model.periods import SECOND
from gpumon.model.points import Point


class FaultRecord(NamedTuple):
    """One kind of fault in one place, however often it happened."""

    host: str | None
    gpu: str | None
    uuid: str | None
    kind: str
    code: int | None
    message: str
    hardware: bool | None
    health: int | None  # what it left of the GPU's; not stored by the first release
    times_ns: list[int]

    @property
    def is_grave(self) -> bool:
        return self.hardware is not False if self.health is None else self.health > 0


class RunRecord(NamedTuple):
    host: str | None
    run_id: str
    start_ns: int
    message: str  # of its end, or else of its start
    end: Point | None  # None if the period holds no end


def faults(events: Sequence[Point]) -> list[FaultRecord]:
    """`events` are in order of time. Grave faults come first, then the most recent."""
    found: dict[object, FaultRecord] = {}
    counted_ns: dict[object, int] = {}
    for event in events:
        tags, fields = dict(event.tags), event.fields
        if tags.get("kind") not in FAULT_KINDS:
            continue
        host, gpu, uuid = (tags.get(name) for name in ("host", "gpu", "uuid"))
        hardware = bool(fields["hardware"]) if "hardware" in fields else None
        details = (tags["kind"], fields.get("code"), fields.get("message", ""), hardware)
        # A run in a container sees the same GPU under another host name.
        same = (uuid or (host, gpu), *details[:2], fields.get("health"))
        if same not in counted_ns or event.time_ns - counted_ns[same] > SAME_FAULT_NS:
            counted_ns[same] = event.time_ns
            new = FaultRecord(host, gpu, uuid, *details, fields.get("health"), [])
            found.setdefault((host, gpu, same), new).times_ns.append(event.time_ns)
    return sorted(found.values(), key=lambda f: (not f.is_grave, -f.times_ns[-1], str(f[:5])))


def runs(events: Sequence[Point]) -> list[RunRecord]:
    """Those that started or ended among `events`, the most recent first."""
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
    """The most recent first."""
    return [each for each in reversed(events) if is_health_change(each)]
