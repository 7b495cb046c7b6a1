"""Times in nanoseconds since 1970, periods between them, and the forms in which they are shown."""

from contextvars import ContextVar
from datetime import datetime, timezone, tzinfo
from typing import NamedTuple

MINUTE_SECONDS, HOUR_SECONDS, DAY_SECONDS = 60, 3600, 86_400
# These are always in nanoseconds.
MILLISECOND, SECOND = 1_000_000, 1_000_000_000
MINUTE, HOUR, DAY = MINUTE_SECONDS * SECOND, HOUR_SECONDS * SECOND, DAY_SECONDS * SECOND

# The time zone of the person who views a web page. None means this machine's zone.
viewer_zone: ContextVar[tzinfo | None] = ContextVar("viewer_zone", default=None)


class TimeForm:
    """The strftime patterns in which people are shown a time."""

    DATE = "%Y-%m-%d"
    DATE_MINUTE = "%Y-%m-%d %H:%M"
    DATE_MINUTE_ZONE = "%Y-%m-%d %H:%M %Z"
    DATE_SECOND = "%Y-%m-%d %H:%M:%S"
    DATE_SECOND_ZONE = "%Y-%m-%d %H:%M:%S %Z"
    CLOCK_MINUTE = "%H:%M"
    CLOCK_SECOND = "%H:%M:%S"
    CLOCK_SECOND_ZONE = "%H:%M:%S %Z"
    # Short forms for narrow columns of tables.
    TABLE_MINUTE = "%m-%d %H:%M"
    TABLE_WEEKDAY_MINUTE = "%a %m-%d %H:%M"
    # Short forms for the time axis of charts.
    AXIS_MONTH = "%b %Y"
    AXIS_DAY = "%b %d"
    AXIS_DAY_MINUTE = "%b %d %H:%M"


class Period(NamedTuple):
    """A span of time that includes its start but not its end."""

    start_ns: int
    end_ns: int

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / SECOND

    def __str__(self) -> str:
        if self.seconds < 10 * MINUTE_SECONDS:
            start_form, end_form = TimeForm.DATE_SECOND, TimeForm.DATE_SECOND_ZONE
        else:
            start_form, end_form = TimeForm.DATE_MINUTE, TimeForm.DATE_MINUTE_ZONE
        return f"{local_time(self.start_ns, start_form)} to {local_time(self.end_ns, end_form)}"


def local_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc).astimezone(viewer_zone.get())


def epoch_seconds(moment: datetime) -> float:
    """Returns seconds since 1970. A datetime without a zone is taken as the viewer's local time."""
    return moment.replace(tzinfo=moment.tzinfo or viewer_zone.get()).timestamp()


def local_time(time_ns: int, form: str = TimeForm.DATE_SECOND) -> str:
    return local_datetime(time_ns // SECOND).strftime(form)


def iso_time(time_ns: int) -> str:
    """Returns a time as CSV and JSON outputs give it: ISO 8601 in UTC, with microseconds."""
    moment = datetime.fromtimestamp(time_ns // 1000 / 1e6, timezone.utc)
    return moment.isoformat(timespec="microseconds")


def url_time(time_ns: int) -> str:
    """Returns a time as links give it: ISO 8601 in UTC, in whole seconds."""
    return f"{datetime.fromtimestamp(time_ns // SECOND, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
