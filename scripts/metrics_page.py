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
tags, and a UTC time shared by all points of its tick. A field keeps its name and type for ever.

**Unknown is absent.** A reading that the GPU does not support, or that is outside its valid range, is left out: it
is never 0 and never the last value. `gpumon doctor` shows what each GPU reports.

| Written | When |
|---|---|
| every tick | Each `--polling_interval`. Profiling fields need two samples over 100 ms apart |
| full sample | At the start, at a clean stop, and at least every 5 s (with a longer interval, on every tick and after a change of health) |
| ledger | With each full sample, by the daemon alone, for the time since the last one: see [accounting](accounting.md) |
| hourly | By the daemon alone, when an hour ends and when it stops |
| daily | By the daemon alone, when it starts and stops, and at each midnight of UTC |

| Kind | Meaning |
|---|---|
| gauge | A level, true at the point's time |
| counter | A running total, which starts again after a reset. Take differences |
| amount | The amount in one interval or run. Add these values up |
| label | Text |

"Rolled up" is what the [local history](history.md) keeps of a field once its points are old.
"""
ABOUT = {
    GPU: "One point for each GPU. A GPU that has never answered has only the `gpu` tag.",
    MIG: "One point for each MIG GPU instance. Board power is stored once, on the parent.",
    PROCESS: "One point for each owner on each GPU. Processes with equal tags are added up.",
    HOST: "One point for the machine.",
    NETWORK: "One point for each InfiniBand or RoCE port, by the daemon alone. It has the time of the tick on which the port was read.",
    SERVER: "One point for each reading of the page of `--scrape`, by the daemon alone. `scrape_id` names one daemon's count for one job. See [inference servers](inference.md).",
    EVENT: """\
Each event has a time of its own. Xids are collected at least once a second, whatever the polling interval.

| `kind` | Meaning |
|---|---|
| `xid` | The driver or the kernel log reported an [Xid](health.md#xids), or an NVSwitch an SXid |
| `health_changed` | The daemon changed its verdict on a GPU or, with no GPU tags, on the machine |
| `gpu_lost`, `gpu_stalled`, `gpu_recovered` | A GPU gives errors, gives no answer, or answers again |
| `gpu_drained`, `gpu_resumed` | The daemon has learnt of a `gpumon health --drain` or `--resume` |
| `driver_down`, `driver_up` | The driver cannot be started, also by a new process after an upgrade; or it can be started again |
| `driver_starting`, `driver_ready` | The GPUs are [waking](health.md#a-machine-that-is-still-starting), and have no points meanwhile; or that has ended |
| `driver_released`, `driver_resumed` | After SIGUSR1 and SIGUSR2 |
| `clock_step` | The wall clock jumped by a second or more, as after a suspend |
| `run_start`, `run_end` | From [`gpumon run`](run.md) |
| `job_start`, `job_end` | A [job](jobs.md) took its first GPU on this host, or has left its last GPU there |
| `job_hang` | A job [seems to hang](verdicts.md) |
| `job_failed` | Slurm says that a job which has left its GPUs [has failed](causes.md#failed-jobs) |""",
    AGENT: "The daemon's report on itself.",
    JOB: "A point for each running [job](jobs.md), every 30 s and when any job starts or ends.",
    JOB_PART: "A snapshot of one part of a [job's record](jobs.md#the-record), with its amounts since the part began.",
    JOB_PROGRESS: "The amounts of each open part, with each full sample.",
    GPU_SUMS: "An hour of one GPU, [added up](accounting.md#hourly-sums). Its time lies in the hour's first minute.",
    PROCESS_SUMS: "An hour of one owner on one GPU, added up in the same way.",
    USER_SUMS: "The same sums, by user, group and account only. The tag `host` is `*`, because all hosts write to the same series.",
    SUMS: "Tells whether a host's sums for an hour are complete.",
    BOARD: "The last identity and lifetime counters of each board, for its sheet. A point is also written when they change.",
    PRESENCE: "Tells which hosts are expected to send samples.",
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
