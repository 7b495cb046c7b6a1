"""Parses `--by`, and says which tags name a row of a report."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU, GPU_SUMS, OWNER_TAGS
from gpumon.model.errors import UsageError
from gpumon.model.points import printable
from gpumon.queries.derived import GROUP_KEY, PROJECT_KEY, DerivedNames
from gpumon.queries.projects import PROJECT
from gpumon.queries.run_tags import RunTags
from gpumon.queries.selection import GROUP
from gpumon.queries.totals import CAUSE, JOB_ID, JOB_NUMBER, Key
from gpumon.storage.reader import Reader


class Column(NamedTuple):
    """One of the values that name a row."""

    name: str  # in the output
    tag: str  # from which the value is made


_DERIVED = {GROUP_KEY: GROUP, PROJECT_KEY: PROJECT, CAUSE: "cause"}
_JOB, _COMMAND = Column("job", JOB_ID), Column("command", "command")
GROUPINGS = {
    "user": (Column("user", "user"),),
    "job": (_JOB, Column("user", "user"), _COMMAND),
    "gpu": tuple(Column(tag, tag) for tag in ("host", "gpu", "uuid", "model")),
    "host": (Column("host", "host"),),
}


class Grouping:
    """How a report groups its rows. A row's key begins with a value for each of `columns`."""

    def __init__(self, parts: Mapping[str, Sequence[Column]], run_tags: RunTags | None) -> None:
        self.parts = parts  # the columns of each name in --by
        self.by = ",".join(parts)
        self.columns = list(dict.fromkeys(column for each in parts.values() for column in each))
        self.is_by_job = _JOB in self.columns
        self._column_tags = [column.tag for column in self.columns]
        self.cause_index = self._column_tags.index(CAUSE) if CAUSE in self._column_tags else None
        # What is read. Time is divided among the causes afterwards.
        self.tags = [t for t in self._column_tags if t != CAUSE] + [JOB_NUMBER] * self.is_by_job
        self.run_tags = [tag for tag in self.tags if run_tags and run_tags.change_grouping(tag)]
        self.is_by_owner = bool(self.run_tags) or not {
            *OWNER_TAGS,
            GROUP_KEY,
            PROJECT_KEY,
        }.isdisjoint(self.tags)
        # A job is one row, whatever commands it runs. The row shows the main command.
        self.shows_main_command = self.is_by_job and "command" not in parts

    def key(self, tags: Mapping[str, str | None]) -> Key:
        """Returns the key of the row to which a holder or a board with these tags belongs."""
        if self.shows_main_command and tags[JOB_ID]:
            tags = {**tags, "command": None}
        key = tuple(map(tags.get, self._column_tags))
        return (*key, number) if (number := tags.get(JOB_NUMBER)) else key

    def with_command(self, key: Key, command: str | None) -> Key:
        index = self.columns.index(_COMMAND)
        return (*key[:index], command, *key[index + 1 :])


BY_CAUSE = Grouping({"cause": [Column("cause", CAUSE)]}, None)


def parse_grouping(reader: Reader, by: str, run_tags: RunTags, derived: DerivedNames) -> Grouping:
    """Takes names that are separated by commas. A name that is given twice counts once."""
    names = [name for each in by.split(",") if (name := each.strip())]
    reader.refuse_hidden(names)
    if "," in by and by in (*reader.tag_names(GPU), *reader.tag_names(GPU_SUMS)):
        names = [by]  # a tag of the user's can have a comma in its name
    if not names:
        raise UsageError(f"--by {printable(by)}: name a grouping, such as user or job.")
    return Grouping(dict(_part(name, derived) for name in names), run_tags)


def _part(name: str, derived: DerivedNames) -> tuple[str, Sequence[Column]]:
    """Returns a grouping's name in the output, and its columns."""
    if name.lower() in GROUPINGS:
        return name.lower(), GROUPINGS[name.lower()]
    if name in ("kind", "mig_instance"):  # events and instances have these tags, but no ledger
        raise UsageError(
            f"--by {name}: time is booked by whole GPUs and their owners. Try --by job."
        )
    tag = derived.tag_for(name, f"--by {printable(name)}")
    name = name if tag == "job_account" else _DERIVED.get(tag, tag)
    return name, [Column(name, tag)]
