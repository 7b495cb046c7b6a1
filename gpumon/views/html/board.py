"""Prepares the values for a board's page, and for the lists that lead to it."""

from collections.abc import Sequence
from typing import Any

from gpumon.model.formats import counted, short_model
from gpumon.model.periods import SECOND, local_time
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.queries.board import BoardReport
from gpumon.queries.recommendation import Ground, Recommendation, recommend
from gpumon.views.availability_text import claim_phrase
from gpumon.views.health_wording import (
    as_sentence,
    board_facts,
    board_reason,
    health_phrase,
    recommendation_reason,
)
from gpumon.views.html.absent_hosts import last_day_address
from gpumon.views.html.event_rows import change_rows, fault_rows
from gpumon.views.html.fleet import by_numbers
from gpumon.views.html.links import Link, board_address, host_address

LEVELS = {Health.HEALTHY: "good", Health.DEGRADED: "warn", Health.FAULTY: "bad", None: "info"}
_ACTION_LEVELS = {"return": "bad", "watch": "warn", "keep": "good"}  # the worst first


def board_values(report: BoardReport, now_ns: int, shows_owners: bool) -> dict[str, Any]:
    reason, recommendation = board_reason(report), recommend(report, now_ns)
    facts = board_facts(report)
    if claim := claim_phrase(report.gpu.fields, now_ns / SECOND):
        facts["State"] = f"claimed {claim}"
    host = Link("Charts of this board's host", host_address(report.host))
    if not report.is_listed:
        host = Link("Charts of its last day", last_day_address(report.host, report.seen_ns))
    return {
        "title": _place(report.host, report.gpu.tags.get("gpu")),
        "subtitle": "The board's sheet: the details that a vendor asks for, over its whole life",
        "host": host,
        "level": LEVELS[report.health],
        "status": f"This board is {health_phrase(report.health)}",
        "reason": as_sentence(reason) if reason else "",
        "facts": facts,
        "counters": [[name, f"{count:,}", limit] for name, count, limit, _ in report.counters],
        "faults": None if report.faults is None else fault_rows(report.faults, shows_owners),
        "changes": change_rows(report.health_changes),
        "notes": report.notes,
        "recommendation": (
            _why(report, recommendation),
            _ACTION_LEVELS[recommendation.action],
            f"Recommendation: {recommendation.action} the board",
        ),
    }


def search_values(text: str | None, boards: Sequence[Point]) -> dict[str, Any]:
    """Takes the result of `find_boards`."""
    rows = [
        (
            Link(_place(board.tag("host"), board.tag("gpu")), board_address(board.tag("uuid"))),
            short_model(board.tag("model") or ""),
            board.fields.get("serial_number", "not known"),
            board.tag("uuid"),
            local_time(board.time_ns),
        )
        for board in boards
    ]
    return {
        "title": "Boards",
        "subtitle": f"{counted(len(rows), 'board')} for {text}" if text else "",
        "found": sorted(rows, key=lambda row: by_numbers(row[0].text)),
    }


def recommendation_rows(reports: Sequence[BoardReport], now_ns: int) -> list[list[Link | str]]:
    """Returns a row for each board. Those to return come first."""
    judged = [(recommend(report, now_ns), report) for report in reports]
    judged.sort(key=lambda each: list(_ACTION_LEVELS).index(each[0].action))
    return [
        [
            Link(_place(report.host, tags.get("gpu")), board_address(tags.get("uuid"))),
            f"{recommendation.action.capitalize()} it",
            _why(report, recommendation),
        ]
        for recommendation, report in judged
        if (tags := report.gpu.tags)
    ]


def _why(report: BoardReport, recommendation: Recommendation) -> str:
    if recommendation.ground is Ground.UNHEALTHY:  # the terminal's words name a line of its own
        return f"It is {health_phrase(report.health)}. Follow the advice above, and look again."
    return as_sentence(recommendation_reason(report, recommendation))


def _place(host: str | None, gpu: str | None) -> str:
    return f"{host} GPU {gpu}"
