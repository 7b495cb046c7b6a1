"""The tables of what each run or job stored when it ended, with a row for each of its hosts."""

from gpumon.model.events import EventKind
from grafana.source.ended_jobs import MAX_ENDS
from grafana.source.tables import column, place_columns, table_panel

_JOB = {
    "job_id": column("ID", width=124),
    "user": column("User"),
    "command": column("Command", width=160),
}
_THROUGHPUT = {
    "run_summary_steps": column("Steps", decimals=0, width=100),
    "run_summary_seconds_per_step": column("Per step", "s", width=110),
    "run_summary_joules_per_step": column("J/step", "joule", width=100),
    "run_summary_samples_per_second": column("Samples/s", decimals=1, width=120),
    "run_summary_tokens_per_second": column("Tokens/s", decimals=1, width=120),
    "run_summary_joules_per_token": column("J/token", "joule", width=100),
}
_PROFILE = {"run_summary_profile": column("Where it waited", width=640)}
_BOUND = {0: ("measured", "text"), 1: ("at most", "text")}
_RESOURCES = {
    "job_summary_seconds": column("Over", "s", width=96),
    "job_summary_cpu_cores_used": column("Cores", decimals=1, width=90),
    "job_summary_cpu_cores_allowed": column("Allowed", decimals=1, width=100),
    "job_summary_peak_ram_bytes": column("Peak RAM", "bytes", 1, width=120),
    "job_summary_is_ram_upper_bound": column("Peak is", value_texts=_BOUND, width=100),
    "job_summary_ram_limit_bytes": column("RAM limit", "bytes", 1, width=116),
    "job_summary_read_bytes": column("Read", "bytes", 1, width=100),
}
_ROWS = f"The newest {MAX_ENDS:,}, with a row for each host. gpumon job adds up a job's hosts."
_MEASURED = (
    "Cores is the mean number in use. Over is the time in which the daemon measured the job, which"
    " begins again when the daemon restarts."
)


def panels(store):
    def ends(title, kind, any_of, texts, numbers, text):
        rows = store.usage.ends_with(kind.value, any_of, [*_JOB, *texts], list(numbers))
        columns = {"time": column("Ended", "dateTimeAsIso", width=110)}
        columns |= place_columns(store, with_gpu=False) | _JOB | texts | numbers
        return table_panel(title, rows, columns, f"{text} {_ROWS}", height=8, by=["-time"])

    counted = ["run_summary_steps", "run_summary_tokens_per_second"]
    work, profiled = "Runs that counted steps or tokens.", "Runs with --profile."
    run, job = EventKind.RUN_END, EventKind.JOB_END
    return [
        ends("Throughput of runs", run, counted, {}, _THROUGHPUT, work),
        ends("Where the GPU waited", run, list(_PROFILE), _PROFILE, {}, profiled),
        ends("Cores and RAM of jobs", job, ["job_summary_seconds"], {}, _RESOURCES, _MEASURED),
    ]
