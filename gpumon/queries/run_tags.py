"""Finds the tags of `gpumon run` that a report has to heed. Only the job record has them."""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from gpumon.jobs.parts import CHANGE, FIRST, RUN_SLOT
from gpumon.model.catalogue import GROUP_TAG, JOB_PART, PROJECT_TAG
from gpumon.model.periods import Period
from gpumon.queries.job_part import parse_run_tags
from gpumon.queries.part_search import hours_before
from gpumon.queries.rollups import hours_around
from gpumon.queries.selection import is_own_tag, stored_tag
from gpumon.storage.reader import Reader

_LABELS = ("job_run_tags", GROUP_TAG, PROJECT_TAG)
_FIELDS = (*_LABELS, "part_id", "part_ending")


class Override(NamedTuple):
    """A tag to which a run gave another value than the daemon that booked the run."""

    tag: str
    runs_value: str
    daemons_value: str | None
    is_released: bool  # a release that knew no projects stored it


class RunTags:
    """The runs' tags in the hours of a period. Nothing is read until a method needs it."""

    def __init__(self, reader: Reader, period: Period) -> None:
        self._reader, self._period = reader, hours_around(period)

    def tag_for(self, name: str, option: str) -> str | None:
        """Works like `stored_tag`, but also knows the tags that only runs have."""
        return stored_tag(self._reader, name, option, self._names())

    def change_grouping(self, tag: str) -> bool:
        return is_own_tag(tag) and any(each.tag == tag for each in self._overrides)

    def change_filter(self, tag: str, values: Collection[str]) -> bool:
        """Tells whether a run's tag takes its job into this filter, or out of it."""
        return is_own_tag(tag) and any(
            each.tag == tag and (each.runs_value in values) != (each.daemons_value in values)
            for each in self._overrides
        )

    def _names(self) -> Iterator[str]:
        """Ends with the earlier runs' names, so that a period without such a run is no error."""
        yield from (each.tag for each in self._overrides)
        earlier = Period(0, self._period.start_ns)
        yield from (each.tag for each in read_overrides(self._reader, earlier))

    @cached_property
    def _overrides(self) -> set[Override]:
        return read_overrides(self._reader, self._period)


def has_record(reader: Reader) -> bool:
    """Tells whether the store has a job record, and this reader may read it."""
    return reader.keeps_events and not reader.hides("job") and bool(reader.tag_names(JOB_PART))


def read_overrides(reader: Reader, period: Period) -> set[Override]:
    if not reader.keeps_events or reader.hides("job"):
        return set()
    if "part_has_tags" not in (tags := reader.tag_names(JOB_PART)):
        return set()
    tagged = reader.where({"part_has_tags": ["1"]})
    before = list(tagged.rows(JOB_PART, tags, _FIELDS, hours_before(period.start_ns)))
    ended = {each.fields.get("part_id") for each in before if "part_ending" in each.fields}
    snapshots = chain(
        (each for each in before if each.fields.get("part_id") not in ended),
        tagged.where({"part_snapshot": [FIRST, CHANGE]}).rows(JOB_PART, tags, _LABELS, period),
    )
    overrides = set()
    labelled = {(each.tags, tuple(map(each.fields.get, _LABELS))) for each in snapshots}
    for series, (text, group, project) in labelled:
        if not (daemons := dict(series)).get("part_slot", "").startswith(RUN_SLOT):
            overrides |= {
                Override(tag, value, daemons.get(tag), not (group or project))
                for tag, value in parse_run_tags(text)
                if is_own_tag(tag) and value != daemons.get(tag)
            }
    return overrides
