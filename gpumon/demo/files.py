"""The prices, projects and budgets of the demo's lab. Their dates move with today's date."""

import contextlib
import tempfile
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from gpumon.accounting.budget_file import read_budgets
from gpumon.config.settings import Settings
from gpumon.model.calendar import CalendarPeriod, local_day
from gpumon.model.errors import UsageError
from gpumon.model.periods import Period
from gpumon.queries.budgets import period_to_read

# The account `imaging` uses 96 GPU-hours a day, so it has always used 82 to 92 % of its budget.
_BUDGET_DAYS = timedelta(9)
_FILES = {
    "prices": """model,from,gpu_hour,kwh
H100,,2.20,0.28
A100,,1.20,0.28
other,,0.50,0.28
H100,{last_month},2.00,0.30
A100,{last_month},1.10,0.30
other,{last_month},0.50,0.30
""",
    "projects": """user,project
student,teaching
""",
    "budgets": """project,user,gpu_hours,money,from,until,every
imaging,,1050,,{granted},{soon},
enzymes,,,20000,{granted},{later},
,student,400,,,,week
""",
}


@contextlib.contextmanager
def with_lab_files(settings: Settings, names: Collection[str] = _FILES) -> Iterator[Settings]:
    """Gives the settings with the lab's own files, where the user has given none."""
    given: dict[str, Any] = {name: getattr(settings, name) for name in _FILES}
    missing = [name for name in _FILES if name in names and not given[name]]
    if "prices" in missing and (settings.price is not None or settings.gpu_hour_price):
        missing.remove("prices")
    dates = _dates(local_day(time.time_ns()))
    with tempfile.TemporaryDirectory(prefix="gpumon-") as folder:
        for name in missing:
            given[name] = Path(folder, f"simulated-{name}.csv")
            given[name].write_text(_FILES[name].format(**dates))
        currency = settings.currency or ("EUR" if "prices" in missing else None)
        yield replace(settings, currency=currency, **given)


def budgets_period(settings: Settings, period: Period) -> Period:
    """Returns the time that the budgets of a report need. It may begin before the report."""
    with contextlib.suppress(UsageError):  # the report itself shows a mistake
        if settings.budgets:
            return period_to_read(read_budgets(settings.budgets, None), period)
    return period


def _dates(today: date) -> dict[str, date]:
    return {
        "last_month": CalendarPeriod.containing("month", today).before().first_day,
        "granted": today - _BUDGET_DAYS,
        "soon": today + timedelta(20),
        "later": today + timedelta(170),
    }
