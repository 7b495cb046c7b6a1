"""Times in nanoseconds since 1970, and spans of them."""

import time
from datetime import datetime, timezone
from typing import NamedTuple

SECOND = 1_000_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND


class Period(NamedTuple):
    """It takes in its start, but not its end."""

    start_ns: int
    end_ns: int

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / SECOND

    def __str__(self) -> str:
        form = "%Y-%m-%d %H:%M:%S" if self.seconds < 600 else "%Y-%m-%d %H:%M"
        return f"{local_time(self.start_ns, form)} to {local_time(self.end_ns, form + ' %Z')}"


def local_time(time_ns: int, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(form, time.localtime(time_ns // SECOND))


def iso_time(time_ns: int) -> str:
    """A time as every CSV and JSON output gives it."""
    moment = datetime.fromtimestamp(time_ns // 1000 / 1e6, timezone.utc)
    return moment.isoformat(timespec="microseconds")
