"""The JSON of `gpumon report`."""

from collections.abc import Iterator

from gpumon.accounting.prices import Prices
from gpumon.accounting.rates import Rates
from gpumon.model.calendar import local_iso_time
from gpumon.model.periods import iso_time
from gpumon.queries.events import RunRecord
from gpumon.queries.health import BoardRank
from gpumon.queries.invoice import invoice_cents, row_cents
from gpumon.queries.report import Report
from gpumon.queries.usage import HELD, Usage
from gpumon.views.json_shapes.budgets import budget_shapes
from gpumon.views.json_shapes.causes import causes_shape
from gpumon.views.json_shapes.encoding import FORMAT_VERSION, Shape
from gpumon.views.json_shapes.health import fault_shape, health_change_shape

PERIOD_KEYS = ("period_start", "period_end")  # a row has these with --every


def report_shape(report: Report, is_simulated: bool) -> Shape:
    return {
        "version": FORMAT_VERSION,
        "series": report.series,
        "simulated": is_simulated,
        "since": iso_time(report.period.start_ns),
        "until": iso_time(report.period.end_ns),
        "by": report.usage.grouping.by,
        "every": report.every,
        "filters": str(report.selection),
        "prices": _prices_shape(report.prices),
        "currency": report.prices.currency,
        "invoice_cents": invoice_cents(report.usage),
        "rows": row_shapes(report),
        "held": _usage_shape(report.usage.all_held),
        "total": _usage_shape(report.usage.total),
        **causes_shape(report),
        "budgets": report.budgets and budget_shapes(report.budgets),
        "points_missing": report.lacks_points,
        "coverage": {"gpus": report.coverage.gpus, "percent": report.coverage.percent},
        "hosts": [
            {
                "host": host,
                "gpus": coverage.gpus,
                "coverage_percent": coverage.percent,
                "double_counted": host in report.double_counted_hosts,
            }
            for host, coverage in report.hosts.items()
        ],
        "faults": [fault_shape(fault) for fault in report.faults],
        "health_changes": [health_change_shape(change) for change in report.health_changes],
        "boards": [_board_shape(board) for board in report.boards],
        "runs": [_run_shape(run) for run in report.runs],
        "notes": report.notes,
    }


def name_keys(report: Report) -> list[str]:
    """Returns the keys that name a row. A tag gets the prefix `tag_` if a row has its name."""
    taken = {*_usage_shape(report.usage.total), "kind", "invoice_cents", "series", "since", "until"}
    taken.update(PERIOD_KEYS if report.every else ())
    keys: list[str] = []
    for key, _ in report.usage.grouping.columns:
        while key in taken or key in keys:
            key = f"tag_{key}"
        keys.append(key)
    return keys


def row_shapes(report: Report) -> Iterator[Shape]:
    keys = name_keys(report)
    cents = row_cents(report.usage, [table for _, table in report.tables])
    held_cents = iter(cents or ())
    for period, table in report.tables:
        ends = zip(PERIOD_KEYS, map(local_iso_time, period), strict=True)
        when = dict(ends) if report.every else {}
        for kind, names, usage in table.rows:
            named = dict(zip(keys, names, strict=False)) if names else dict.fromkeys(keys)
            owed = None if cents is None else next(held_cents) if kind == HELD else 0
            yield {"kind": kind, **when, **named, **_usage_shape(usage), "invoice_cents": owed}


def _usage_shape(usage: Usage) -> Shape:
    return {
        "gpu_hours": usage.gpu_hours,
        "idle_gpu_hours": usage.idle_gpu_hours,
        "utilization_percent": usage.utilization_percent,
        "peak_memory_bytes": usage.peak_memory_bytes,
        "energy_kwh": usage.energy_kwh,
        "cost": usage.cost,
        "co2_kg": usage.co2_kg,
        "unheld_gpu_hours": usage.unheld_gpu_hours,
        "unheld_energy_kwh": usage.unheld_energy_kwh,
    }


def _prices_shape(prices: Prices) -> Shape:
    return {
        **_rates_shape(prices.first_rates),
        "changes": [
            {"since": iso_time(change.time_ns), **_rates_shape(change.rates)}
            for change in prices.changes
        ],
        "co2_grams_per_kwh": prices.co2_grams_per_kwh,
        "pue": prices.pue,
    }


def _rates_shape(rates: Rates) -> Shape:
    return {
        "kwh": rates.kwh,
        "gpu_hour": rates.gpu_hour,
        "gpu_hour_by_model": rates.gpu_hour_by_model,
    }


def _board_shape(board: BoardRank) -> Shape:
    return {
        "uuid": board.uuid,
        "host": board.host,
        "gpu": board.gpu,
        "model": board.model,
        "faults": board.faults,
        "worst_health": board.worst_health,
        "reason": board.reason,
    }


def _run_shape(run: RunRecord) -> Shape:
    fields = run.end.fields if run.end else {}
    return {
        "host": run.host,
        "run_id": run.run_id,
        "message": run.message,
        "start": iso_time(run.start_ns),
        "end": iso_time(run.end.time_ns) if run.end else None,
        "exit_status": fields.get("code"),
        "duration_seconds": fields.get("duration_seconds"),
        "energy_joules": fields.get("run_energy_joules"),
        "utilization_percent": fields.get("run_utilization_percent"),
        "peak_memory_bytes": fields.get("run_peak_memory_bytes"),
        "findings": fields.get("findings"),
        "verdict": fields.get("verdict"),
    }
