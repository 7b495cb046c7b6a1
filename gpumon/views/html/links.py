"""Links between the served pages."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from gpumon.jobs.identity import PROGRAM, job_key
from gpumon.model.periods import SECOND, Period, url_time
from gpumon.model.points import Point
from gpumon.queries.fleet import HIDDEN_USER
from gpumon.queries.job_rows import dated_id

_PERIOD = ("period", "since", "until")


class Address(NamedTuple):
    """The relative URL of a page."""

    path: str
    query: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        query = urlencode(self.query, safe=":,")
        return (self.path or "./") + (f"?{query}" if query else "")

    @classmethod
    def parse(cls, text: str) -> "Address":
        path, _, query = text.partition("?")
        return cls(path, tuple(parse_qsl(query)))

    def get(self, name: str) -> str:
        return dict(self.query).get(name, "")

    def get_all(self, name: str) -> list[str]:
        return [value for each, value in self.query if each == name]

    def but(self, **changes: object) -> "Address":
        """Returns this address with changed parameters. The value None removes a parameter."""
        kept = (item for item in self.query if item[0] not in changes)
        new = ((name, str(value)) for name, value in changes.items() if value is not None)
        return self._replace(query=(*kept, *new))

    def with_all(self, name: str, values: Iterable[str]) -> "Address":
        return self._replace(query=(*self.query, *((name, value) for value in values)))

    def at(self, path: str) -> "Address":
        return self._replace(path=path)

    def section(self, path: str) -> "Address":
        """Returns another page with this page's period. The Fleet page shows now, and has none."""
        return Address(path).with_period_of(self if path else self.but(**dict.fromkeys(_PERIOD)))

    def during(self, period: Period) -> "Address":
        """Sets the period in UTC, so that the link means the same in any zone and on any day."""
        since, until = url_time(period.start_ns), url_time(period.end_ns + SECOND - 1)
        return self.but(period=None, since=since, until=until)

    @property
    def has_period(self) -> bool:
        return any(map(self.get, _PERIOD))

    def with_period_of(self, here: "Address") -> "Address":
        """Adds the zone of the page `here`, and its period unless this address has its own."""
        names = ("zone",) if self.has_period else (*_PERIOD, "zone")
        return self.but(**{name: here.get(name) for name in names if here.get(name)})


class Link(NamedTuple):
    """A cell of a table. Without an address, the cell is plain text."""

    text: str
    address: Address | None = None


def host_address(name: str) -> Address:
    return Address("host").but(name=name)


def job_address(job_id: str) -> Address:
    return Address("job").but(id=job_id)


def board_address(uuid: str | None) -> Address | None:
    return Address("board").but(uuid=uuid) if uuid else None


def board_search_address(text: str) -> Address:
    return Address("board").but(find=text)


def owner_address(holder: Point, host: str, is_past: bool = False) -> Address | None:
    """Links to a holder's job.

    A plain program links to its user's jobs instead, because only the daemon knows its ID.
    """
    job = job_key(holder)
    if job.kind != PROGRAM:
        # A later job may have got the same ID.
        return job_address(dated_id(job.name, holder.time_ns) if is_past else job.name)
    is_known = holder.tag("user") not in (None, HIDDEN_USER)
    return Address("jobs").but(user=job.user, hostname=host) if is_known else None
