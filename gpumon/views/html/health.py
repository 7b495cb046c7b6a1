"""The Health page, and a board's sheet."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpumon.model.events import FAULT_KINDS
from gpumon.model.formats import counted
from gpumon.model.periods import HOUR, Period, local_time
from gpumon.model.points import Point
from gpumon.model.states import Health, word
from gpumon.queries import events
from gpumon.queries.board import BoardReport
from gpumon.queries.fleet import HostNow
from gpumon.views.html.attention import needing_attention
from gpumon.views.html.fleet import by_numbers
from gpumon.views.html.links import Link, board_address, host_address
from gpumon.views.html.report import fault_cells
from gpumon.views.terminal.health import sheet_facts, sheet_verdict

LEVELS = {Health.HEALTHY: "good", Health.DEGRADED: "warn", Health.FAULTY: "bad", None: "info"}


def health_values(
    hosts: Sequence[HostNow], now_ns: int, troubles: Sequence[Point] | None
) -> dict[str, Any]:
    attention = needing_attention(hosts, now_ns)
    healths = [gpu.health for host in hosts for gpu in host.gpus]
    return {
        "title": "Health",
        "subtitle": f"{healths.count(Health.HEALTHY):,} of {counted(len(healths), 'GPU')} healthy",
        "attention": attention,
        "unjudged": healths.count(None),
        "events": None if troubles is None else event_rows(troubles),
        "boards": [
            (Link(host.name, host_address(host.name)), list(_boards(host)))
            for host in sorted(hosts, key=lambda host: by_numbers(host.name))
            if host.gpus
        ],
    }


def _boards(host: HostNow) -> Iterator[tuple[Link, str]]:
    for gpu in host.gpus:
        verdict = "unknown" if gpu.health is None else word(gpu.health) if gpu.health else ""
        text = f"{gpu.tags.get('gpu')} {verdict}".rstrip()
        yield Link(text, board_address(gpu.tags.get("uuid"))), LEVELS[gpu.health]


def event_rows(troubles: Sequence[Point]) -> list[list[Link | str]]:
    """The most recent first. A fault that comes again and again has one row."""
    rows = [
        (e.time_ns, e.tag("host"), e.tag("gpu"), e.tag("uuid"), e.fields.get("message", ""))
        for e in troubles
        if e.tag("kind") not in FAULT_KINDS
    ]
    for fault in events.faults(troubles):
        count, first = len(fault.times_ns), local_time(fault.times_ns[0])
        again = f" ({count:,} times since {first})" if count > 1 else ""
        rows.append((fault.times_ns[-1], fault.host, fault.gpu, fault.uuid, fault.message + again))
    return [
        [
            Link(local_time(t), host_address(host or "").during(Period(t - HOUR, t + HOUR))),
            Link(f"{host} GPU {gpu}" if gpu else host or "", board_address(uuid)),
            message,
        ]
        for t, host, gpu, uuid, message in sorted(rows, key=lambda row: -row[0])
    ]


def board_values(sheet: BoardReport) -> dict[str, Any]:
    verdict, _, reason = sheet_verdict(sheet).partition(": ")
    return {
        "title": f"{sheet.host} GPU {sheet.gpu.tags.get('gpu')}",
        "subtitle": "The board's sheet: what its vendor asks for",
        "host": host_address(sheet.host),
        "level": LEVELS[sheet.health],
        "verdict": f"It is {verdict}",
        "reason": reason and f"{reason[0].upper()}{reason[1:]}.",
        "facts": sheet_facts(sheet),
        "counters": [[name, f"{count:,}", limit] for name, count, limit in sheet.counters],
        "faults": None if sheet.faults is None else [fault_cells(each) for each in sheet.faults],
        "changes": [
            [local_time(change.time_ns), change.tag("host"), change.fields["message"]]
            for change in sheet.health_changes
        ],
        "notes": sheet.notes,
    }
