"""Follows the jobs on a host for the daemon: their starts, ends, hangs and verdicts."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gpumon.config.settings import Settings
from gpumon.config.state_files import StateFiles
from gpumon.jobs.cause_meter import CauseMeter, Spin
from gpumon.jobs.fault_holders import has_hit, knows_holders
from gpumon.jobs.findings.hang import hang_finding, is_hang
from gpumon.jobs.gpu_sample import GpuSample, gpu_samples
from gpumon.jobs.identity import PROGRAM, JobKey, is_in_step, job_key
from gpumon.jobs.parts import PartWriter, end_mark, released_part
from gpumon.jobs.record import JobRecord, is_known_by_command, new_record, parse_record, pids_of
from gpumon.jobs.resource_meters import Meters
from gpumon.jobs.stored_verdict import verdict_fields
from gpumon.jobs.trace import MAX_FAULTS, Trace
from gpumon.jobs.verdict import JobContext, judge_briefly
from gpumon.model.catalogue import EVENT, JOB, PROCESS
from gpumon.model.errors import log
from gpumon.model.events import FAULT_KINDS, EventKind
from gpumon.model.formats import duration
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.periods import MILLISECOND, SECOND
from gpumon.model.points import Point, Tags, valid_fields
from gpumon.sampling.sampler import CLOCK_STEP_NS, Tick
from gpumon.sampling.schedule import FULL_INTERVAL, Depth, max_gap

FORMAT_VERSION = 1
PROGRESS_SECONDS = 30
# A job stays open for this long while its GPUs' holders cannot be listed.
MAX_UNLISTED_SECONDS = 300
BUCKETS = 20  # in each timeline: enough for a verdict, and small

# A stored verdict is at most 5 minutes old: REJUDGE_SECONDS, then at most QUEUE_SECONDS behind
# other jobs, then at most PROGRESS_SECONDS until the next point.
REJUDGE_SECONDS, QUEUE_SECONDS = 210, 60
MIN_VERDICTS_PER_SAMPLE = 32  # one full sample may always judge this many jobs


class _OpenJob:
    """A running job's record, and what the daemon keeps about the job only in memory."""

    def __init__(self, record: JobRecord) -> None:
        self.record = record
        self.trace: Trace | None = None  # None after a restart, until a sample shows the job
        self.judged_ns: int | None = None  # the time of the last sample that its verdict covers
        self.judge_at_ns = record.seen_ns  # from this time on, it is due to be judged
        self.causes = CauseMeter()


class JobTracker:
    """Turns the ledger's points into the jobs' events, points and parts.

    `name` names this daemon's state file, which keeps a restart from announcing its jobs again.
    `meters` gives the jobs' cores and RAM. Only the constructor and `close` wait for files.
    """

    def __init__(self, settings: Settings, name: str | None, meters: Meters | None = None) -> None:
        self._meters = meters
        self._host, self._name = settings.labels.host, name
        self._interval = max(settings.polling_interval, FULL_INTERVAL)
        self._files, self._jobs = None, dict[JobKey, _OpenJob]()
        if name:
            self._files = StateFiles(settings.state_folder / f"jobs-v{FORMAT_VERSION}", "its jobs")
            self._jobs = self._files.load(_parse_jobs, name).get(name, {})
        self._parts = PartWriter(self._interval, settings.labels.tags)
        records = (job.record for job in self._jobs.values() if not job.record.has_parts)
        self._unstored = [released_part(record, number) for number, record in enumerate(records)]
        self._entries: list[tuple[Point, JobRecord]] = []  # of the newest full sample
        self._listed: set[int] = set()  # the GPUs whose holders that sample shows
        self._last_tick: Tick | None = None
        self._hangs: dict[Tags, float] = {}  # by holder
        # A job can raise a fault before a full sample shows it, so faults wait for new jobs.
        self._recent_faults: deque[tuple[float, Point]] = deque(maxlen=MAX_FAULTS)
        self._has_saved_jobs = bool(self._jobs)
        self._progress_at = -math.inf

    def follow(
        self,
        tick: Tick,
        points: list[Point],
        entries: Sequence[Point] = (),
        unbooked_uuids: Collection[str] = (),
    ) -> list[Point]:
        """Takes a tick's points and the ledger's entries by job, and returns the job events."""
        if faults := [p for p in points if p.measurement == EVENT and p.tag("kind") in FAULT_KINDS]:
            self._add_faults(faults)
            self._recent_faults += [(tick.monotonic, f) for f in faults if knows_holders(f)]
        if tick.depth is not Depth.FULL:
            return []
        seen_ns = self._follow_clock(tick)
        self._entries, self._hangs, holders = [], {}, defaultdict(list)
        for entry in entries:
            if not unbooked_uuids or entry.tag("uuid") not in unbooked_uuids:
                holders[job_key(entry)].append(entry)
        if not (holders or self._jobs):
            return []
        others = [point for point in points if point.measurement != PROCESS]
        samples = gpu_samples(others + [each for each in entries if "processes" in each.fields])
        unbooked = {s.gpu.index for s in samples.values() if s.gpu.uuid in unbooked_uuids}
        self._listed = {s.gpu.index for s in samples.values() if "processes" in s.fields} - unbooked
        self._rename_programs(holders)
        events = []
        for number, key in enumerate(self._ended_jobs(holders, tick)):
            record = self._jobs[key].record
            end = self._end(key)
            if unbooked.isdisjoint(record.gpus):  # otherwise another daemon has the job now
                events.append(end)
                if record.seen_ns != seen_ns or not self._listed.issuperset(record.gpus):
                    self._unstored.append(end_mark(record, tick.time_ns, number))
        for key, own in holders.items():
            events += self._follow_job(key, own, samples, tick)
        if events:
            self._progress_at = -math.inf
        return events

    @property
    def entries(self) -> list[Point]:
        """The entries that the newest full sample has booked, with their causes."""
        return [entry for entry, _ in self._entries]

    def id_of(self, key: JobKey) -> str:
        """Returns a job's ID. It differs from the key's name if the daemon has made it up."""
        return self._jobs[key].record.labels["job_id"] if key in self._jobs else key.name

    def with_hangs(self, points: list[Point]) -> list[Point]:
        """Adds `hang_since_seconds` to the holders of the jobs that hang."""
        if not self._hangs:
            return points
        return [
            point._replace(fields=point.fields | {"hang_since_seconds": since})
            if point.measurement == PROCESS and (since := self._hangs.get(point.tags))
            else point
            for point in points
        ]

    def due_progress(self, tick: Tick) -> list[Point]:
        """Returns the parts' points, and the jobs' points after a job event or every 30 s.

        Call it after each `follow`: it also renews the verdicts and saves the jobs.
        """
        if tick.depth is not Depth.FULL:
            return []
        self._judge_due_jobs()
        points = self._parts.add(tick.time_ns, self._entries, self._listed)
        points, self._unstored = self._unstored + points, []
        if tick.monotonic - self._progress_at < PROGRESS_SECONDS:
            return points
        self._progress_at = tick.monotonic
        self._save()
        return points + self._job_points()

    def finish(self) -> list[Point]:
        """Returns the last points. Each has a verdict that covers all the job's samples."""
        for key, job in self._jobs.items():
            _judge(key, job)
        self._save()
        return self._unstored + self._parts.finish() + self._job_points()

    def close(self) -> None:
        if self._meters:
            self._meters.close()
        if self._files:
            self._files.close()

    def _add_faults(self, faults: Sequence[Point]) -> None:
        """Gives each fault to its holders or, if those are not known, to every trace.

        The jobs that a fault may have hit are judged again.
        """
        for key, job in self._jobs.items():
            own = [f for f in faults if not knows_holders(f) or has_hit(f, self.id_of(key))]
            if job.trace and own:
                job.trace.add_events(own)
                gpus = (None, *map(str, job.record.gpus))
                if any(knows_holders(fault) or fault.tag("gpu") in gpus for fault in own):
                    job.judged_ns, job.judge_at_ns = None, min(job.judge_at_ns, job.record.seen_ns)

    def _early_faults(self, key: JobKey) -> list[Point]:
        """Returns the faults that hit a job before the first full sample that shows it."""
        since = self._last_tick.monotonic - max_gap(self._interval) if self._last_tick else 0
        ids = (key.name, self.id_of(key))
        return [fault for at, fault in self._recent_faults if at >= since and has_hit(fault, *ids)]

    def _follow_clock(self, tick: Tick) -> int | None:
        """Moves the jobs' times when the clock is set back. Returns the last full sample's time."""
        last, self._last_tick = self._last_tick, tick
        if not last:
            return None
        step_ns = tick.time_ns - last.time_ns - round((tick.monotonic - last.monotonic) * SECOND)
        if step_ns > -CLOCK_STEP_NS:  # a step forward may be a suspend, which the job lived through
            return last.time_ns
        for job in self._jobs.values():
            job.record.started_ns += step_ns
            job.record.seen_ns += step_ns
            job.judge_at_ns += step_ns
        return last.time_ns + step_ns

    def _rename_programs(self, holders: Mapping[JobKey, list[Point]]) -> None:
        """Release 0.2 saved a program by its command. The program goes on under its saved ID."""
        for old in [key for key, job in self._jobs.items() if not job.trace and key not in holders]:
            pids = set(self._jobs[old].record.pids)
            for key, own in holders.items():
                is_new_program = key.kind == old.kind == PROGRAM and key not in self._jobs
                if is_new_program and not pids.isdisjoint(pids_of(own)):
                    self._jobs[key] = self._jobs.pop(old)
                    break

    def _follow_job(
        self, key: JobKey, own: list[Point], samples: Mapping[GpuId, GpuSample], tick: Tick
    ) -> list[Point]:
        if is_new := key not in self._jobs:
            self._jobs[key] = _OpenJob(new_record(key, own, self._host, tick.time_ns))
        job, record = self._jobs[key], self._jobs[key].record
        record.add(own, tick.time_ns)
        if self._meters:
            record.measurement = self._meters.follow(key, own)
        events = [record.event(EventKind.JOB_START, "started")] if is_new else []
        trace = self._add_to_trace(key, job, own, samples)
        if hang := _follow_hang(job, trace):
            events.append(hang)
        with_causes = job.causes.book(tick.monotonic, own, _spin(record, trace))
        self._entries += [(entry, record) for entry in with_causes]
        if since := record.hang_since_seconds:
            self._hangs |= {entry.tags: since for entry in own}
        return events

    def _ended_jobs(self, holders: Mapping[JobKey, list[Point]], tick: Tick) -> list[JobKey]:
        def has_ended(key: JobKey, job: _OpenJob) -> bool:
            if key not in holders:
                is_overdue = tick.time_ns - job.record.seen_ns > MAX_UNLISTED_SECONDS * SECOND
                return is_overdue or self._listed.issuperset(job.record.gpus)
            # After a restart, a program with the same name may be another job.
            may_be_another = not job.trace and is_known_by_command(key, holders[key])
            return may_be_another and set(job.record.pids).isdisjoint(pids_of(holders[key]))

        return [key for key, job in self._jobs.items() if has_ended(key, job)]

    def _end(self, key: JobKey) -> Point:
        _judge(key, self._jobs[key])
        record = self._jobs.pop(key).record
        if self._meters:
            self._meters.forget(key)
        verdict = record.verdict.get("verdict", "not judged")
        end = record.event(EventKind.JOB_END, f"ended after {duration(record.seconds)}: {verdict}")
        # The job ended when it was last seen. After a restart, that may be long ago.
        return end._replace(time_ns=record.seen_ns + end.time_ns % SECOND)

    def _add_to_trace(
        self, key: JobKey, job: _OpenJob, own: Sequence[Point], samples: Mapping[GpuId, GpuSample]
    ) -> Trace:
        if not job.trace:
            job.trace = Trace(key.user, self._interval, max_buckets=BUCKETS, meters_energy=False)
            job.trace.add_events(self._early_faults(key))
            if since := job.record.hang_since_seconds:
                job.trace.hang_detector.resume(job.record.seen_ns / SECOND - since)
        by_gpu: dict[GpuId, list[Point]] = {}
        for holder in own:
            present = by_gpu.setdefault(gpu_id(holder.tags), [])
            if "processes" in holder.fields:  # a departed holder has only its ledger amounts
                present.append(holder)
        gpus = [(samples[gpu], present) for gpu, present in by_gpu.items() if gpu in samples]
        job.trace.add_gpus(job.record.seconds, gpus)
        return job.trace

    def _judge_due_jobs(self) -> None:
        """Judges the jobs that have waited longest. With many jobs, the rest wait their turn."""
        due = [
            (key, job) for key, job in self._jobs.items() if job.record.seen_ns >= job.judge_at_ns
        ]
        due.sort(key=lambda item: item[1].judge_at_ns)
        most = max(
            MIN_VERDICTS_PER_SAMPLE, math.ceil(len(self._jobs) * self._interval / QUEUE_SECONDS)
        )
        for key, job in due[:most]:
            _judge(key, job)

    def _job_points(self) -> list[Point]:
        records = [job.record for job in self._jobs.values()]
        # All job points are in one series, so each point needs its own millisecond.
        return [
            Point(
                JOB, (), valid_fields(JOB, record.fields()), record.seen_ns + number * MILLISECOND
            )
            for number, record in enumerate(records)
        ]

    def _save(self) -> None:
        if self._files and self._name and (self._jobs or self._has_saved_jobs):
            self._has_saved_jobs = bool(self._jobs)
            document = [[key, job.record.saved_form()] for key, job in self._jobs.items()]
            self._files.save({self._name: document})


def _follow_hang(job: _OpenJob, trace: Trace) -> Point | None:
    """Returns the `job_hang` event if a hang has just become long enough."""
    record, hang = job.record, trace.hang_detector.current
    if not hang or not is_hang(hang, trace.is_of_server(record.labels.get("command", ""))):
        record.hang_since_seconds = None
        return None
    if record.hang_since_seconds:
        return None
    record.hang_since_seconds = record.seen_ns / SECOND - hang.seconds
    job.judge_at_ns = 0  # before all other jobs, so that the next point has the finding
    evidence = hang_finding(hang).evidence.removesuffix(".")
    event = record.event(EventKind.JOB_HANG, f"seems to hang. {evidence}")
    log.warning("%s", event.fields["message"])
    return event


def _spin(record: JobRecord, trace: Trace) -> Spin | None:
    if not (suspected_seconds := trace.hang_detector.suspected_seconds):
        return None
    hang = trace.hang_detector.current
    return Spin(
        hang.seconds if hang and record.hang_since_seconds else 0,
        suspected_seconds,
        bool(hang) and trace.is_of_server(record.labels.get("command", "")),
    )


def _judge(key: JobKey, job: _OpenJob) -> None:
    """Renews the job's verdict if it has new samples, and sets when to judge it again."""
    record = job.record
    # A verdict changes less as a job gets older, so wait until the job is twice as old.
    wait_seconds = min(max(record.seconds, PROGRESS_SECONDS), REJUDGE_SECONDS)
    job.judge_at_ns = record.seen_ns + round(wait_seconds * SECOND)
    if not job.trace or job.judged_ns == record.seen_ns:
        return
    job.judged_ns, command = record.seen_ns, record.labels.get("command", "")
    job.trace.resources = record.measurement.resources if record.measurement else None
    in_step = is_in_step(key.kind, command, len(record.pids))
    verdict = judge_briefly(job.trace, JobContext(command=command, is_in_step=in_step))
    job.causes.set_findings(verdict.findings)
    if verdict.outcome == "no_gpu":  # the job came and went between two full samples
        verdict = verdict._replace(outcome="too_short")
    # After a restart, the saved verdict stands until there are enough samples for a new verdict.
    if verdict.outcome in ("findings", "nothing_found", "partly_judged") or not record.verdict:
        record.verdict = verdict_fields(verdict)


def _parse_jobs(document: Any) -> dict[JobKey, _OpenJob]:
    return {JobKey(*map(str, key)): _OpenJob(parse_record(saved)) for key, saved in document}
