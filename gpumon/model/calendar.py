"""The days, weeks, months, quarters and years of the local calendar. A week begins on Monday."""

from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple, get_args

from gpumon.model.periods import SECOND, Period, epoch_seconds, local_datetime

Unit = Literal["day", "week", "month", "quarter", "year"]
Every = Literal["hour", "day", "week", "month"]  # the steps into which a report is divided
EVERY: tuple[Every, ...] = get_args(Every)
_DAYS = {"day": 1, "week": 7}
MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
# These stay English in every locale, like the sentences around them.
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June", "July", "August", "September"),
    *("October", "November", "December"),
)
WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class CalendarPeriod(NamedTuple):
    """One whole day, week, month, quarter or year."""

    unit: Unit
    first_day: date

    @classmethod
    def containing(cls, unit: Unit, day: date) -> "CalendarPeriod":
        if unit in MONTHS_IN:
            return cls(unit, date(day.year, day.month - (day.month - 1) % MONTHS_IN[unit], 1))
        return cls(unit, day - timedelta(day.weekday() % _DAYS[unit]))

    @property
    def period(self) -> Period:
        return Period(day_start_ns(self.first_day), day_start_ns(self.after().first_day))

    def before(self) -> "CalendarPeriod":
        return self.containing(self.unit, self.first_day - timedelta(1))

    def after(self) -> "CalendarPeriod":
        longest = _DAYS.get(self.unit) or 31 * MONTHS_IN[self.unit]
        return self.containing(self.unit, self.first_day + timedelta(longest))

    @property
    def code(self) -> str:
        """The text that gives this period to --period."""
        day, (week_year, week, _) = self.first_day, self.first_day.isocalendar()
        return {
            "day": day.isoformat(),
            "week": f"{week_year}-W{week:02}",
            "month": f"{day.year}-{day.month:02}",
            "quarter": f"{day.year}-Q{(day.month + 2) // 3}",
            "year": str(day.year),
        }[self.unit]

    def __str__(self) -> str:
        day, (week_year, week, _) = self.first_day, self.first_day.isocalendar()
        return {
            "day": day_text(day),
            "week": f"week {week} of {week_year}",
            "month": f"{MONTH_NAMES[day.month - 1]} {day.year}",
            "quarter": f"quarter {(day.month + 2) // 3} of {day.year}",
            "year": str(day.year),
        }[self.unit]


def day_start_ns(day: date) -> int:
    return round(epoch_seconds(datetime.fromordinal(day.toordinal()))) * SECOND


def local_day(time_ns: int) -> date:
    return local_datetime(time_ns // SECOND).date()


def local_iso_time(time_ns: int) -> str:
    """Works like `iso_time`, but with the local offset, so that the text has the local date."""
    return local_datetime(time_ns // 1000 / 1e6).isoformat(timespec="microseconds")


def day_text(day: date) -> str:
    return f"{day.day} {MONTH_NAMES[day.month - 1]} {day.year}"
