"""Decides the project of a holder or a job. No other place does.

It is the first of: the scheduler's account or the namespace, the run's tag, the daemon's tag, and
the projects file. Earlier releases reported the tag alone. So where their data has such a tag,
their accounts and namespaces are no projects, and their reports keep their rows.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

from gpumon.accounting.projects import NO_PROJECTS, Projects
from gpumon.model.catalogue import (
    GPU,
    GPU_SUMS,
    GROUP_TAG,
    NO_SCHEDULER_PROJECT,
    PROCESS,
    PROCESS_SUMS,
    PROJECT_TAG,
    USER_SUMS,
)
from gpumon.model.periods import DAY, HOUR, Period
from gpumon.model.points import Point, Tags
from gpumon.queries.alignment import aligned_to_rollups
from gpumon.queries.job_part import JobPart
from gpumon.queries.rollups import RollupPlan, hours_around
from gpumon.queries.run_tags import read_overrides
from gpumon.storage.reader import Reader, Reduce

PROJECT = "project"
_NEW_TAGS = (GROUP_TAG, PROJECT_TAG)
NAMELESS_USERS = ("unknown", "hidden")  # they never have a group or a scheduler's project
_HELD = {"seconds": Reduce("sum", "held_seconds")}

Named = Mapping[str, str | None]  # the values of some tags


class ProjectRule:
    """The projects in one period of one store. Nothing is read until a method needs it."""

    def __init__(self, reader: Reader, period: Period, projects: Projects = NO_PROJECTS) -> None:
        self._reader = reader.without_filter("host")  # a filter must not change a project
        self._period, self.projects = period, projects

    def of(self, tags: Named, time_ns: int) -> str | None:
        """Takes the `source_tags` of a holder, in which a run's tag has replaced the daemon's."""
        own = self.scheduler_project(tags) or tags.get(self.tag)
        return own or self.projects.of(tags.get("user"), time_ns)

    def all_of(self, tags: Named, period: Period) -> list[str | None]:
        """Returns each project that a holder with these tags had in the period, oldest first."""
        changes = self.projects.changes(period, tags.get("user") or "")
        return [self.of(tags, time_ns) for time_ns in (period.start_ns, *changes)]

    @cached_property
    def tag(self) -> str:
        """The name of the users' tag. A daemon may have it in another letter case."""
        names = sorted(name for name in self._board_tags if name.lower() == PROJECT)
        return names[-1] if names else PROJECT

    @property
    def source_tags(self) -> list[str]:
        return ["user", self.tag, *self._scheduler_tags]

    def has_scheduler_projects(self) -> bool:
        if self._holder_tags.isdisjoint(("job_account", "pod_namespace")):
            return False
        start_ns, end_ns = hours_around(self._period)
        inner = self._user_sums(Period(start_ns + HOUR, end_ns - HOUR))
        if any(map(self.scheduler_project, inner)):  # this is much faster than the exact answer
            return True
        plan = RollupPlan(self._reader, aligned_to_rollups(self._reader, self._period))
        holders = _named(plan.parts(self._reader, PROCESS, _HELD, self._scheduler_tags))
        return any(map(self.scheduler_project, holders))

    @cached_property
    def has_only_new_data(self) -> bool:
        """Whether the period's hourly sums show that no earlier release recorded in it."""
        holders = self._user_sums(hours_around(self._period))
        return bool(holders) and not any(map(_is_released, holders))

    def scheduler_project(self, tags: Named) -> str | None:
        if confirmed := tags.get(PROJECT_TAG):
            return None if confirmed == NO_SCHEDULER_PROJECT else confirmed
        released = tags.get("job_account") or tags.get("pod_namespace")
        return released if released and not self._has_released_tag else None

    @cached_property
    def _scheduler_tags(self) -> list[str]:
        # The users' sums have no namespace, and reading the sums of each job is much slower.
        needs_namespace = "pod_namespace" in self._holder_tags and not self.has_only_new_data
        return [PROJECT_TAG, "job_account", *["pod_namespace"] * needs_namespace]

    @cached_property
    def _has_released_tag(self) -> bool:
        """Looks at all times, so that the answer is the same for each period and stays so."""
        ever = Period(0, max(self._period.end_ns, time.time_ns()) + DAY)
        overrides = read_overrides(self._reader, ever)
        if any(each.tag == self.tag and each.is_released for each in overrides):
            return True
        if self.tag not in self._board_tags:
            return False
        if self._holder_tags.isdisjoint(_NEW_TAGS):
            return True
        released = [*filter(_is_released, self._user_sums(ever))]
        if not released:  # as in a Prometheus, which has no sums
            found = self._reader.parts(PROCESS, _HELD, self._period, ["user", self.tag, *_NEW_TAGS])
            released = [*filter(_is_released, _named(found))]
        return any(self.tag in holder for holder in released)

    def _user_sums(self, period: Period) -> list[Named]:
        if period.seconds <= 0 or not self._reader.tag_names(USER_SUMS):
            return []
        by = ["user", self.tag, "job_account", *_NEW_TAGS]
        return _named(self._reader.parts(USER_SUMS, _HELD, period, by))

    @cached_property
    def _board_tags(self) -> set[str]:
        return {*self._reader.tag_names(GPU), *self._reader.tag_names(GPU_SUMS)}

    @cached_property
    def _holder_tags(self) -> set[str]:
        return {*self._reader.tag_names(PROCESS), *self._reader.tag_names(PROCESS_SUMS)}


def job_tags(parts: Sequence[JobPart]) -> Named:
    """Returns one job's tags, for `ProjectRule.of`.

    If a daemon saw the job, only its accounts count: the user sets up what a run asks for its own.
    """
    if len(parts) == 1:  # most jobs have one part, and this is much faster
        return dict(_project_tags(parts[0].tags + parts[0].run_tags) + parts[0].owner)
    tags: dict[str, str] = {}
    for part in sorted(parts, key=lambda part: not part.is_of_daemon):
        tags.update(_project_tags(part.tags))
    for part in parts:
        tags.update(_project_tags(part.run_tags))
    owners = [part for part in parts if part.is_of_daemon] or parts
    for part in sorted(owners, key=lambda part: part.label(PROJECT_TAG) != NO_SCHEDULER_PROJECT):
        tags.update(part.owner)
    return tags


@lru_cache(4096)
def _project_tags(tags: Tags) -> Tags:
    """Leaves all other tags out, since a run could give one the name of the scheduler's."""
    return tuple(tag for tag in tags if tag[0].lower() == PROJECT)


def _is_released(holder: Named) -> bool:
    return holder.keys().isdisjoint(_NEW_TAGS) and holder.get("user") not in NAMELESS_USERS


def _named(points: Iterable[Point]) -> list[Named]:
    return [dict(tags) for tags in {point.tags for point in points}]
