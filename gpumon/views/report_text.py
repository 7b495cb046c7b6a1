"""The sentences of a report, which the terminal and the pages share."""

from collections.abc import Iterator

from gpumon.model.formats import counted, share
from gpumon.model.points import printable
from gpumon.model.states import Health, word
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.health import BoardRank
from gpumon.queries.invoice import invoice_cents
from gpumon.queries.report import Report


def grouping_text(report: Report) -> str:
    """Returns the groupings as they follow "By" in a heading."""
    names = report.usage.grouping.parts
    text = " and ".join("GPU" if name == "gpu" else name for name in names)
    return f"{text}, for each {report.every}" if report.every else text


def scope_text(report: Report) -> str:
    """Says which GPUs and hosts the report covers, and with which filters."""
    count = len(report.hosts)
    hosts = next(iter(report.hosts)) if count == 1 else counted(count, "host")
    where = f"{counted(report.coverage.gpus, 'GPU')} on {hosts}"
    return f"{where}, only {filters}" if (filters := str(report.selection)) else where


def coverage_text(report: Report) -> str:
    text = f"Data covers {share(report.coverage.percent)} of the period"
    lowest = sorted((coverage.percent, host) for host, coverage in report.hosts.items())[:3]
    if lagging := [f"{h} {share(p)}" for p, h in lowest if p < report.coverage.percent - 1]:
        text += f" (least: {', '.join(lagging)})"
    return f"{text}."


def double_count_warning(report: Report) -> str | None:
    if not (hosts := report.double_counted_hosts):
        return None
    names = ", ".join(hosts) if len(hosts) <= 5 else f"{', '.join(hosts[:5])} and more"
    return (
        f"On {names}, more time was booked than passed, so the sums are too high. Two daemons"
        " booked the same GPU there. Run gpumon doctor on that host."
    )


def invoice_amount(report: Report) -> str | None:
    cents = invoice_cents(report.usage)
    return None if cents is None else report.prices.money(cents / 100, largest=1)


def invoice_text(report: Report) -> str | None:
    table = report.usage
    if not (amount := invoice_amount(report)):
        return None
    rest = {"Unheld": table.unheld, "Unattributed": table.unattributed}
    return f"To invoice: {amount}." + "".join(
        f" {name} time cost {report.prices.money(usage.cost, table.total.cost)}."
        for name, usage in rest.items()
        if usage and usage.cost is not None
    )


def rate_notes(report: Report) -> Iterator[str]:
    prices = report.prices
    if any(rates.are_set for rates in prices.all_rates) and not report.lacks_points:
        yield f"Cost is {printable(str(prices))}."
    if prices.co2_grams_per_kwh is not None:
        yield f"CO2 is {prices.co2_grams_per_kwh:g} g per kWh, at a PUE of {prices.pue:g}."


def fault_place(fault: FaultRecord) -> str:
    return " ".join(filter(None, (fault.host, fault.gpu and f"GPU {fault.gpu}")))


def board_place(board: BoardRank) -> str:
    return f"{board.host} GPU {board.gpu}"


def board_problems(board: BoardRank) -> str:
    parts = [counted(board.faults, "fault")] if board.faults else []
    if board.worst_health:
        reason = f" ({board.reason})" if board.reason else ""
        parts.append(f"{word(Health(board.worst_health))} at its worst{reason}")
    return "; ".join(parts)


def run_outcome(run: RunRecord) -> str:
    return run.message if run.end else f"{run.message} Its end is not in this period."
