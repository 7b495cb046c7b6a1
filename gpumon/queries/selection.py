"""Parses the filters that commands take, and applies them to a reader."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpumon.config import parsing
from gpumon.model.catalogue import (
    AGENT,
    GPU,
    GPU_SUMS,
    GROUP_TAG,
    OWNER_TAGS,
    PROCESS,
    PROCESS_SUMS,
)
from gpumon.model.errors import UsageError
from gpumon.model.exposition import legal_name
from gpumon.model.periods import Period
from gpumon.model.points import printable
from gpumon.sources.system import primary_group
from gpumon.storage.reader import Reader

JOB_TAGS = ("job_id", "pod", "container")
# These names mean the Unix group and the job's account, unless a daemon has tags of these names.
GROUP, ACCOUNT = "group", "account"
_DEFINED_TAGS = ("host", "gpu", "uuid", "model", "kind", "mig_instance", *OWNER_TAGS)


class Selection(NamedTuple):
    tags: Mapping[str, Collection[str]] = {}  # a point must have one of each tag's values
    job: str | None = None
    gpus: Collection[str] = ()  # indices and UUIDs

    def __str__(self) -> str:
        named = {**self.tags, "job": [self.job] if self.job else [], "gpu": self.gpus}
        named["gpu"] = [*self.gpus, *self.tags.get("gpu", ())]
        parts = (f"{tag}={','.join(sorted(values))}" for tag, values in named.items() if values)
        return printable(" ".join(parts))


def parse_selection(
    users: Sequence[str], job: str | None, gpus: str | None, host: str | None, where: Sequence[str]
) -> Selection:
    tags = defaultdict(list)
    for text in where:
        tag, _, value = map(str.strip, text.partition("="))
        if not (tag and value):
            raise UsageError(f"--where: write {text!r} as TAG=VALUE.")
        tags[tag].append(value)
    if users:
        tags["user"] += users
    if host is not None:
        tags["host"].append(host)
    try:
        return Selection(dict(tags), job, parsing.gpus(gpus or "all"))
    except ValueError as error:
        raise UsageError(f"--gpus: {error}.") from None


class FilteredReaders(NamedTuple):
    """One store, with more filters at each level."""

    hosts: Reader  # filtered by host
    boards: Reader  # also by GPU, and by the user's own tags
    holders: Reader  # also by owner and job
    # With a filter by group, `holders` has all the time of each user who was ever in one of them.
    groups: Collection[str] | None = None

    @property
    def filters_owners(self) -> bool:
        return self.holders.filters != self.boards.filters


def filtered_readers(reader: Reader, selection: Selection, period: Period) -> FilteredReaders:
    board_filters: dict[str, Collection[str]] = {}
    owner_filters: dict[str, Collection[str]] = {}
    groups = None
    for name, values in selection.tags.items():
        tag = stored_tag(reader, name, f"--where {printable(name)}")
        if tag is None:
            groups = {*values} & {*(values if groups is None else groups)}
            tag, values = "user", _members(reader, groups, period)
        filters = owner_filters if tag in OWNER_TAGS else board_filters
        filters[tag] = {*values} & {*filters.get(tag, values)}
    hosts = reader.where({tag: board_filters[tag] for tag in ["host"] if tag in board_filters})
    boards = _filtered_by_gpus(reader.where(board_filters), selection.gpus, period)
    holders = boards.where(owner_filters)
    if selection.job is not None:
        tag = job_tag(holders, selection.job, period) or "job_id"
        holders = holders.where({tag: [selection.job]})
    return FilteredReaders(hosts, boards, holders, groups)


def is_own_tag(tag: str) -> bool:
    """Tells whether users may give this tag a meaning. gpumon defines all other names."""
    return tag.lower() not in (*_DEFINED_TAGS, "job", GROUP, ACCOUNT) and not tag.startswith("_")


def stored_tag(reader: Reader, name: str, option: str, run_tags: Iterable[str] = ()) -> str | None:
    """Returns the stored tag that `name` means. None means the Unix group, which is no tag.

    `run_tags` has further names. They are read only if no tag of the ledger fits.
    """
    reader.refuse_hidden([name])
    if name in _DEFINED_TAGS:
        return name
    stored = {*reader.tag_names(GPU), *reader.tag_names(GPU_SUMS)}
    if not is_own_tag(name) and name in stored and (daemons := reader.tag_names(AGENT)):
        stored -= {name} - {*daemons}  # one user's run must not change what the name means
    if name in stored or not stored:
        return name
    if name.lower() in (GROUP, ACCOUNT):
        return "job_account" if name.lower() == ACCOUNT else None
    known = sorted(tag for tag in {*stored, *OWNER_TAGS, GROUP, ACCOUNT} if not reader.hides(tag))
    # Prometheus replaces each character that it does not allow with _.
    if (
        len(similar := [tag for tag in known if tag.lower() in (name.lower(), legal_name(name))])
        == 1
    ):
        return similar[0]
    for tag in run_tags:
        if tag == name:
            return tag
        known.append(tag)
    known += [] if reader.hides("job") else ["project"]
    choices = printable(", ".join(sorted({*known})))
    raise UsageError(f"{option}: no such tag is stored. Give one of: {choices}.")


@lru_cache(maxsize=4096)
def unix_group(user: str | None) -> str | None:
    """Returns the user's primary group, as this machine knows it."""
    group = primary_group(user or "")
    return group and printable(group)


def billed_group(tags: Mapping[str, str | None]) -> str | None:
    """Returns the group that was stored with a holder, or else the user's present group."""
    return tags.get(GROUP_TAG) or unix_group(tags.get("user"))


def job_tag(reader: Reader, job: str, period: Period) -> str | None:
    """Returns the first of JOB_TAGS that has this value in the period."""
    for tag in JOB_TAGS:
        if _tag_values(reader.where({tag: [job]}), (PROCESS, PROCESS_SUMS), tag, period):
            return tag
    return None


def _members(reader: Reader, groups: Collection[str], period: Period) -> set[str]:
    users, billed = (
        _tag_values(view, (PROCESS, PROCESS_SUMS), "user", period)
        for view in (reader, reader.where({GROUP_TAG: groups}))
    )
    return billed | {user for user in users if unix_group(user) in groups}


def _filtered_by_gpus(reader: Reader, gpus: Collection[str], period: Period) -> Reader:
    indices = {name for name in gpus if name.isdecimal()}
    if not (uuids := {*gpus} - indices):
        return reader.where({"gpu": indices}) if indices else reader
    if indices:
        uuids |= _tag_values(reader.where({"gpu": indices}), (GPU, GPU_SUMS), "uuid", period)
    return reader.where({"uuid": uuids})


def _tag_values(
    reader: Reader, measurements: Collection[str], tag: str, period: Period
) -> set[str]:
    return {value for each in measurements for value in reader.tag_values(each, tag, period)}
