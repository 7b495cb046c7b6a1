"""Decides which of a report's groupings and filters the ledger answers, and which the record."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpumon.accounting.projects import NO_PROJECTS, Projects
from gpumon.model.causes import Cause, parse_causes
from gpumon.model.periods import Period
from gpumon.model.points import printable
from gpumon.queries.derived import GROUP_KEY, PROJECT_KEY, DerivedNames
from gpumon.queries.grouping import Grouping, parse_grouping
from gpumon.queries.projects import PROJECT, ProjectRule
from gpumon.queries.run_tags import RunTags, has_record
from gpumon.queries.selection import (
    GROUP,
    FilteredReaders,
    Selection,
    filtered_readers,
    is_own_tag,
    job_tag,
)
from gpumon.queries.totals import CAUSE
from gpumon.storage.reader import Reader


class RecordQuery(NamedTuple):
    """What a report asks of the job record."""

    run_tags: Collection[str]  # the tags in which a run's value wins over the daemon's
    filters: Mapping[str, Collection[str]]  # on those of `run_tags` that are filtered
    job: str | None  # an ID that no tag of the ledger has

    @property
    def is_filter(self) -> bool:
        return bool(self.filters) or self.job is not None


class Question(NamedTuple):
    readers: FilteredReaders  # with all filters that the ledger's tags can apply
    grouping: Grouping
    record: RecordQuery
    needs_record: bool
    derived: DerivedNames
    causes: Collection[Cause]  # all, unless it is filtered by cause

    @property
    def is_about_causes(self) -> bool:
        return self.grouping.cause_index is not None or len(self.causes) < len(Cause)

    @property
    def filters_owners(self) -> bool:
        return self.readers.filters_owners or self.record.is_filter or bool(self.derived.filters)

    @property
    def has_whole_gpu_rows(self) -> bool:
        return not (self.grouping.is_by_owner or self.filters_owners)

    def as_filters(self) -> Reader:
        """Returns a reader that has all the filters, for a message to name them."""
        job = {} if self.record.job is None else {"job_id": [self.record.job]}
        names = {PROJECT_KEY: PROJECT, GROUP_KEY: GROUP}
        derived = {names[key]: values for key, values in self.derived.filters.items()}
        return self.readers.holders.where({**self.record.filters, **derived, **job})


def parse_question(
    reader: Reader, period: Period, by: str, selection: Selection, projects: Projects = NO_PROJECTS
) -> Question:
    run_tags = RunTags(reader, period)
    derived = DerivedNames(reader, ProjectRule(reader, period, projects), run_tags)
    grouping = parse_grouping(reader, by, run_tags, derived)
    defined: dict[str, Collection[str]] = {}
    own: dict[str, Collection[str]] = {}
    causes = set(Cause)
    for name, values in selection.tags.items():
        if (tag := derived.tag_for(name, f"--where {printable(name)}")) == PROJECT_KEY:
            derived.filters[tag] = {*values} & {*derived.filters.get(tag, values)}
        elif tag == CAUSE:
            causes &= parse_causes(values)
        elif is_own_tag(tag):
            own[tag] = {*values} & {*own.get(tag, values)}
        else:
            defined[name] = values
    changed = {tag: values for tag, values in own.items() if run_tags.change_filter(tag, values)}
    unchanged = {tag: values for tag, values in own.items() if tag not in changed}
    hosts, boards, holders, groups = filtered_readers(
        reader, Selection(defined, None, selection.gpus), period
    )
    if groups is not None:
        derived.filters[GROUP_KEY] = groups
    boards, holders, job = boards.where(unchanged), holders.where(unchanged), selection.job
    if job is not None and ((id_tag := job_tag(holders, job, period)) or not has_record(reader)):
        holders, job = holders.where({id_tag or "job_id": [job]}), None
    heeded = {*grouping.run_tags, *changed}
    if derived.has_project and run_tags.change_grouping(derived.rule.tag):
        heeded.add(derived.rule.tag)
    record = RecordQuery(heeded, changed, job)
    needs_record = bool(record.run_tags) or job is not None
    needs_record = needs_record or (grouping.is_by_job and has_record(reader))
    return Question(
        FilteredReaders(hosts, boards, holders), grouping, record, needs_record, derived, causes
    )
