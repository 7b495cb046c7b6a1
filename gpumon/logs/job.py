"""Judges a log as if it were one job."""

import os
import statistics
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from gpumon.accounting.prices import Prices
from gpumon.jobs.summary import Run, RunSummary, summarise
from gpumon.jobs.trace import Trace
from gpumon.logs.reader import LogReader
from gpumon.logs.rows import LoggedGpu, Row
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.errors import UsageError
from gpumon.model.periods import SECOND
from gpumon.model.points import Point, make_tags

HELD_BYTES = 2**29  # a desktop, or what an old driver reserves, takes less memory than this
FIRST_SAMPLES = 20  # the log's interval is taken from these samples
_HEAT_FLAGS = ("throttle_software_thermal", "throttle_hardware_thermal")


def judge_log(path: str | os.PathLike[str], columns: str | None, prices: Prices) -> RunSummary:
    reader = LogReader(path, columns)
    samples = _samples(reader)
    if not (first := list(islice(samples, FIRST_SAMPLES))):
        raise UsageError(f"{reader.name} has a header but no samples. Name a log that has some.")
    times = [rows[0].time.timestamp() for rows in first if rows[0].time]
    gaps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    interval = statistics.median(gaps) if gaps else 1.0
    trace, elapsed, hosts = Trace("", interval), 0.0, {row.gpu.host for row in first[0]}
    order: dict[LoggedGpu, int] = {}
    for rows in chain(first, samples):
        at = rows[0].time.timestamp() - times[0] + interval if gaps and rows[0].time else None
        elapsed = elapsed + interval if at is None else max(at, elapsed)
        points = [p for row in rows for p in _points(row, order, has_hosts=len(hosts) > 1)]
        trace.add_stored(elapsed, points, lambda _: True)
    start_ns = round((times[0] if times else os.stat(path).st_mtime - elapsed) * SECOND)
    name, host = os.path.basename(reader.name), ",".join(sorted(filter(None, hosts)))
    summary = summarise(Run(reader.name, name, host, start_ns, elapsed, None), trace, None, prices)
    notes = summary.verdict.notes
    if not summary.gpus:
        notes[:] = ["No GPU in this log is in use."]
    notes.append("A log names no processes, so all use of these GPUs is taken as one job's.")
    if not gaps:
        notes.append("It has no times, so its samples are taken to be 1 s apart.")
    notes += reader.warnings
    return summary


def _samples(reader: LogReader) -> Iterator[list[Row]]:
    """Groups the rows into samples. A new sample begins where a GPU appears a second time."""
    rows: dict[LoggedGpu, Row] = {}
    for row in reader:
        if row.gpu in rows:
            yield list(rows.values())
            rows = {}
        rows[row.gpu] = row
    if rows:
        yield list(rows.values())


def _points(row: Row, order: dict[LoggedGpu, int], has_hosts: bool) -> list[Point]:
    """Returns the GPU's point and, if the GPU is in use, a holder that stands for the job."""
    gpu, fields = row.gpu, dict(row.readings)
    index = order.setdefault(gpu, len(order)) if gpu.number is None else gpu.number
    host = gpu.host if has_hosts else None
    tags = make_tags({"host": host, "gpu": index, "uuid": gpu.id, "model": gpu.model})
    fields |= {"up": not row.is_down, "processes": 0, "health": 0}
    if heat := [fields[name] for name in _HEAT_FLAGS if name in fields]:
        fields.setdefault("throttle_thermal", max(heat))
    if "power_limit_configured_watts" in fields:
        fields.setdefault("power_limit_watts", fields["power_limit_configured_watts"])
    if fields.keys() >= {"memory_total_bytes", "memory_used_bytes"}:
        fields.setdefault(
            "memory_free_bytes", fields["memory_total_bytes"] - fields["memory_used_bytes"]
        )
    has_memory = fields.get("memory_used_bytes", HELD_BYTES) >= HELD_BYTES
    is_held = has_memory or fields.get("utilization_percent")
    return [Point(GPU, tags, fields, 0), *([Point(PROCESS, tags, {}, 0)] if is_held else [])]
