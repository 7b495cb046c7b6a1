"""What happened on one host: its readings, who held each GPU, throttling and faults."""

from collections.abc import Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU, GPU_SUMS, NETWORK
from gpumon.model.network_fields import PORT_TAG
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.model.points import Point
from gpumon.queries import agents
from gpumon.queries.dropped_hours import hourly, partly_dropped, raw_seconds
from gpumon.queries.health import ProblemEvents, read_problem_events
from gpumon.queries.holdings import Holding, exact_holdings, holdings_by_step
from gpumon.queries.report_charts import CHARTED_FIELDS
from gpumon.queries.rollups import RollupPlan, hours_around, may_deduplicate
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.storage.reader import Reader, Reduce

BUCKETS = 400
# Roll-ups do not keep throttling, and reading more raw points than this takes too long.
MAX_THROTTLING_NS = 8 * DAY
MAX_EXACT_NS = 3 * HOUR  # up to here, each entry of the ledger is read
MIN_SAMPLES = 3  # a period with room for fewer is widened
THROTTLE_FIELDS = ("throttle_thermal", "throttle_hardware_slowdown", "throttle_power_cap")
PORT_FIELDS = ("rdma_tx_bytes_per_second", "rdma_rx_bytes_per_second", "rdma_errors_per_minute")
_PORT_STATE_FIELDS = ("rdma_up", "rdma_state", "rdma_link_layer", "rdma_rate_bits_per_second")


class HostPast(NamedTuple):
    """A host's history. Each point covers one step, and points are sorted by tags and time."""

    name: str
    period: Period  # the one that was asked for, widened to whole roll-ups or samples
    step_ns: int
    is_rolled_up: bool  # the step is that of roll-ups, since nothing finer is left
    means: list[Point]  # of CHARTED_FIELDS
    holdings: list[Holding]
    has_exact_holdings: bool  # if not, their times are rounded to the step
    throttling: list[Point] | None  # shares of the time for THROTTLE_FIELDS; None if not read
    troubles: ProblemEvents | None  # None if the store keeps no events
    ports: Sequence[Point]  # means of PORT_FIELDS, by network port
    port_states: Sequence[Point]  # each port's last point in the period

    @property
    def is_empty(self) -> bool:
        return not (self.means or (self.troubles and self.troubles.points))


def read_host(reader: Reader, name: str, asked: Period) -> HostPast:
    with reader.where({"host": [name]}).snapshot() as host:
        period, rollup_ns = _with_whole_rollups(host, _with_samples_around(host, asked))
        interval = max(FULL_INTERVAL, agents.longest_interval(host, period))
        step_ns = agents.step_for(host, period, BUCKETS, max(interval, rollup_ns / SECOND))
        if step_ns < HOUR and _lacks_raw_points(host, period):
            step_ns = rollup_ns = HOUR
        plan = RollupPlan(host, period)
        means = plan.reduce(host, GPU, _means(CHARTED_FIELDS), ["gpu"], step_ns)
        length_ns = period.end_ns - period.start_ns
        # A Prometheus that scrapes has no single entries.
        if is_exact := length_ns <= MAX_EXACT_NS and not rollup_ns and host.keeps_events:
            holdings = exact_holdings(host, period, step_ns, interval)
        else:
            holdings = holdings_by_step(plan, host, step_ns)
        throttling = None
        if length_ns <= MAX_THROTTLING_NS:
            throttling = host.reduce(GPU, _means(THROTTLE_FIELDS), period, ["gpu"], step_ns)
        ports = host.reduce(NETWORK, _means(PORT_FIELDS), period, [PORT_TAG], step_ns)
        return HostPast(
            name=name,
            period=period,
            step_ns=step_ns,
            is_rolled_up=rollup_ns == step_ns,
            means=means,
            holdings=holdings,
            has_exact_holdings=is_exact,
            throttling=throttling,
            troubles=read_problem_events(host, period),
            ports=ports,
            port_states=host.newest(NETWORK, _PORT_STATE_FIELDS, period, [PORT_TAG]),
        )


def _means(fields: Sequence[str]) -> dict[str, Reduce]:
    return {field: Reduce("mean", field) for field in fields}


def _with_samples_around(host: Reader, period: Period) -> Period:
    """Widens a short period, which could lie between two samples and seem to have no holders."""
    if period.end_ns - period.start_ns >= MAX_EXACT_NS:
        return period
    interval = agents.longest_interval(host, hours_around(period))
    if period.seconds >= MIN_SAMPLES * interval:
        return period
    interval_ns = round(interval * SECOND)
    return Period(max(0, period.start_ns - interval_ns), period.end_ns + interval_ns)


def _with_whole_rollups(host: Reader, period: Period) -> tuple[Period, int]:
    """Widens the period to the roll-ups in which it begins and ends.

    It also returns the length of the longest roll-up there, or 0.
    """

    def rollup_ns(time_ns: int) -> int:
        moment = Period(time_ns, time_ns + 1)
        return HOUR if _lacks_raw_points(host, moment) else host.bucket_ns(time_ns)

    start_ns, end_ns = period
    if first := rollup_ns(start_ns):
        start_ns -= start_ns % first
    if last := rollup_ns(end_ns - 1):
        end_ns += -end_ns % last
    extent = host.extent(period)  # the period may begin in a time with no data
    return Period(start_ns, end_ns), max(first, last, host.bucket_ns(extent[0]) if extent else 0)


def _lacks_raw_points(host: Reader, period: Period) -> bool:
    """Tells whether one of the period's hours is complete only in its hourly roll-ups."""
    hours = hours_around(period)
    if not (summed := hourly(host, GPU_SUMS, Reduce("sum", "interval_seconds"), hours)):
        return False
    raw = raw_seconds(host, hours)
    if summed.keys() - raw.keys():
        return True
    return not may_deduplicate(host) and bool(partly_dropped(host, hours, raw))
