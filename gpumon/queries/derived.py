"""The names of a holder that no single tag has: its project, its group and its cause.

A report reads the tags that they are made from, and then groups and filters by them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from gpumon.accounting.amounts import Amounts
from gpumon.model.catalogue import GROUP_TAG
from gpumon.model.errors import UsageError
from gpumon.model.periods import Period
from gpumon.queries.projects import NAMELESS_USERS, PROJECT, ProjectRule
from gpumon.queries.run_tags import RunTags
from gpumon.queries.selection import billed_group
from gpumon.queries.slices import SLICE, slice_start_ns
from gpumon.queries.totals import CAUSE, Holders, Key
from gpumon.storage.reader import OwnersHidden, Reader

# Holders can be grouped by these names, as by tags.
PROJECT_KEY, GROUP_KEY = "_project", "_group"
_TODAYS_GROUP = "A user's group is their primary one, as this machine knows it today."
_ONLY_DAEMONS_TAG = "Owners are hidden, so a project is only the tag of a host's daemon."


class DerivedNames:
    def __init__(self, reader: Reader, rule: ProjectRule, run_tags: RunTags) -> None:
        self._hides_owners, self.rule, self._run_tags = reader.hides("job"), rule, run_tags
        self.filters: dict[str, Collection[str]] = {}  # by PROJECT_KEY and GROUP_KEY
        self.has_project = False  # whether PROJECT_KEY is in use
        self.notes: set[str] = set()

    def tag_for(self, name: str, option: str) -> str:
        """Returns the tag or key that a name of --by or --where means.

        While only the users' tag gives projects, it is grouped by like any other tag. So a
        daemon's projects keep the unheld time of their GPUs.
        """
        if name.lower() in ("cause", "causes"):  # a user's tag of such a name keeps its meaning
            return self._own_tag(name, option) or CAUSE
        if name.lower() != PROJECT:
            return self._run_tags.tag_for(name, option) or GROUP_KEY
        tag = None if name == PROJECT and self._has_other_projects else self._own_tag(name, option)
        if tag and not (tag == self.rule.tag and self._has_other_projects):
            self.notes |= {_ONLY_DAEMONS_TAG} if self._hides_owners else set()
            return tag
        if self._hides_owners:
            raise OwnersHidden
        self.has_project = True
        return PROJECT_KEY

    def cuts(self, period: Period) -> list[int]:
        """Returns the times at which the period must be cut, because a user's project changes."""
        return self.rule.projects.changes(period) if self.has_project else []

    def source_tags(self, by: Iterable[str]) -> list[str]:
        """Returns the tags to read for this grouping and for the filters."""
        return list(dict.fromkeys(t for name in (*by, *self.filters) for t in self._sources(name)))

    def regroup(self, found: Holders, by: Sequence[str]) -> Holders:
        """Takes holders that are grouped by `source_tags(by)`, and empties them."""
        if not (keys := {PROJECT_KEY, GROUP_KEY} & {*by, *self.filters}):
            return found
        groups: dict[Key, Amounts] = {}
        lacking_energy, lacking_use = set(), set()
        while found.amounts:
            values, amounts = found.amounts.popitem()
            tags = dict(zip(found.tags, values, strict=True))
            tags |= {name: self._value(name, tags) for name in keys}
            if not all(tags[name] in wanted for name, wanted in self.filters.items()):
                continue
            if GROUP_KEY in keys and not tags[GROUP_TAG] and tags["user"] not in NAMELESS_USERS:
                self.notes.add(_TODAYS_GROUP)
            if (
                total := groups.setdefault(key := tuple(map(tags.get, by)), amounts)
            ) is not amounts:
                total.include(amounts)
            if values in found.lacking_energy:
                lacking_energy.add(key)
            if values in found.lacking_use:
                lacking_use.add(key)
        use = None if self.filters else found.use_by_slice
        return found._replace(
            tags=by,
            amounts=groups,
            lacking_energy=lacking_energy,
            lacking_use=lacking_use,
            use_by_slice=use,
        )

    def selects(self, tags: Mapping[str, str | None]) -> bool:
        """Tells whether the filters select a holder that has these `source_tags`."""
        return all(self._value(name, tags) in wanted for name, wanted in self.filters.items())

    def _value(self, name: str, tags: Mapping[str, str | None]) -> str | None:
        if name == GROUP_KEY:
            return billed_group(tags)
        return self.rule.of(tags, slice_start_ns(tags[SLICE]))

    def _sources(self, name: str) -> Sequence[str]:
        if name == PROJECT_KEY:
            return [*self.rule.source_tags, SLICE]
        return ["user", GROUP_TAG] if name == GROUP_KEY else [name]

    def _own_tag(self, name: str, option: str) -> str | None:
        try:
            return self._run_tags.tag_for(name, option)
        except UsageError:
            return None

    @cached_property
    def _has_other_projects(self) -> bool:
        has_file = bool(self.rule.projects.by_user)
        return has_file or (not self._hides_owners and self.rule.has_scheduler_projects())
