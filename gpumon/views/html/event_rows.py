"""The tables of faults and of other events, which the Host, Health and Board pages share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from gpumon.model.periods import MINUTE, Period, local_time
from gpumon.model.points import Point
from gpumon.queries import events
from gpumon.queries.events import FaultRecord
from gpumon.queries.health import MAX_EVENTS, ProblemEvents
from gpumon.queries.job_rows import dated_id
from gpumon.views.health_wording import holder_sentence
from gpumon.views.html.links import Address, Link, board_address, host_address, job_address

SHOWN_AROUND_NS = 15 * MINUTE

Row = list[Link]


def event_tables(
    found: ProblemEvents | None, shows_owners: bool, text: str | None = None
) -> dict[str, Any] | None:
    """Returns the values for events.html, with only the rows that contain `text`."""
    if found is None:
        return None

    def matching(rows: list[Row]) -> list[Row]:
        wanted = (text or "").casefold()
        return [row for row in rows if any(wanted in cell.text.casefold() for cell in row[1:])]

    others = [event for event in reversed(found.points) if not events.is_fault(event)]
    return {
        "faults": matching(fault_rows(events.faults(found.points), shows_owners)),
        "changes": matching(change_rows(others)),
        "is_filtered": bool(text),
        "unread": found.unread,
        "cut_note": found.unread
        and f"Only the newest {MAX_EVENTS:,} events of a kind were read."
        f" Some from before {local_time(found.unread.end_ns)} are missing.",
    }


def fault_rows(faults: Sequence[FaultRecord], shows_owners: bool) -> list[Row]:
    """Puts the harmful faults first, and the newest first. Repeats with one holder share a row."""
    rows = []
    for fault in faults:
        for times_ns in _by_holder(fault):
            count, last_ns = len(times_ns), times_ns[-1]
            repeats = f" ({count:,} times since {local_time(times_ns[0])})" if count > 1 else ""
            row = _cells(last_ns, fault.host, fault.gpu, fault.uuid, Link(fault.message + repeats))
            holder = [_holder_cell(fault, last_ns)] if shows_owners else []
            rows.append(((fault.is_grave, last_ns), row + holder))
    return [row for _, row in sorted(rows, key=lambda each: each[0], reverse=True)]


def change_rows(changes: Sequence[Point]) -> list[Row]:
    rows = []
    for event in changes:
        host, what = event.tag("host"), Link(event.fields.get("message", ""))
        time, where, _ = _cells(event.time_ns, host, event.tag("gpu"), event.tag("uuid"), what)
        if job := event.fields.get("job_id"):
            where = Link(f"{host}, job {job}", job_address(dated_id(job, event.time_ns)))
        rows.append([time, where, what])
    return rows


def _by_holder(fault: FaultRecord) -> Iterator[list[int]]:
    times = defaultdict(list)
    for time_ns in fault.times_ns:
        times[holder_sentence(fault, time_ns), str(fault.job_ids.get(time_ns))].append(time_ns)
    yield from times.values()


def _holder_cell(fault: FaultRecord, time_ns: int) -> Link:
    text, ids = holder_sentence(fault, time_ns), fault.job_ids.get(time_ns, [])
    if time_ns not in fault.holders:
        return Link(text or ("The holder was not recorded." if fault.gpu else ""))
    if len(ids) == 1:
        return Link(text, job_address(dated_id(ids[0], time_ns)))
    jobs = Address("jobs").but(hostname=fault.host, gpus=fault.gpu)
    return Link(text, jobs.during(Period(time_ns - MINUTE, time_ns + MINUTE)))


def _cells(time_ns: int, host: str | None, gpu: str | None, uuid: str | None, what: Link) -> Row:
    around = Period(max(0, time_ns - SHOWN_AROUND_NS), time_ns + SHOWN_AROUND_NS)
    return [
        Link(local_time(time_ns), host_address(host).during(around) if host else None),
        Link(f"{host} GPU {gpu}" if gpu else host or "", board_address(uuid)),
        what,
    ]
