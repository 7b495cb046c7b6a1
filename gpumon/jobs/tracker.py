"""The daemon's jobs: when each starts and ends, what it has used, and its verdict so far."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from gpumon.config.settings import Settings
from gpumon.config.state_files import StateFiles
from gpumon.jobs import thresholds
from gpumon.jobs.hangs import hang_finding
from gpumon.jobs.holdings import STORED_JOB, as_processes
from gpumon.jobs.identity import PROGRAM, SUMS, JobKey, by_job, job_key
from gpumon.jobs.trace import Trace
from gpumon.jobs.verdict import JobContext, judge
from gpumon.model.catalogue import EVENT, GPU, HOST, JOB, POD_TAGS, PROCESS
from gpumon.model.errors import log
from gpumon.model.events import EventKind, event
from gpumon.model.formats import duration
from gpumon.model.gpus import gpu_id
from gpumon.model.periods import SECOND
from gpumon.model.points import Fields, Point, valid_fields
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import FULL_INTERVAL, Depth
from gpumon.sources.processes.commands import is_launcher
from gpumon.sources.processes.membership import short_id

FORMAT_VERSION = 1
PROGRESS_SECONDS = 30
REJUDGE_SHARE, REJUDGE_SECONDS = 0.1, 300  # a job is judged anew when it has grown by either
BLIND_SECONDS = 300  # for which a job is kept while its GPUs' holders cannot be listed
BUCKETS = 20  # of a timeline: enough for a verdict, and small


@dataclass
class _OpenJob:
    names: Fields  # its text fields
    started_ns: int
    seen_ns: int
    gpus: list[int] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)
    pids: list[str] = field(default_factory=list)  # at its last sample
    judged: Fields = field(default_factory=dict)
    hang_since_seconds: float | None = None


class JobTracker:
    """`name` tells this daemon's file from those of others; with none, nothing is remembered."""

    def __init__(self, settings: Settings, name: str | None) -> None:
        self._host, self._name = settings.labels.host, name
        self._interval = max(settings.polling_interval, FULL_INTERVAL)
        self._files, self._jobs = None, dict[JobKey, _OpenJob]()
        if name:
            self._files = StateFiles(settings.state_folder / f"jobs-v{FORMAT_VERSION}", "its jobs")
            self._jobs = self._files.load(_parse, name).get(name, {})
        self._traces: dict[JobKey, Trace] = {}
        self._progress_at = -float("inf")
        self._judged_ns: dict[JobKey, int] = {}

    def follow(self, tick: Tick, points: list[Point]) -> list[Point]:
        """Takes booked points, departed holders too, and returns events."""
        for trace in self._traces.values():
            trace.add_events(points)
        if tick.depth is not Depth.FULL:
            return []
        holders = defaultdict(list)
        for point in points:
            if point.measurement == PROCESS:
                for key, part in by_job(point).items():
                    holders[key].append(part)
        over = [key for key in self._jobs if self._is_over(key, holders.get(key), tick, points)]
        events = [self._end(key) for key in over]
        for key, own in holders.items():
            is_new = key not in self._jobs
            job = self._jobs[key] = self._jobs.get(key) or self._new_job(key, own, tick)
            _add(job, own, tick)
            events += [_event(EventKind.JOB_START, job, "started")] if is_new else []
            events += self._watch(key, own, tick, points)
        if events:
            self._progress_at = -float("inf")
            self._judged_ns.clear()
        self._save()
        return events

    def due_progress(self, tick: Tick) -> list[Point]:
        """The running jobs' points, after an event and otherwise now and then."""
        if tick.depth is not Depth.FULL or tick.monotonic - self._progress_at < PROGRESS_SECONDS:
            return []
        self._progress_at = tick.monotonic
        return self.progress(only_grown=True)

    def with_hangs(self, points: list[Point]) -> list[Point]:
        """Marks the holders of the jobs that hang."""
        hangs = {key: t for key, job in self._jobs.items() if (t := job.hang_since_seconds)}
        if not hangs:
            return points
        return [
            point._replace(fields=point.fields | {"hang_since_seconds": since})
            if point.measurement == PROCESS and (since := hangs.get(job_key(point)))
            else point
            for point in points
        ]

    def progress(self, only_grown: bool = False) -> list[Point]:
        for key, job in self._jobs.items():
            age, unjudged = job.seen_ns - job.started_ns, job.seen_ns - self._judged_ns.get(key, 0)
            has_grown = unjudged >= min(REJUDGE_SHARE * age, REJUDGE_SECONDS * SECOND)
            if has_grown or job.hang_since_seconds or not only_grown:
                self._judge(key)
        self._save()
        # They share a series, so each takes a time of its own.
        return [
            Point(JOB, (), valid_fields(JOB, _fields(job)), job.seen_ns + number * 1_000_000)
            for number, job in enumerate(self._jobs.values())
        ]

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _is_over(
        self, key: JobKey, own: list[Point] | None, tick: Tick, points: list[Point]
    ) -> bool:
        job = self._jobs[key]
        if own:  # after a restart, a program of the same name may be another
            is_doubtful = key.kind == PROGRAM and key not in self._traces
            return is_doubtful and set(job.pids).isdisjoint(_pids(own))
        listed = {p.tag("gpu") for p in points if p.measurement == GPU and "processes" in p.fields}
        is_blind = not listed >= set(map(str, job.gpus))
        return not is_blind or tick.time_ns - job.seen_ns > BLIND_SECONDS * SECOND

    def _new_job(self, key: JobKey, own: list[Point], tick: Tick) -> _OpenJob:
        booked = max(holder.fields.get("held_seconds", 0) for holder in own)
        since = min(holder.fields.get("held_since_seconds", float("inf")) for holder in own)
        started_ns = round(min(tick.time_ns - booked * SECOND, since * SECOND))
        job_id = short_id(self._host, *key, tick.time_ns) if key.kind == PROGRAM else key.name
        names = {"job_id": job_id, "job_kind": key.kind, "user": key.user}
        return _OpenJob(names, started_ns, tick.time_ns)

    def _watch(self, key: JobKey, own: list[Point], tick: Tick, points: list[Point]) -> list[Point]:
        """Returns the event of a hang that has just become long enough."""
        job, gpus = self._jobs[key], {gpu_id(holder.tags) for holder in own}
        if key not in self._traces:
            self._traces[key] = Trace(key.user, self._interval, max_buckets=BUCKETS)
        trace = self._traces[key]
        near = (p for p in points if p.measurement == HOST or gpu_id(p.tags) in gpus)
        present = (p for p in near if p.measurement != PROCESS or "processes" in p.fields)
        elapsed = (tick.time_ns - job.started_ns) / SECOND
        owners = [holder.tags for holder in own]
        trace.add(elapsed, as_processes(present, lambda holder: holder.tags in owners), STORED_JOB)
        hang = trace.hangs.current
        if not hang:
            job.hang_since_seconds = None
        elif hang.seconds >= thresholds.HANG_SECONDS and not job.hang_since_seconds:
            job.hang_since_seconds = tick.time_ns / SECOND - hang.seconds
            said = _event(
                EventKind.JOB_HANG, job, f"seems to hang. {hang_finding(hang).evidence[:-1]}"
            )
            log.warning("%s", said.fields["message"])
            return [said]
        return []

    def _judge(self, key: JobKey) -> None:
        """After a restart, the old verdict stands until there is enough for a new one."""
        job = self._jobs[key]
        self._judged_ns[key] = job.seen_ns
        if trace := self._traces.get(key):
            command = job.names.get("command", "")
            is_in_step = key.kind != PROGRAM or is_launcher(command) or len(job.pids) < 2
            verdict = judge(trace, known=JobContext(command=command, is_in_step=is_in_step))
            if verdict.outcome in ("findings", "nothing_found") or not job.judged:
                job.judged = {"verdict": verdict.short, "findings": len(verdict.findings)}
            if verdict.outcome == "no_gpu":  # it came and went between two full samples
                job.judged["verdict"] = "too short to judge"

    def _end(self, key: JobKey) -> Point:
        self._judge(key)
        job = self._jobs.pop(key)
        self._traces.pop(key, None)
        del self._judged_ns[key]
        how = f"ended after {duration((job.seen_ns - job.started_ns) / SECOND)}"
        ended = _event(EventKind.JOB_END, job, f"{how}: {job.judged.get('verdict', 'not judged')}")
        # At the time that it was last seen, which after a restart may be long ago.
        return ended._replace(time_ns=job.seen_ns + ended.time_ns % SECOND)

    def _save(self) -> None:
        if self._files and self._name:
            self._files.save({self._name: [[key, vars(job)] for key, job in self._jobs.items()]})


def _add(job: _OpenJob, own: list[Point], tick: Tick) -> None:
    job.seen_ns, job.pids = tick.time_ns, _pids(own) or job.pids
    job.gpus = sorted({*job.gpus, *(int(holder.tag("gpu") or 0) for holder in own)})
    for holder in own:
        for name in holder.fields.keys() & SUMS:
            job.sums[name] = job.sums.get(name, 0) + holder.fields[name]
        if memory := holder.fields.get("memory_used_bytes"):
            job.sums["peak"] = max(memory, job.sums.get("peak", 0))
    main = max(own, key=lambda holder: holder.fields.get("memory_used_bytes", 0))
    names = {name: main.tag(name) for name in ("job_name", "job_account", *POD_TAGS)}
    if main.fields.get("processes") != 0 or "command" not in job.names:  # or it is only allocated
        names["command"] = main.fields.get("job_command") or main.tag("command")
    names |= {"job_model": main.tag("model"), "job_array_id": main.fields.get("job_array_id")}
    job.names |= {name: text for name, text in names.items() if text}


def _pids(own: list[Point]) -> list[str]:
    return sorted(
        {pid for holder in own for pid in holder.fields.get("pids", "").split(",") if pid}
    )


def _fields(job: _OpenJob) -> Fields:
    sums = job.sums
    known = sums.get("utilization_known_seconds")
    return {
        **job.names,
        **job.judged,
        "job_gpus": ",".join(map(str, job.gpus)),
        "processes": len(job.pids),
        "duration_seconds": (job.seen_ns - job.started_ns) / SECOND,
        "job_held_seconds": sums.get("held_seconds", 0),
        "job_idle_seconds": sums.get("idle_seconds"),
        "run_energy_joules": sums.get("energy_delta_joules"),
        "run_utilization_percent": min(100, 100 * sums["utilized_seconds"] / known)
        if known
        else None,
        "run_peak_memory_bytes": sums.get("peak"),
    }


def _event(kind: EventKind, job: _OpenJob, what: str) -> Point:
    names = job.names
    what_ran = names.get("job_name") or names.get("pod_name") or names.get("command")
    name = f"{what_ran} of {names['user']}"
    shown = names.get("job_array_id", names["job_id"])
    return event(kind, f"Job {shown}, {name}, {what}.", **_fields(job))


def _parse(document: Any) -> dict[JobKey, _OpenJob]:
    jobs = {JobKey(*map(str, key)): _OpenJob(**fields) for key, fields in document}
    for job in jobs.values():
        valid_fields(EVENT, _fields(job))  # it raises if a part is damaged
    return jobs
