"""Gives a Trace the points that are stored, where holders are added up by owner."""

from collections.abc import Callable, Iterable

from gpumon.model.catalogue import PID, PROCESS
from gpumon.model.points import Point
from gpumon.sources.processes.tree import JobState

_OURS, _THEIRS = 1, 2
STORED_JOB = JobState(frozenset([_OURS]), is_followed=False)


def as_processes(points: Iterable[Point], is_ours: Callable[[Point], bool]) -> list[Point]:
    """For `Trace.add`, with STORED_JOB."""

    def process(holder: Point) -> Point:
        fields = holder.fields | {"pid": _OURS if is_ours(holder) else _THEIRS}
        if (instance := holder.fields.get("mig_instances", "")).isdecimal():
            fields["mig_instance"] = int(instance)
        return holder._replace(measurement=PID, fields=fields)

    return [process(point) if point.measurement == PROCESS else point for point in points]
