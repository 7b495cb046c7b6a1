"""What the daemons of 1,024 GPUs store in a month with 100,000 jobs.

All hourly sums are stored. Raw points, at an interval of 5 s, are stored where a report reads them:
in the period's first and last hour, and in an hour in which one host in four was restarted. Every
other hour has one sample, which keeps each job's raw series in the server's index.

Each job has an account and a wait in the queue, and is idle for up to a fifth of its time. One job
in 21 runs under `gpumon run`, and half of those fail.
"""

import tempfile
import time

from gpumon.accounting.cause_stage import CauseStage
from gpumon.accounting.rollups import HourlyRollups
from gpumon.config.settings import load_settings
from gpumon.jobs.tracker import JobTracker
from gpumon.model.calendar import CalendarPeriod, local_day
from gpumon.model.catalogue import AGENT, GPU, GROUP_TAG, JOB_FACTS, PROCESS, PROJECT_TAG
from gpumon.model.events import EventKind, event
from gpumon.model.periods import DAY, HOUR, SECOND
from gpumon.model.points import Labels, Point, make_tags, valid_fields
from gpumon.sampling.pipeline import Sample
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.storage.influx.lines import Encoder

HOSTS, GPUS, JOBS, USERS, HOURS = 128, 8, 100_000, 200, 30 * 24
JOB_NS = HOSTS * GPUS * HOURS * HOUR // JOBS
PROJECTS, JOBS_FOR_EACH_RUN = 40, 21
INTERVAL = 5
DATABASE, BATCH_LINES = "gpudb", 10_000


def newest_month():
    """Returns the newest month of 30 days that has ended, so that its data is all in the past."""
    month = CalendarPeriod.containing("month", local_day(time.time_ns() - DAY)).before()
    while month.period.end_ns - month.period.start_ns != HOURS * HOUR:
        month = month.before()
    return month


def entries(host, time_ns, start_ns, seconds):
    """Yields a sample's booked points. Each GPU runs one job after another."""
    shared = {"energy_delta_joules": 400 * seconds, "utilization_percent": 80}
    shared |= {"utilized_seconds": 0.8 * seconds, "utilization_known_seconds": seconds}
    shared |= {"memory_used_bytes": 2**35}
    board = {"up": 1, "interval_seconds": seconds, "unheld_seconds": 0, "health": 0}
    board |= {"unheld_energy_delta_joules": 0, "energy_estimated": 0, "processes": 1}
    board |= {"power_watts": 400, "temperature_celsius": 60}
    board |= {"demand_known_seconds": seconds, "memory_total_bytes": 80 * 2**30}
    for index in range(GPUS):
        number = host * GPUS + index
        offset_ns = HOUR + number * JOB_NS // (HOSTS * GPUS)
        turn, age_ns = divmod(time_ns - start_ns + offset_ns, JOB_NS)
        job = turn * HOSTS * GPUS + number
        tags = make_tags({"gpu": index, "uuid": f"GPU-{number:036}", "model": "NVIDIA H100"})
        owner = {"user": f"user{job % USERS}", "command": "python train.py", "job_id": job}
        project = f"project{job % PROJECTS}"
        owner |= {"job_account": project, PROJECT_TAG: project, GROUP_TAG: f"group{job % 10}"}
        held = {
            "processes": 1,
            "held_seconds": seconds,
            "idle_seconds": seconds * (job % 997) / 5000,
        }
        if job % JOBS_FOR_EACH_RUN == 0:
            held["run_id"] = f"run{job}"
        facts = {"job_launched_seconds": (time_ns - age_ns) / SECOND, "job_restarts": 0}
        facts["job_queued_seconds"] = float(job % 7200)
        idle = {"demand_idle_seconds": held["idle_seconds"]} if job % 10 == 1 else {}
        yield Point(GPU, tags, valid_fields(GPU, board | shared | idle), time_ns)
        fields = valid_fields(PROCESS, held | shared) | facts
        yield Point(PROCESS, tags + make_tags(owner), fields, time_ns)
    yield Point(AGENT, (), {"driver_up": 1, "polling_interval_seconds": 1.0}, time_ns)


def daemon_lives(host, start_ns):
    """Returns the samples of each daemon that ran on a host, as pairs of a time and points."""
    restart = 5 * host + 3 if host % 4 == 0 else None
    lives = [[]]
    for hour in range(-1, HOURS + 1):  # the daemons already run when the month begins
        seconds = INTERVAL if hour in (0, HOURS, restart) else 3600
        for offset in range(0, 3600, seconds):
            time_ns = start_ns + hour * HOUR + offset * SECOND
            if (hour, offset) == (restart, 1800):
                lives.append([])
            lives[-1].append((time_ns, list(entries(host, time_ns, start_ns, seconds))))
    return lives


def stored_points(lives):
    """Yields the ledger with its causes and sums, and the jobs' events and record."""
    # A tracker does not wait long for a busy disk when it closes.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for samples in lives:
            tracker = JobTracker(load_settings({"state_dir": folder}), "daemon")
            sums, causes = HourlyRollups(), CauseStage(with_jobs=True)
            for time_ns, points in samples:
                tick = Tick(time_ns, time_ns / SECOND, Depth.FULL)
                yield from job_points(tracker, tick, points)
                booked = causes.process(Sample(tick, points, job_holders=tracker.entries)).points
                booked = [p._replace(fields=without_job_facts(p.fields)) for p in booked]
                yield from (*sums.add(time_ns, booked), *booked)
            if samples is not lives[-1]:
                yield from (*sums.so_far(), *tracker.finish())
            tracker.close()


def without_job_facts(fields):
    return {name: value for name, value in fields.items() if name not in JOB_FACTS}


def job_points(tracker, tick, points):
    holders = [point for point in points if point.measurement == PROCESS]
    for number, point in enumerate(tracker.follow(tick, points, holders)):
        is_start = point.tag("kind") == EventKind.JOB_START  # it has the real time
        yield point._replace(time_ns=tick.time_ns + number) if is_start else point
        if point.tag("kind") == EventKind.JOB_END:
            yield from end_of_run(point)
    yield from tracker.due_progress(tick)


def end_of_run(job_end):
    if (job := int(job_end.fields["job_id"])) % JOBS_FOR_EACH_RUN == 0:
        fields = {name: job_end.fields[name] for name in ("job_id", "job_gpus", "duration_seconds")}
        fields |= {"run_id": f"run{job}", "run_has_failed": job % 2}
        ended = event(EventKind.RUN_END, "The run ended.", (), job % 2, **fields)
        yield ended._replace(time_ns=job_end.time_ns)


def labels_of(host):
    return Labels("gpu_measurements", (("host", f"node{host:03}"),))


def load_host(server, host, start_ns):
    encoder = Encoder(labels_of(host))
    lines = [encoder.line(point) for point in stored_points(daemon_lives(host, start_ns))]
    for first in range(0, len(lines), BATCH_LINES):
        server.write(DATABASE, "".join(lines[first : first + BATCH_LINES]))
