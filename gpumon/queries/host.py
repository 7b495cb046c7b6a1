"""What happened on one host: its readings, who held each GPU, throttling and faults."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.model.points import Point
from gpumon.queries import agents
from gpumon.queries.health import recent_troubles
from gpumon.queries.report import CHARTED, NothingRecorded, why_empty
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import JOB_TAGS
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.storage.reader import Reader, Reduce

BUCKETS = 400
THROTTLING_NS = 8 * DAY  # the hourly sums lack it, and raw points of more take too long
THROTTLES = ("throttle_thermal", "throttle_hardware_slowdown", "throttle_power_cap")
_HOLDING = {name: Reduce("sum", f"{name}_seconds") for name in ("held", "idle")}


class HostPast(NamedTuple):
    """Its points are steps of one length, in order of tags and then of time."""

    name: str
    period: Period
    step_ns: int
    means: list[Point]  # of CHARTED
    holdings: list[Point]  # seconds `held` and `idle`, by GPU and owner
    throttling: list[Point] | None  # the share of the time, of THROTTLES; None if not read
    troubles: list[Point] | None


class HeldPeriod(NamedTuple):
    """Steps in a row in which one owner held one GPU."""

    owner: Point  # the first of them
    end_ns: int
    held_seconds: float
    idle_seconds: float | None


def read_host(reader: Reader, name: str, period: Period, with_owners: bool) -> HostPast:
    with reader.where({"host": [name]}).snapshot() as host:
        plan = RollupPlan(host, period)
        least = max(FULL_INTERVAL, agents.longest_interval(host, period))
        raw = host.extent(period)
        if plan.lacks_raw_start(raw):
            least = max(least, HOUR / SECOND)
        step_ns = agents.step_for(host, period, BUCKETS, least)
        charted = {field: Reduce("mean", field) for field in CHARTED}
        means = plan.reduce(host, GPU, charted, ["gpu"], step_ns)
        troubles = recent_troubles(host, period, with_owners)
        if not (means or troubles or raw):
            raise NothingRecorded(why_empty(host, period))
        owners = ["user", "command", *JOB_TAGS] if with_owners else []
        holdings = plan.reduce(host, PROCESS, _HOLDING, ["gpu", *owners], step_ns)
        throttling = None
        if period.end_ns - period.start_ns <= THROTTLING_NS:
            shares = {field: Reduce("mean", field) for field in THROTTLES}
            throttling = host.reduce(GPU, shares, period, ["gpu"], step_ns)
    holdings = [each for each in holdings if each.fields.get("held", 0) > 1e-6]
    return HostPast(name, period, step_ns, means, holdings, throttling, troubles)


def tenures(past: HostPast) -> Iterator[HeldPeriod]:
    stretches: defaultdict[object, list[list[Point]]] = defaultdict(list)
    for step in past.holdings:
        own = stretches[step.tags]
        if not own or step.time_ns > own[-1][-1].time_ns + past.step_ns:
            own.append([])
        own[-1].append(step)
    for steps in (steps for own in stretches.values() for steps in own):
        idle = [step.fields["idle"] for step in steps if "idle" in step.fields]
        yield HeldPeriod(
            steps[0]._replace(time_ns=max(steps[0].time_ns, past.period.start_ns)),
            min(steps[-1].time_ns + past.step_ns, past.period.end_ns),
            sum(step.fields["held"] for step in steps),
            sum(idle) if idle else None,
        )
