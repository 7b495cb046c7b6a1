"""The tables of jobs on the Usage page."""

from grafana.source.influxql import EVENTS, HOST, HOST_COLUMN, rows
from grafana.source.panels import column, listing

VALUES = (
    '"job_id", "user", "job_name", "command", "host", "job_gpus", "duration_seconds",'
    ' "run_utilization_percent", "job_idle_seconds" / 3600 AS "idle",'
    ' "run_energy_joules" / 3600000 AS "kwh", "verdict"'
)
COLUMNS = {
    "Time": column("Ended", unit="dateTimeAsIso"),
    "job_id": column("ID"),
    "user": column("User"),
    "job_name": column("Name"),
    "command": column("Command"),
    "host": HOST_COLUMN,
    "job_gpus": column("GPUs"),
    "duration_seconds": column("Duration", unit="s"),
    "run_utilization_percent": column("Use", unit="percent", decimals=0),
    "idle": column("Idle-held hours", decimals=2),
    "kwh": column("kWh", decimals=2),
    "verdict": column("Verdict"),
}


def ended_jobs():
    query = (
        f"SELECT {VALUES} FROM {EVENTS} WHERE $timeFilter AND {HOST} AND \"kind\" = 'job_end'"
        " ORDER BY time DESC LIMIT 1000"
    )
    text = "The newest 1,000, with a row for each of a job's hosts. gpumon job ID merges them."
    return listing("Jobs that ended", [rows(query)], COLUMNS, text)
