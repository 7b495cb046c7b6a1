"""Reads only those parts of the job record that may have failed or wasted the most."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import Any

from gpumon.jobs.parts import LAST, RUN_SLOT
from gpumon.model.catalogue import CATALOGUE, JOB_PART
from gpumon.model.periods import Period
from gpumon.model.points import Point
from gpumon.queries.causes.failures import Failures
from gpumon.queries.job_part import JobPart
from gpumon.queries.part_search import hours_before
from gpumon.queries.parts import MAX_IDS_IN_QUERY, read_parts
from gpumon.storage.reader import Reader

MAX_HOSTS_READ_WHOLE = 8
CANDIDATES = 6  # for each kind of waste. Their exact amounts then decide
_WASTE_FIELDS = ("part_cause_hung_seconds", "part_cause_waiting_seconds", "part_idle_seconds")

Named = Mapping[str, Any]  # the tags and fields of a snapshot
IdsByHost = defaultdict[str, set[str]]


def parts_with_waste(
    reader: Reader,
    period: Period,
    hosts: Collection[str],
    failures: Failures,
    filtered_tags: Collection[str],
    fits: Callable[[Named], bool],
) -> Iterator[JobPart]:
    """Yields at least all parts that failed, and those of the worst jobs that `fits` selects."""
    if len(hosts) <= MAX_HOSTS_READ_WHOLE:
        yield from read_parts(reader, period)
        return
    job_ids, hosts_of_jobs = _candidates(reader, period, filtered_tags, fits)
    run_ids: IdsByHost = defaultdict(set)
    for job_id, own in failures.jobs.items():
        for host in {*hosts_of_jobs[job_id], *(each.host for each in own if each.host)}:
            job_ids[host].add(job_id)
    for run_id, failure in failures.runs.items():
        # A run in a container has a host name of its own.
        run_ids[failure.host if failure.host and failure.host in hosts else ""].add(run_id)
    reads = [*_begin_reads(reader, "job_id", job_ids, period)]
    reads += _begin_reads(reader, "run_id", run_ids, period)
    yield from {(part.host, part.number): part for part in chain(*reads)}.values()


def _candidates(
    reader: Reader,
    period: Period,
    filtered_tags: Collection[str],
    fits: Callable[[Named], bool],
) -> tuple[IdsByHost, defaultdict[str, set[str]]]:
    """Ranks the jobs by a few fields of their snapshots, which is much faster than reading all.

    Returns the candidates by host, and the hosts of each job.
    """
    tags = ["host", "part_slot", *(tag for tag in filtered_tags if tag not in CATALOGUE[JOB_PART])]
    labels = [tag for tag in filtered_tags if tag in CATALOGUE[JOB_PART]]
    fields = list(dict.fromkeys(["part_id", "job_id", *_WASTE_FIELDS, *labels]))
    tags = list(dict.fromkeys(tags))
    before = reader.rows(JOB_PART, tags, fields, hours_before(period.start_ns))
    latest = Period(max(period.start_ns, hours_before(period.end_ns).start_ns), period.end_ns)
    ended = reader.where({"part_snapshot": [LAST]}).rows(JOB_PART, tags, fields, period)
    newest: dict[int | None, Point] = {}
    for row in chain(ended, reader.rows(JOB_PART, tags, fields, latest)):
        old = newest.setdefault(key := row.fields.get("part_id"), row)
        newest[key] = row if row.time_ns > old.time_ns else old
    earlier = {r.fields.get("part_id"): r.fields for r in sorted(before, key=lambda r: r.time_ns)}
    wastes = {name: defaultdict[str, float](float) for name in _WASTE_FIELDS}
    hosts: defaultdict[str, set[str]] = defaultdict(set)
    for key, (_, row_tags, own, _) in newest.items():
        named = dict(row_tags)
        if "job_id" not in own or named.get("part_slot", "").startswith(RUN_SLOT):
            continue
        hosts[own["job_id"]].add(named.get("host", ""))
        if not filtered_tags or fits(named | own):
            for name in own.keys() & wastes:
                wastes[name][own["job_id"]] += own[name] - earlier.get(key, {}).get(name, 0)
    by_host: IdsByHost = defaultdict(set)
    for seconds in wastes.values():
        for job_id in heapq.nlargest(CANDIDATES, seconds, key=seconds.__getitem__):
            for host in hosts[job_id] if seconds[job_id] else ():
                by_host[host].add(job_id)
    return by_host, hosts


def _begin_reads(
    reader: Reader, field: str, ids_by_host: IdsByHost, period: Period
) -> Iterator[Iterator[JobPart]]:
    """A condition on a field is slow, so each read has few IDs and only their hosts.

    The host "" stands for any host.
    """
    if anywhere := ids_by_host.pop("", None):
        is_few = len(anywhere) <= MAX_IDS_IN_QUERY
        yield read_parts(reader.having(field, *anywhere) if is_few else reader, period)
    if busy := [host for host, ids in ids_by_host.items() if len(ids) > MAX_IDS_IN_QUERY]:
        yield read_parts(reader.where({"host": busy}), period)
    batches: list[tuple[list[str], set[str]]] = []
    for host in sorted(ids_by_host.keys() - busy):
        if not batches or len(batches[-1][1] | ids_by_host[host]) > MAX_IDS_IN_QUERY:
            batches.append(([], set()))
        batches[-1][0].append(host)
        batches[-1][1].update(ids_by_host[host])
    for hosts, ids in batches:
        yield read_parts(reader.where({"host": hosts}).having(field, *ids), period)
