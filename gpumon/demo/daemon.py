"""The daemon of one host in the demo's lab: simulated readings go through the real stages."""

from collections.abc import Iterator

from gpumon.demo.hosts import HOSTS, LabHost
from gpumon.demo.run_details import PROFILED, run_details
from gpumon.demo.simulation import simulated_pipeline
from gpumon.jobs.details import details_fields
from gpumon.model.catalogue import AGENT, GPU, PID
from gpumon.model.claims import WaitingRun, queue_fields
from gpumon.model.events import EventKind, event
from gpumon.model.periods import DAY, HOUR, HOUR_SECONDS, SECOND
from gpumon.model.points import Point, valid_fields
from gpumon.model.xids import xid_event
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.demo import DemoSource
from gpumon.sources.demo_jobs import RUN

LIVE_SECONDS = 5
DRAINED_EVERY_NS, DRAINED_FOR_NS = 18 * DAY, 2 * DAY


class LabDaemon:
    """One GPU is drained now and then. Since `breaks_ns` it is drained, and another is broken."""

    def __init__(self, host: LabHost, breaks_ns: int) -> None:
        self._host, self._breaks_ns = host, breaks_ns
        self._source = DemoSource(HOSTS.index(host), host.gpus, host.hardware)
        self._pipeline = simulated_pipeline(HOUR_SECONDS)
        self._is_broken = False

    def sample(self, time_ns: int, interval: float) -> list[Point]:
        """Returns the points to store. `interval` is the usual time between two samples."""
        tick = Tick(time_ns, time_ns / SECOND, Depth.FULL)
        self._source.shows_cycles = interval == LIVE_SECONDS
        readings = [self._with_drain(point) for point in self._source.read(tick)]
        if self._host.broken_gpu and time_ns >= self._breaks_ns:
            readings = self._with_fault(readings)
        if interval == LIVE_SECONDS:
            readings = [self._with_requests(point) for point in readings]
        return self._process(tick, readings, interval)

    def sample_without_jobs(self, time_ns: int) -> list[Point]:
        """Opens the ledger before the first sample, or ends the jobs and sums after the last."""
        tick = Tick(time_ns, time_ns / SECOND, Depth.FULL)
        self._source.shows_cycles = False
        readings = [
            point.with_fields({"processes": 0}) if point.measurement == GPU else point
            for point in self._source.read(tick)
            if point.measurement != PID
        ]
        return self._process(tick, readings, HOUR_SECONDS)

    def _process(self, tick: Tick, readings: list[Point], interval: float) -> list[Point]:
        sample = self._pipeline.process(tick, readings)
        fields = {"driver_up": 1, "polling_interval_seconds": interval} | sample.agent_fields
        agent = Point(AGENT, (), valid_fields(AGENT, fields), tick.time_ns)
        return [*sample.points, *sample.past, *self._ends_of_runs(sample.points), agent]

    def _with_drain(self, point: Point) -> Point:
        if point.measurement != GPU or point.tag("gpu") != self._host.drained_gpu:
            return point
        since_ns = point.time_ns - point.time_ns % DRAINED_EVERY_NS
        if point.time_ns >= since_ns + DRAINED_FOR_NS:
            since_ns = self._breaks_ns
        order = {"drained_by": "admin", "drained_reason": "its fan is to be replaced"}
        fields = order | {"drained_since_seconds": since_ns / SECOND}
        return point.with_fields(fields) if point.time_ns >= since_ns else point

    def _with_requests(self, point: Point) -> Point:
        """One run has claimed a GPU, and another waits for more GPUs than are free."""
        if point.measurement != GPU or point.tag("gpu") != self._host.claimed_gpu:
            return point
        since = point.time_ns // HOUR * HOUR_SECONDS
        queue = queue_fields([WaitingRun("speech", since, 4, None, 40.0)])
        return point.with_fields({"claimed_since_seconds": since, "claimed_by": "robotics"} | queue)

    def _with_fault(self, readings: list[Point]) -> list[Point]:
        own = [point for point in readings if point.tag("gpu") == self._host.broken_gpu]
        gpu = next(point for point in own if point.measurement == GPU)
        xids = [] if self._is_broken else [xid_event(79, gpu.tags)._replace(time_ns=gpu.time_ns)]
        self._is_broken = True
        return [*xids, gpu._replace(fields={"up": 0}), *(p for p in readings if p not in own)]

    def _ends_of_runs(self, points: list[Point]) -> Iterator[Point]:
        """Yields what `gpumon run` would store at the end of each of its jobs."""
        for end in points:
            if end.tag("kind") != EventKind.JOB_END:
                continue
            jobs = self._host.hardware.jobs
            job = next((each for each in jobs if each.command == end.fields.get("command")), None)
            if not job or not (job.kind == RUN or job.command in PROFILED):
                continue
            status = job.exit_status or int(self._is_broken)
            fields = {k: v for k, v in end.fields.items() if k not in ("message", "code")}
            fields["run_id"] = fields["job_id"]
            if job.kind == RUN:
                fields["job_waited_seconds"] = job.waited_seconds(job.turn(end.time_ns / SECOND))
            if job.command in PROFILED:
                fields |= details_fields(run_details(job, self._host.hardware.model, end))
            message = f"{job.command} of {job.user} ended with status {status}."
            ended = event(EventKind.RUN_END, message, (), status, **fields)
            yield ended._replace(time_ns=end.time_ns)
