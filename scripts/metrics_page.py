"""Writes docs/metrics.md from the catalogue."""

# ruff: noqa: E501
from pathlib import Path

from gpumon.model.catalogue import (
    AGENT,
    BOARD,
    CATALOGUE,
    EVENT,
    GPU,
    GPU_SUMS,
    HOST,
    JOB,
    JOB_PART,
    JOB_PROGRESS,
    MIG,
    NETWORK,
    PRESENCE,
    PROCESS,
    PROCESS_SUMS,
    SCHEMA_VERSION,
    SERVER,
    SUMS,
    TAGS,
    USER_SUMS,
)
from gpumon.model.points import Labels

INTRODUCTION = f"""\
# Metrics

<!-- Written by scripts/metrics_page.py from gpumon/model/catalogue.py. -->

This is schema version {SCHEMA_VERSION}. `SERIES` stands for `--series_name`. Every point has the tag `host`, your own
tags, and a time in UTC, which all points of a tick share. A field keeps its name and type for ever.

**Unknown is absent.** A reading that the GPU does not support, or that is outside its valid range, is left out. It
is never stored as 0 or as the last value. `gpumon doctor` shows what each GPU reports.

The column "Written" says when a field is stored:

- **every tick** means once in each `--polling_interval`. The profiling fields need two samples that are over 100 ms apart.
- **full sample** means at the start, at a clean stop, and at least every 5 s. With a longer polling interval, every tick is a full
  sample, and there is another after a change of health.
- **ledger** fields come with each full sample, and cover [the time since the one before](accounting.md).
- **hourly** fields are stored when an hour ends, and when the daemon stops.
- **daily** fields are stored when the daemon starts and stops, and at each midnight of UTC.

Only the daemon stores the ledger, hourly and daily fields.

The column "Kind" says how to read a field:

- A **gauge** is a level at the point's time.
- A **counter** is a running total, which starts again after a reset. Take the differences of its values.
- An **amount** belongs to one interval or run. Add its values up.
- A **label** is text.

"Rolled up" is what the [local history](history.md) keeps of a field once its points are old.
"""
ABOUT = {
    GPU: "There is one point for each GPU. A GPU that has never answered has only the `gpu` tag.",
    MIG: "There is one point for each MIG GPU instance. Board power is stored once, on the parent.",
    PROCESS: "There is one point for each owner on each GPU. Processes with equal tags are added up.",
    HOST: "There is one point for the machine.",
    NETWORK: "Only the daemon stores these points, one for each InfiniBand or RoCE port. It has the time of the tick on which the port was read.",
    SERVER: "Only the daemon stores these points, one for each reading of the page of `--scrape`. `scrape_id` names one daemon's count for one job. See [inference servers](inference.md).",
    EVENT: """\
Each event has a time of its own. Xids are collected at least once a second, whatever the polling interval.

| `kind` | Meaning |
|---|---|
| `xid` | The driver or the kernel log reported an [Xid](health.md#xids), or an NVSwitch reported an SXid |
| `health_changed` | The daemon changed its verdict on a GPU or, with no GPU tags, on the machine |
| `gpu_lost` | A GPU gives errors |
| `gpu_stalled` | A GPU gives no answer |
| `gpu_recovered` | A GPU answers again |
| `gpu_drained`, `gpu_resumed` | The daemon has learnt of a `gpumon health --drain` or `--resume` |
| `driver_down` | The driver cannot be started, not even by a new process after an upgrade |
| `driver_up` | The driver can be started again |
| `driver_starting` | The GPUs are [waking](health.md#a-machine-that-is-still-starting), and have no points meanwhile |
| `driver_ready` | The GPUs are no longer waking |
| `driver_released`, `driver_resumed` | The daemon has followed a SIGUSR1 or a SIGUSR2 |
| `clock_step` | The wall clock jumped by a second or more, as after a suspend |
| `run_start`, `run_end` | A [`gpumon run`](run.md) has started or ended |
| `job_start` | A [job](jobs.md) has taken its first GPU on this host |
| `job_end` | A job has left its last GPU on this host |
| `job_hang` | A job [seems to hang](verdicts.md) |
| `job_failed` | Slurm says that a job which has left its GPUs [has failed](causes.md#failed-jobs) |""",
    AGENT: "In these points, the daemon reports on itself.",
    JOB: "Each running [job](jobs.md) gets a point every 30 s, and whenever any job starts or ends.",
    JOB_PART: "A point is a snapshot of one part of a [job's record](jobs.md#the-record), with its amounts since the part began.",
    JOB_PROGRESS: "Each full sample stores the amounts of each open part.",
    GPU_SUMS: "A point is an hour of one GPU, [added up](accounting.md#hourly-sums). Its time lies in the hour's first minute.",
    PROCESS_SUMS: "A point is an hour of one owner on one GPU, added up in the same way.",
    USER_SUMS: "These are the same sums, but only by user, group and account. The tag `host` is `*`, because all hosts write to the same series.",
    SUMS: "These points tell whether a host's sums for an hour are complete.",
    BOARD: "These points keep each board's last identity and lifetime counters, for its sheet. A point is also written when they change.",
    PRESENCE: "These points tell which hosts are expected to send samples.",
}
TYPES = {int: "integer", float: "float", str: "text"}


def page():
    lines = [INTRODUCTION]
    for measurement, about in ABOUT.items():
        lines += [f"## {Labels('SERIES', ()).name(measurement)}", "", about, ""]
        if tags := TAGS[measurement]:
            lines += [f"Tags, where they apply: {', '.join(f'`{tag}`' for tag in tags)}.", ""]
        lines += [
            "| Field | Type | Unit | Kind | Written | Rolled up | Meaning |",
            "|---" * 7 + "|",
        ]
        lines += [
            f"| `{row.name}` | {TYPES[row.type]} | {row.unit} | {row.kind.value} | {row.written}"
            f" | {', '.join(row.roll_up.functions)} | {row.help} |"
            for row in CATALOGUE[measurement].values()
        ]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/metrics.md").write_text(page())
