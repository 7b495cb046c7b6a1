"""The one way to read stored points, from the local history or from InfluxDB alike."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from gpumon.config.settings import Settings
from gpumon.model.periods import Period
from gpumon.model.points import Point

TIMEOUT = 300.0


class Reduce(NamedTuple):
    function: Literal["sum", "mean", "max"]
    field: str


class Reader(Protocol):
    """Reads one series name. Points come with the tags asked for; what is unknown is absent.

    Every method may raise Failure.
    """

    series: str
    host: str | None  # the only host to read
    place: str  # for messages

    def reduce(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int = 0,
    ) -> list[Point]:
        """A point for each group of tags and, with a step, each multiple of it that has data."""

    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        """Each group's newest raw point that has the first of `fields`."""

    def events(self, period: Period, limit: int) -> list[Point]:
        """The newest `limit` events, oldest first."""

    def extent(self, period: Period) -> Period | None:
        """From the period's first GPU point to just after its last."""

    def bucket_ns(self, time_ns: int) -> int:
        """The length of the roll-up that holds this time, or 0."""

    def series_names(self) -> list[str]:
        """Every series name in the store."""

    def close(self) -> None: ...


def open_reader(settings: Settings, host: str | None = None, timeout: float = TIMEOUT) -> Reader:
    if endpoint := settings.endpoint:
        from gpumon.storage.influx.reader import InfluxReader

        return InfluxReader(endpoint, settings.labels.series, host, timeout)
    from gpumon.storage.sqlite.reader import HistoryReader

    return HistoryReader(settings.state_folder, settings.labels.series, host)
