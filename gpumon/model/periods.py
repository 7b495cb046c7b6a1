"""Times in nanoseconds since 1970, and spans of them."""

from contextvars import ContextVar
from datetime import datetime, timezone, tzinfo
from typing import NamedTuple

MINUTE_SECONDS, HOUR_SECONDS, DAY_SECONDS = 60, 3600, 86_400
# These four are always in nanoseconds.
SECOND = 1_000_000_000
MINUTE, HOUR, DAY = MINUTE_SECONDS * SECOND, HOUR_SECONDS * SECOND, DAY_SECONDS * SECOND

# The zone of whoever a page is made for. None is this machine's.
viewer_zone: ContextVar[tzinfo | None] = ContextVar("viewer_zone", default=None)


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


def local_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc).astimezone(viewer_zone.get())


def epoch_seconds(moment: datetime) -> float:
    """One with no zone is a local time."""
    return moment.replace(tzinfo=moment.tzinfo or viewer_zone.get()).timestamp()


def local_time(time_ns: int, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return local_datetime(time_ns // SECOND).strftime(form)


def iso_time(time_ns: int) -> str:
    """A time as every CSV and JSON output gives it."""
    moment = datetime.fromtimestamp(time_ns // 1000 / 1e6, timezone.utc)
    return moment.isoformat(timespec="microseconds")
