"""The filters that commands take, as views of a reader."""

import grp
import pwd
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpumon.config import parsing
from gpumon.model.catalogue import GPU, GPU_SUMS, OWNER_TAGS, PROCESS, PROCESS_SUMS
from gpumon.model.errors import UsageError
from gpumon.model.exposition import legal_name
from gpumon.model.periods import Period
from gpumon.model.points import printable
from gpumon.storage.reader import Reader

JOB_TAGS = ("job_id", "pod", "container")
GROUP, ACCOUNT = "group", "account"  # unless the user has tags of these names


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


class Views(NamedTuple):
    hosts: Reader
    boards: Reader
    holders: Reader

    @property
    def picks_owners(self) -> bool:
        return self.holders.filters != self.boards.filters


def views(reader: Reader, selection: Selection, period: Period) -> Views:
    of_boards: dict[str, Collection[str]] = {}
    of_owners: dict[str, Collection[str]] = {}
    for name, values in selection.tags.items():
        tag = stored_tag(reader, name, f"--where {printable(name)}")
        if tag is None:
            users = _values(reader, (PROCESS, PROCESS_SUMS), "user", period)
            tag, values = "user", [user for user in users if unix_group(user) in values]
        chosen = of_owners if tag in OWNER_TAGS else of_boards
        chosen[tag] = {*values} & {*chosen.get(tag, values)}
    hosts = reader.where({tag: of_boards[tag] for tag in ["host"] if tag in of_boards})
    boards = _on_gpus(reader.where(of_boards), selection.gpus, period)
    holders = boards.where(of_owners)
    if selection.job is not None:
        each = {tag: holders.where({tag: [selection.job]}) for tag in JOB_TAGS}
        found = (v for tag, v in each.items() if _values(v, (PROCESS, PROCESS_SUMS), tag, period))
        holders = next(found, each["job_id"])
    return Views(hosts, boards, holders)


def stored_tag(reader: Reader, name: str, option: str) -> str | None:
    """The tag that a user means; None for the Unix group, which follows from `user`."""
    if name in ("host", "gpu", "uuid", "model", "kind", "mig_instance", *OWNER_TAGS):
        return name
    stored = {*reader.tag_names(GPU), *reader.tag_names(GPU_SUMS)}
    if name in stored or not stored:
        return name
    if name.lower() in (GROUP, ACCOUNT):
        return "job_account" if name.lower() == ACCOUNT else None
    known = sorted({*stored, *OWNER_TAGS, GROUP, ACCOUNT})
    # Prometheus has _ for each character that it does not allow.
    if len(alike := [tag for tag in known if tag.lower() in (name.lower(), legal_name(name))]) == 1:
        return alike[0]
    raise UsageError(
        f"{option}: no such tag is stored. Give one of: {printable(', '.join(known))}."
    )


@lru_cache(maxsize=4096)
def unix_group(user: str | None) -> str | None:
    """The primary one, as this machine knows it."""
    try:
        group_id = pwd.getpwnam(user or "").pw_gid
    except KeyError:
        return None
    try:
        return printable(grp.getgrgid(group_id).gr_name)
    except KeyError:
        return str(group_id)


def _on_gpus(reader: Reader, gpus: Collection[str], period: Period) -> Reader:
    indices = {name for name in gpus if name.isdecimal()}
    if not (uuids := {*gpus} - indices):
        return reader.where({"gpu": indices}) if indices else reader
    if indices:
        uuids |= _values(reader.where({"gpu": indices}), (GPU, GPU_SUMS), "uuid", period)
    return reader.where({"uuid": uuids})


def _values(reader: Reader, measurements: Collection[str], tag: str, period: Period) -> set[str]:
    return {value for each in measurements for value in reader.tag_values(each, tag, period)}
