"""Two hosts' jobs for the dashboards' tests, through the daemon's own ledger and record."""

from gpumon.accounting.stages import HolderStage, LedgerStage
from gpumon.config.settings import load_settings
from gpumon.jobs.stage import JobStage
from gpumon.model.catalogue import JOB_PART, PID
from gpumon.model.errors import PartErrors
from gpumon.model.periods import SECOND
from gpumon.model.points import Labels, make_tags
from gpumon.sampling.pipeline import Pipeline
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.storage.influx.lines import Encoder
from tests.stack.recording import MINUTE, START, gpu, gpu_tags, point

SERIES, STEP = "jobs", MINUTE
RESTART_AT, LENGTH = 30 * MINUTE, 100 * MINUTE
SHOWN_FROM, END = START + 45 * MINUTE, START + LENGTH
# For each GPU: its job, the job's last minute, its power and its utilization.
HOSTS = {
    "node1": [(1, 90, 100, 0), (2, 80, 400, 80), (2, 80, None, 80), (3, 70, 200, None)],
    "node2": [(1, 90, 500, 90), (1, 90, 500, 90), (4, 60, 600, 50), (5, 999, 300, 80)],
}
# The ID, GPU-hours, idle hours, use and kWh. Job 5 has not ended.
ROWS = [
    ("1", "4.50", "1.50", "60%", "1.65"),
    ("2", "2.67", "0.00", "80%", "-"),
    ("3", "1.17", "-", "-", "0.23"),
    ("4", "1.00", "0.00", "50%", "0.60"),
]


def _readings(host, second):
    for index, (job, last_minute, watts, use) in enumerate(HOSTS[host]):
        is_held = second <= last_minute * MINUTE
        yield from gpu(host, index, watts, use, processes=int(is_held))
        if is_held:
            owner = make_tags({"user": "vision", "command": "python a.py", "job_id": job})
            fields = {"pid": index + 1, "utilization_percent": use, "held_since_seconds": START}
            yield point(PID, gpu_tags(host, index) + owner, **fields)


def _daemon(host, first, last):
    jobs = JobStage(load_settings({"hostname": host, "polling_interval": STEP}), None)
    pipeline = Pipeline([HolderStage(False, with_jobs=True), LedgerStage(STEP), jobs], PartErrors())
    for second in range(first, last + 1, STEP):
        tick = Tick((START + second) * SECOND, second, Depth.FULL)
        points = [each._replace(time_ns=tick.time_ns) for each in _readings(host, second)]
        sample = pipeline.process(tick, points)
        yield from (each for each in sample.points if each.tag("kind") == "job_end")
        yield from sample.past
    yield from pipeline.finish()


def _as_runs_copy(snapshot):
    tags = tuple((key, f"run{v}" if key == "part_slot" else v) for key, v in snapshot.tags)
    return snapshot._replace(tags=tags).with_fields({"part_id": snapshot.fields["part_id"] // 2})


def lines(series=SERIES, lost_gpu=None):
    """Each host's daemon restarts once, before the period that is shown.

    With `lost_gpu`, it does not restart, and the parts of that GPU are left out.
    """
    found = []
    for host in HOSTS:
        spans = [(0, LENGTH)] if lost_gpu else [(0, RESTART_AT), (RESTART_AT, LENGTH)]
        points = [each for span in spans for each in _daemon(host, *span)]
        points += [_as_runs_copy(each) for each in points if each.measurement == JOB_PART]
        points = [
            p for p in points if p.measurement != JOB_PART or p.tag("uuid") != (lost_gpu or "")
        ]
        encoder = Encoder(Labels(series, (("host", host),)))
        found += [encoder.line(each).rstrip("\n") for each in points]
    return found
