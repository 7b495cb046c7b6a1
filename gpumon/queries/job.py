"""One job, judged from the points that its hosts have stored."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpumon.accounting.prices import Prices
from gpumon.jobs.holdings import STORED_JOB, as_processes
from gpumon.jobs.identity import CONTAINER, ID_LENGTH, POD, PROGRAM, RUN, SCHEDULER, short_pod
from gpumon.jobs.stored_verdict import parse_verdict
from gpumon.jobs.summary import Run, RunSummary, summarise
from gpumon.jobs.trace import Trace
from gpumon.model.catalogue import GPU, GPU_TAGS, HOST, OWNER_TAGS, PROCESS
from gpumon.model.errors import Failure
from gpumon.model.events import FAULT_KINDS, SAME_FAULT_NS, EventKind
from gpumon.model.formats import duration
from gpumon.model.gpus import gpu_id
from gpumon.model.periods import DAY, SECOND, Period
from gpumon.model.points import Point, printable
from gpumon.queries import agents
from gpumon.queries.job_amounts import LEDGER_FIELDS, book
from gpumon.queries.jobs import ENDED, RUNNING, JobPart, job_row, read_parts
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.sources.processes.commands import is_launcher
from gpumon.storage.reader import Reader, Reduce

MAX_BUCKETS, MAX_SAMPLES = 1500, 20_000  # for one GPU, and for all
MAX_FAULTS = 1000
REUSE_NS = 30 * DAY  # a scheduler's IDs come round again
_MEANS = (
    *("utilization_percent", "memory_utilization_percent", "sm_active_percent", "power_watts"),
    *("encoder_utilization_percent", "decoder_utilization_percent", "tensor_active_percent"),
    *("memory_free_bytes", "power_limit_watts", "sm_clock_mhz", "temperature_celsius"),
    *("throttle_power_cap", "throttle_thermal", "throttle_hardware_slowdown"),
    *(f"{bus}_{way}_bytes_per_second" for bus in ("pcie", "nvlink") for way in ("tx", "rx")),
)
_PEAKS = (
    *("up", "memory_used_bytes", "memory_total_bytes", "sm_clock_max_mhz", "energy_joules"),
    *("processes", "health", "energy_estimated"),
)
_WANTED = {
    GPU: {n: Reduce("mean", n) for n in _MEANS} | {n: Reduce("max", n) for n in _PEAKS},
    PROCESS: {
        n: Reduce("mean", n) for n in ("utilization_percent", "cpu_percent", "cpu_load_percent")
    }
    | {n: Reduce("max", n) for n in ("memory_used_bytes", "processes", "job_rank")}
    | {n: Reduce("sum", n) for n in LEDGER_FIELDS},
    HOST: {name: Reduce("mean", name) for name in ("cpu_percent", "cpu_iowait_percent")},
}
_BY = {GPU: GPU_TAGS, PROCESS: (*GPU_TAGS, *OWNER_TAGS), HOST: ()}


class NoSuchJob(Failure):
    pass


def read_job(reader: Reader, name: str, now_ns: int, prices: Prices) -> RunSummary:
    parts = _find(reader, name, now_ns)
    row, runs = job_row(parts, prices), [part.run for part in parts if part.run]
    end_ns = now_ns if row.state == RUNNING else max(part.end_ns for part in parts)
    period = Period(row.start_ns, end_ns + 1)
    step_ns = _step(reader, parts, period)
    samples = _samples(reader, parts, period, step_ns)
    trace = _trace(parts, samples, period, step_ns)
    trace.add_events(_faults(reader, parts, period))
    command = next((part.command for part in parts if part.command), None) or "a job"
    run = Run(
        *(row.id, command, ",".join(row.hosts), row.start_ns, period.seconds, row.exit_status),
        signal=max((run.fields.get("run_signal", 0) for run in runs), default=0) or None,
        name=row.name if row.name != command else None,
        user=row.user,
        account=row.account,
        tags=tuple(dict(tag for part in parts for tag in part.tags).items()),
        is_running=row.state == RUNNING,
        is_in_step=row.kind != PROGRAM
        or is_launcher(command)
        or all(p.processes < 2 for p in parts),
    )
    summary = summarise(run, trace, None if trace.has_readings else (), prices)
    ends = [part.run for part in parts if part.run and part.state == ENDED]
    # A run has seen more than it stores: every second, and the whole process tree.
    is_one_run = (
        len(ends) == 1
        and len(row.hosts) == 1
        and period.seconds < 30 + ends[0].fields.get("duration_seconds", 0)
    )
    if is_one_run and (verdict := parse_verdict(ends[0].fields.get("run_verdict", ""))):
        return summary._replace(verdict=verdict)
    if not summary.gpus:
        said = f" When it ended, the verdict was: {row.verdict}." if row.verdict else ""
        note = f"No readings of its GPUs are stored.{said}"
        return summary._replace(
            verdict=summary.verdict._replace(outcome="not_judged", notes=[note])
        )
    summary.verdict.notes.extend(_limits(reader, period, step_ns, row.exit_status, row.state))
    return summary


def _find(reader: Reader, name: str, now_ns: int) -> list[JobPart]:
    is_long = re.fullmatch(r"[0-9a-f]{64}|[0-9a-f-]{36}", name)  # a container's or a pod's
    text = short_pod(name)[:ID_LENGTH] if is_long else re.sub(r"^([0-9\[\]]+)\..*", r"\1", name)
    for field in ("job_id", "job_array_id", "run_id"):
        if parts := list(read_parts(reader.having(field, text), Period(0, now_ns + DAY), now_ns)):
            newest = max(parts, key=lambda part: part.end_ns)
            return [
                p for p in parts if p.user == newest.user and p.end_ns > newest.start_ns - REUSE_NS
            ]
    raise NoSuchJob(
        f"There is no job or log {printable(name)!r} in {reader.place}. gpumon jobs lists the IDs."
    )


def _step(reader: Reader, parts: Sequence[JobPart], period: Period) -> int:
    first = reader.where({"host": [parts[0].host]})
    counts = first.reduce(GPU, {"samples": Reduce("count", "up")}, period, ["gpu"])
    samples = max((point.fields["samples"] for point in counts), default=0)
    spacing = 0.9 * period.seconds / samples if samples else 0  # a step must have a sample
    gpus = sum(len(part.gpus.split(",")) for part in parts)
    buckets = max(50, min(MAX_BUCKETS, MAX_SAMPLES // gpus))
    least = max(FULL_INTERVAL, spacing, agents.longest_interval(first, period))
    return agents.step_for(reader, period, buckets, least)


def _samples(
    reader: Reader, parts: Sequence[JobPart], period: Period, step_ns: int
) -> dict[int, list[Point]]:
    """By time. The tag `host` is there only if the job has several."""
    gpus: defaultdict[str, set[str]] = defaultdict(set)
    for part in parts:
        gpus[part.host] |= set(part.gpus.split(","))
    by_host = ["host"] if len(gpus) > 1 else []
    period = period._replace(
        start_ns=period.start_ns - period.start_ns % (reader.bucket_ns(period.start_ns) or 1)
    )
    samples = defaultdict(list)
    for source in reader.with_own_history():
        hosts = source.where({"host": list(gpus)})
        for measurement, wanted in _WANTED.items():
            view = (
                hosts if measurement == HOST else hosts.where({"gpu": set().union(*gpus.values())})
            )
            for point in view.reduce(
                measurement, wanted, period, [*by_host, *_BY[measurement]], step_ns
            ):
                if (
                    measurement == HOST
                    or not by_host
                    or point.tag("gpu") in gpus[point.tag("host") or ""]
                ):
                    samples[point.time_ns].append(point)
        if any(p.measurement == GPU for points in samples.values() for p in points):
            break
        samples.clear()
    return dict(sorted(samples.items()))


def _trace(
    parts: Sequence[JobPart], samples: dict[int, list[Point]], period: Period, step_ns: int
) -> Trace:
    trace = Trace(parts[0].user or "", step_ns / SECOND)
    for time_ns, points in samples.items():
        points = [point for point in points if point.measurement != GPU or "up" in point.fields]
        elapsed = (min(time_ns + step_ns, period.end_ns) - period.start_ns) / SECOND
        trace.add(elapsed, as_processes(points, lambda holder: _owns(parts[0], holder)), STORED_JOB)
    stored = [point for points in samples.values() for point in points]
    entries = [p for p in stored if p.measurement == PROCESS and _owns(parts[0], p)]
    book(trace.gpus(), parts, entries)
    metered = {gpu_id(entry.tags) for entry in entries if "energy_delta_joules" in entry.fields}
    estimated = {gpu_id(point.tags) for point in stored if point.fields.get("energy_estimated")}
    for gpu in trace.gpus():
        if gpu.gpu.id in metered:
            gpu.is_energy_estimated = gpu.gpu.id in estimated
    return trace


def _owns(job: JobPart, holder: Point) -> bool:
    tags = dict(holder.tags)
    ids = {SCHEDULER: tags.get("job_id"), CONTAINER: tags.get("container")}
    ids[POD] = short_pod(tags.get("pod", ""))
    if job.kind in ids:
        return ids[job.kind] == job.id
    if tags.get("user") != (job.user or "hidden") or tags.get("job_id"):
        return False
    command = job.command or ""
    return job.kind == RUN or is_launcher(command) or tags.get("command") == command


def _faults(reader: Reader, parts: Sequence[JobPart], period: Period) -> Iterator[Point]:
    hosts = {part.host for part in parts}
    kinds = [kind for kind in FAULT_KINDS if kind is not EventKind.DRIVER_DOWN]
    # The fault that ends a job comes after the last sample that has it.
    longer = period._replace(end_ns=period.end_ns + round(FULL_INTERVAL * SECOND))
    counted_ns: dict[object, int] = {}
    for fault in reader.where({"host": hosts}).events(longer, MAX_FAULTS, kinds):
        same = (fault.tags, fault.fields.get("code"))
        if fault.time_ns - counted_ns.get(same, 0) > SAME_FAULT_NS:  # a run stores it too
            counted_ns[same] = fault.time_ns
            tags = tuple(tag for tag in fault.tags if tag[0] != "host" or len(hosts) > 1)
            yield fault._replace(
                tags=tags, fields={"code": 0, "health": 0, "message": ""} | fault.fields
            )


def _limits(
    reader: Reader, period: Period, step_ns: int, exit_status: int | None, state: str
) -> Iterator[str]:
    if step_ns > 3 * FULL_INTERVAL * SECOND:
        why = (
            "Its points are rolled up"
            if reader.bucket_ns(period.start_ns)
            else "It is long, or seldom sampled"
        )
        yield (
            f"{why}, so it is judged by means over {duration(step_ns / SECOND)}. A shorter pause or"
            " hang, and the spread of utilization within that time, can no longer be told."
        )
    if exit_status is None and state != RUNNING:
        yield "Its exit status is not known, so a crash is not judged. gpumon run sees that."
