"""The figures that the end of a run or a job repeats as plain fields, for dashboards."""

# fmt: off
# ruff: noqa: E501
from gpumon.model.metric import COUNT, GAUGE, JOULES, LABEL, NONE, NUMBER, ONCE, SECONDS, TEXT, rows
from gpumon.model.resource_fields import PREFIX, RESOURCE_FIELDS

RUN_PREFIX, JOB_PREFIX = "run_summary_", "job_summary_"

# After the prefix comes the name in `Throughput`.
THROUGHPUT_FIELDS = rows(
    ONCE,
    ("run_summary_steps", COUNT, GAUGE, NONE, "`run_end`: the [steps](throughput.md) that it counted"),
    ("run_summary_seconds_per_step", SECONDS, GAUGE, NONE, "`run_end`: the time of one step"),
    ("run_summary_joules_per_step", JOULES, GAUGE, NONE, "`run_end`: the energy of one step"),
    ("run_summary_samples_per_second", NUMBER, GAUGE, NONE, "`run_end`: its samples in a second"),
    ("run_summary_tokens_per_second", NUMBER, GAUGE, NONE, "`run_end`: its tokens in a second"),
    ("run_summary_joules_per_token", JOULES, GAUGE, NONE, "`run_end`: the energy of one token"),
)

PROFILE_FIELDS = rows(
    ONCE,
    ("run_summary_profile", TEXT, LABEL, NONE, "`run_end`: the sentence of its [profile](profile.md) that says how long the GPUs waited, and at which line"),
)

# After the prefix comes the name in `Resources`.
JOB_RESOURCE_FIELDS = {
    JOB_PREFIX + name: RESOURCE_FIELDS[PREFIX + name]._replace(name=JOB_PREFIX + name, written=ONCE, kind=GAUGE, help=f"`job_end`: the last `{PREFIX}{name}` of the job on this host")
    for name in ("seconds", "cpu_cores_used", "cpu_cores_allowed", "peak_ram_bytes", "is_ram_upper_bound", "ram_limit_bytes", "read_bytes")
}

SUMMARY_FIELDS = THROUGHPUT_FIELDS | PROFILE_FIELDS | JOB_RESOURCE_FIELDS
