"""An incident is one problem as the receivers know it. These rules say what is news about it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from gpumon.alerts.changes import Change
from gpumon.alerts.conditions import Alert
from gpumon.model.alert_rules import ALERT_RULES, FLAP_SECONDS, Severity
from gpumon.model.events import SAME_FAULT_NS
from gpumon.model.periods import SECOND

FLAP_NS = FLAP_SECONDS * SECOND
GONE = 0  # the rank of a condition that does not hold


class Incident(NamedTuple):
    """All times here are on the clock of the alert's host."""

    alert: Alert  # as in its last message, but with all harms that the incident has had
    first_ns: int  # the first and the last time at which the condition was noted to hold
    last_ns: int
    changed_ns: int  # the events up to this time have been followed
    rank: int  # of the condition at `changed_ns`
    ranks: frozenset[int]  # all that it has had. Empty if the receivers may have heard otherwise
    times: int = 1  # how often the condition has come

    @property
    def is_flapping(self) -> bool:
        return self.times > 1


class Transition(NamedTuple):
    """What a message says: an alert has fired, flaps, has ended, or was learnt of after its end."""

    alert: Alert
    since_ns: int  # when the condition began, or else when it was first noticed
    ended_ns: int | None = None
    is_gpu_removed: bool = False  # the alert has ended because the host no longer lists the GPU
    times: int = 1  # how often the condition has come. Over 1 only where the message says so
    is_past: bool = False  # no message was sent when the condition began


def rank_of(alert: Alert) -> int:
    """Returns a number above GONE that grows with the severity."""
    return 1 + get_args(Severity).index(ALERT_RULES[alert.rule].severity)


def begin(alert: Alert, at_ns: int) -> Incident:
    return Incident(alert, at_ns, at_ns, at_ns, rank_of(alert), frozenset({rank_of(alert)}))


def with_time(incident: Incident, at_ns: int) -> Incident:
    """Notes that the condition holds at that time."""
    return incident._replace(
        last_ns=max(incident.last_ns, at_ns), changed_ns=max(incident.changed_ns, at_ns)
    )


def advance(incident: Incident, alert: Alert, at_ns: int) -> tuple[Incident, Transition | None]:
    """Takes a condition that holds, and has `since_ns`. Returns what is news about it, if anything.

    While an incident flaps, only a worse fault is news.
    """
    told, rank = incident.alert, rank_of(alert)
    if told.reason is None and alert.reason:  # release 0.2 saved neither the reason nor the harms
        told = told._replace(reason=alert.reason, harms=alert.harms)
        incident = incident._replace(alert=told)
    if rank == incident.rank and rank in incident.ranks and alert.harms <= told.harms:
        return incident, None
    has_returned = rank > incident.rank and rank in incident.ranks
    begins_to_flap = has_returned and not incident.is_flapping
    # The codes of a fault can arrive after its reason, which has then been sent already.
    has_new_harm = not alert.harms <= told.harms and alert.reason != told.reason
    is_milder = rank < rank_of(told) and not incident.is_flapping
    is_worse = rank > rank_of(told) or has_new_harm
    is_news = begins_to_flap or is_worse or is_milder or not incident.ranks
    assert alert.since_ns is not None
    transition = Transition(alert, alert.since_ns, times=1 + begins_to_flap) if is_news else None
    if is_news:
        told = alert._replace(since_ns=told.since_ns) if has_returned else alert
    incident = with_time(incident, at_ns)._replace(
        alert=told._replace(harms=alert.harms | incident.alert.harms),
        rank=rank,
        ranks=incident.ranks | {rank},
        times=incident.times + has_returned,
    )
    return incident, transition


def past_incidents(changes: Sequence[Change], known: Sequence[Incident]) -> Iterator[Incident]:
    """Yields the incidents among these changes that are over, and that no known incident covers.

    The end of each is its `changed_ns`.
    """
    past: Incident | None = None
    for time_ns, alert, until_ns in changes:
        if not alert or until_ns is None:
            continue
        rank = rank_of(alert)
        if any(_covers(incident, rank, time_ns, until_ns) for incident in known):
            continue
        if past and time_ns - past.changed_ns >= FLAP_NS:
            yield past
            past = None
        past = past or begin(alert, time_ns)._replace(rank=GONE)
        past = past._replace(
            alert=max(past.alert, alert, key=lambda each: (rank_of(each), len(each.harms))),
            last_ns=time_ns,
            changed_ns=max(past.changed_ns, until_ns),
            ranks=past.ranks | {rank},
            times=past.times + (time_ns > past.changed_ns),
        )
    if past:
        yield past


def _covers(incident: Incident, rank: int, start_ns: int, end_ns: int) -> bool:
    """Returns whether the incident's messages stand for a condition of that rank and time."""
    margin_ns = FLAP_NS if incident.is_flapping else 0
    is_near = (
        start_ns <= incident.last_ns + SAME_FAULT_NS + margin_ns
        and end_ns >= incident.first_ns - margin_ns
    )
    return is_near and rank <= max(incident.ranks | {rank_of(incident.alert)})
