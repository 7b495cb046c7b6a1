"""Tells whether a host whose clock is ahead still sends samples.

The time of its last sample cannot tell that: it stays in the future after the host has died.
"""

from typing import NamedTuple

from gpumon.queries.presence import CLOCK_SKEW_NS


class Arrival(NamedTuple):
    """What is known about the newest sample of a host."""

    sample_ns: int  # on the host's clock
    ahead_ns: int  # how far in the future that was when it was first read
    read_ns: int  # when it was last read
    came_after_ns: int = 0  # when the sample before it was last read


class Arrivals:
    """Compares each read of the fleet with the one before it."""

    def __init__(self) -> None:
        self._newest: dict[str, Arrival] = {}

    def see(self, host: str, sample_ns: int, now_ns: int, silence_ns: int) -> Arrival | None:
        """Returns None if the sample's own time tells whether the host is silent."""
        ahead_ns, before = sample_ns - now_ns, self._newest.get(host)
        if before and sample_ns == before.sample_ns:
            arrival = before._replace(read_ns=now_ns)
        # At the end of what a query reads, old samples appear one by one as if they were new.
        elif before and sample_ns > before.sample_ns and ahead_ns < CLOCK_SKEW_NS - silence_ns:
            arrival = Arrival(sample_ns, ahead_ns, now_ns, before.read_ns)
        else:
            arrival = Arrival(sample_ns, ahead_ns, now_ns)
        self._newest[host] = arrival
        return arrival if arrival.ahead_ns > silence_ns and ahead_ns >= -silence_ns else None
