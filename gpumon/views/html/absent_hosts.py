"""Hosts that send no samples, since they are silent or retired."""

from collections.abc import Sequence
from typing import NamedTuple

from gpumon.model.periods import DAY, MINUTE, Period, TimeForm, local_time
from gpumon.queries.fleet import HostNow
from gpumon.queries.presence import RetiredHost
from gpumon.views.html.fleet import by_numbers
from gpumon.views.html.links import Address, Link, board_search_address, host_address


class AbsentHost(NamedTuple):
    name: str
    seen_ns: int | None
    retired_ns: int | None

    @property
    def state(self) -> str:
        return "silent" if self.retired_ns is None else f"retired since {_time(self.retired_ns)}"

    @property
    def last_sample(self) -> str:
        return _time(self.seen_ns) if self.seen_ns else "not known"

    @property
    def last_day(self) -> Address:
        return last_day_address(self.name, self.seen_ns)

    @property
    def cells(self) -> list[Link | str]:
        boards = Link("Its boards", board_search_address(self.name))
        return [
            Link(self.name, self.last_day),
            self.state,
            self.last_sample,
            boards,
        ]


def absent_hosts(hosts: Sequence[HostNow], retired: Sequence[RetiredHost]) -> list[AbsentHost]:
    """Returns the silent hosts, and then the retired ones."""
    found = [AbsentHost(host.name, host.seen_ns, None) for host in hosts if host.is_silent]
    found += [AbsentHost(host.name, host.seen_ns, host.retired_ns) for host in retired]
    return sorted(found, key=lambda host: (host.retired_ns is not None, by_numbers(host.name)))


def last_day_address(host: str, seen_ns: int | None) -> Address:
    """Links to the 24 hours that end just after this time."""
    if not seen_ns:
        return host_address(host)
    end_ns = (seen_ns // MINUTE + 1) * MINUTE
    return host_address(host).during(Period(max(0, end_ns - DAY), end_ns))


def _time(time_ns: int) -> str:
    return local_time(time_ns, TimeForm.DATE_MINUTE)
