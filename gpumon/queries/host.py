"""What happened on one host: its readings, who held each GPU, throttling and faults."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpumon.accounting.amounts import is_booked
from gpumon.model.catalogue import GPU, NETWORK, PROCESS
from gpumon.model.network_fields import PORT_TAG
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.model.points import Point
from gpumon.queries import agents
from gpumon.queries.health import read_problem_events
from gpumon.queries.no_data import NothingRecorded, why_empty
from gpumon.queries.report_charts import CHARTED_FIELDS
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import JOB_TAGS
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.storage.reader import Reader, Reduce

BUCKETS = 400
# Roll-ups do not keep throttling, and reading more raw points than this takes too long.
MAX_THROTTLING_NS = 8 * DAY
THROTTLE_FIELDS = ("throttle_thermal", "throttle_hardware_slowdown", "throttle_power_cap")
PORT_FIELDS = ("rdma_tx_bytes_per_second", "rdma_rx_bytes_per_second", "rdma_errors_per_minute")
_HELD_AND_IDLE = {name: Reduce("sum", f"{name}_seconds") for name in ("held", "idle")}


class HostPast(NamedTuple):
    """A host's history. Each point covers one step, and points are sorted by tags and time."""

    name: str
    period: Period
    step_ns: int
    means: list[Point]  # of CHARTED_FIELDS
    holdings: list[Point]  # seconds `held` and `idle`, by GPU and owner
    throttling: list[Point] | None  # shares of the time for THROTTLE_FIELDS; None if not read
    troubles: list[Point] | None  # events about problems; None if the store keeps no events
    ports: Sequence[Point] = ()  # means of PORT_FIELDS, by network port


class HeldPeriod(NamedTuple):
    """Consecutive steps in which one owner held one GPU."""

    owner: Point  # the first step
    end_ns: int
    held_seconds: float
    idle_seconds: float | None


def read_host(reader: Reader, name: str, period: Period) -> HostPast:
    with reader.where({"host": [name]}).snapshot() as host:
        plan = RollupPlan(host, period)
        min_step = max(FULL_INTERVAL, agents.longest_interval(host, period))
        raw = host.extent(period)
        if plan.lacks_raw_start(raw):
            min_step = max(min_step, HOUR / SECOND)
        step_ns = agents.step_for(host, period, BUCKETS, min_step)
        charted = {field: Reduce("mean", field) for field in CHARTED_FIELDS}
        means = plan.reduce(host, GPU, charted, ["gpu"], step_ns)
        troubles = read_problem_events(host, period)
        if not (means or troubles or raw):
            raise NothingRecorded(why_empty(host, period))
        owners = [] if reader.hides("user") else ["user", "command", *JOB_TAGS]
        holdings = plan.reduce(host, PROCESS, _HELD_AND_IDLE, ["gpu", *owners], step_ns)
        port_means = {field: Reduce("mean", field) for field in PORT_FIELDS}
        ports = host.reduce(NETWORK, port_means, period, [PORT_TAG], step_ns)
        throttling = None
        if period.end_ns - period.start_ns <= MAX_THROTTLING_NS:
            shares = {field: Reduce("mean", field) for field in THROTTLE_FIELDS}
            throttling = host.reduce(GPU, shares, period, ["gpu"], step_ns)
    holdings = [each for each in holdings if is_booked(each.fields.get("held"))]
    return HostPast(name, period, step_ns, means, holdings, throttling, troubles, ports)


def held_periods(history: HostPast) -> Iterator[HeldPeriod]:
    periods_by_owner: defaultdict[object, list[list[Point]]] = defaultdict(list)
    for step in history.holdings:
        periods = periods_by_owner[step.tags]
        if not periods or step.time_ns > periods[-1][-1].time_ns + history.step_ns:
            periods.append([])
        periods[-1].append(step)
    for steps in (steps for periods in periods_by_owner.values() for steps in periods):
        idle = [step.fields["idle"] for step in steps if "idle" in step.fields]
        yield HeldPeriod(
            steps[0]._replace(time_ns=max(steps[0].time_ns, history.period.start_ns)),
            min(steps[-1].time_ns + history.step_ns, history.period.end_ns),
            sum(step.fields["held"] for step in steps),
            sum(idle) if idle else None,
        )
