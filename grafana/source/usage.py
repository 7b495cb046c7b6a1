"""Who used what. Every figure is a plain sum of ledger fields."""

from gpumon.accounting import prices
from gpumon.model.catalogue import GPU, PROCESS, PROJECT_TAG
from gpumon.model.periods import HOUR_SECONDS
from grafana.source import causes, demand, end_tables, ended_jobs
from grafana.source.panels import RawModel, chart, collapsed_row, stat_panel, text_variable
from grafana.source.tables import column, place_columns, table_panel, totals

JOULES_PER_KWH = int(prices.JOULES_PER_KWH)
PAGES_URL = "http://127.0.0.1:9836"  # start.sh replaces it
# By title: the measurement, the field, its divisor and the description.
TOTALS = {
    "GPU-hours": (
        PROCESS,
        "held_seconds",
        HOUR_SECONDS,
        "Held by any process. Owners who share a GPU split the time, and a MIG instance counts as"
        " its share of the board.",
    ),
    "Idle-held hours": (PROCESS, "idle_seconds", HOUR_SECONDS, "The idle part of the GPU-hours."),
    "Unheld hours": (
        GPU,
        "unheld_seconds",
        HOUR_SECONDS,
        "No process held the GPU or, under MIG, this share of it.",
    ),
    "Unattributed hours": (
        GPU,
        "unattributed_seconds",
        HOUR_SECONDS,
        "The GPU was in use with no process listed, or its holders or their shares are not known.",
    ),
    "Energy": (GPU, "energy_delta_joules", JOULES_PER_KWH, "Of the boards, held or not."),
    "Energy while unheld": (
        GPU,
        "unheld_energy_delta_joules",
        JOULES_PER_KWH,
        "Booked to no user.",
    ),
}
AMOUNTS = {
    "hours": ("held_seconds", HOUR_SECONDS),
    "idle": ("idle_seconds", HOUR_SECONDS),
    "waiting": ("cause_waiting_seconds", HOUR_SECONDS),
    "hung": ("cause_hung_seconds", HOUR_SECONDS),
    "kwh": ("energy_delta_joules", JOULES_PER_KWH),
}
AMOUNT_COLUMNS = {
    "hours": column("GPU-hours", decimals=2, width=130),
    "idle": column("Idle-held hours", decimals=2, width=150),
    "waiting": column("Waiting h", decimals=2, width=114),
    "hung": column("Hung h", decimals=2, width=100),
    "kwh": column("kWh", decimals=2, width=90),
}
JOB_TAGS = {"user": "User", "job_id": "Job", "command": "Command", "container": "Container"}
JOB_TAGS |= {"pod_namespace": "Namespace", "pod_name": "Pod"}
_WIDTHS = {"command": 160}
JOB_TEXTS = {
    "job_id": column("ID", width=124),
    "user": column("User"),
    "job_name": column("Name"),
    "command": column("Command"),
    "job_gpus": column("GPUs", width=86),
}
JOB_NUMBERS = {
    "duration_seconds": column("Time", "s", width=96),
    "run_utilization_percent": column("Use", "percent", 0, width=76),
    "job_idle_seconds": column("Idle", "s", width=96),
}


_BY_PROJECT = (
    "Only the jobs whose project a scheduler gave. A project can have more time, from a tag or from"
    " the projects file. The link at the top of this page has the whole bill."
)
_BY_USER = "Waiting and Hung are two of the causes. Idle-held hours may be hung hours too."
_BY_JOB = (
    "Only the time within the period, as in gpumon jobs. Jobs that have no scheduler's ID are"
    " added up by user and command."
)
_MISSING = (
    "The hours for which a host has not stored its sums, because it died or has a backlog. The"
    " figures on this page lack them. Set Hourly sums to No to count them."
)
_OVER_TIME = {
    "GPUs held": "held_seconds",
    "GPUs held but idle": "idle_seconds",
    "GPUs waiting for input": "cause_waiting_seconds",
    "GPUs hung": "cause_hung_seconds",
}


def _total(queries, title, measurement, field, divisor, text):
    unit = "suffix:kWh" if divisor == JOULES_PER_KWH else "suffix:h"
    empty = "0" if field in ("held_seconds", "unattributed_seconds") else "-"
    targets = queries.total(measurement, field, divisor)
    return stat_panel(title, text, targets, unit, empty=empty, decimals=2)


def _headlines(queries):
    totals = [_total(queries, title, *rest) for title, rest in TOTALS.items()]
    if not (missing := queries.missing_sums()):
        return totals
    narrowed = (panel.span(w) for panel, w in zip(totals, (3, 3, 3, 4, 3, 4), strict=True))
    return [*narrowed, stat_panel("Host-hours missing", _MISSING, missing, color="red")]


def _totals_by(queries, title, text, headings, **options):
    keys = {tag: column(name, width=_WIDTHS.get(tag)) for tag, name in headings.items()}
    rows = queries.held_by(list(headings), AMOUNTS, **options)
    return totals(title, text, rows, keys, AMOUNT_COLUMNS)


def _released_jobs(store):
    rows = store.usage.released_jobs([*JOB_TEXTS, "verdict"], [*JOB_NUMBERS, "run_energy_joules"])
    columns = {"time": column("Ended", "dateTimeAsIso", width=110), **place_columns(store, False)}
    columns |= (
        JOB_TEXTS | JOB_NUMBERS | {"kwh": AMOUNT_COLUMNS["kwh"], "verdict": column("Verdict")}
    )
    text = "Among the newest 1,000, with a row for each of a job's hosts. gpumon jobs merges them."
    kwh = {"kwh": ("run_energy_joules", JOULES_PER_KWH)}
    return table_panel(
        "Jobs that ended under gpumon 0.2", rows, columns, text, by=["-time"], quotients=kwh
    )


def _link_to_pages():
    """Grafana cannot read the files of prices, projects and budgets, or join jobs to failures."""
    return RawModel(
        type="link",
        title="Costs, budgets, all projects and failed jobs",
        url="${pages:raw}/usage?since=${__from:date:iso}&until=${__to:date:iso}&by=project",
        icon="external link",
        targetBlank=True,
    )


def build(store):
    queries = store.usage
    over_time = (
        chart(title, [queries.gpus_by_user(field)], "none", "By user, as a mean over each step.")
        for title, field in _OVER_TIME.items()
    )
    by_project = _totals_by(
        queries,
        "By Slurm account or namespace",
        _BY_PROJECT,
        {PROJECT_TAG: "Account or namespace"},
        only_projects=True,
    )
    content = [
        *_headlines(queries),
        causes.panel(store),
        _totals_by(queries, "By user", _BY_USER, {"user": "User"}).span(14),
        _totals_by(queries, "By job, within the period", _BY_JOB, JOB_TAGS),
        ended_jobs.panel(store),
        collapsed_row("Accounts and namespaces", [by_project]),
        collapsed_row("Demand", demand.panels(store)),
        collapsed_row("Throughput, profiles, cores and RAM", end_tables.panels(store)),
        collapsed_row("Over time, from raw points", over_time),
        collapsed_row("Jobs that gpumon 0.2 recorded", [_released_jobs(store)]),
    ]
    question = "Who used how many GPU-hours and kWh, how much was wasted, and were GPUs short?"
    pages = text_variable("pages", "Web pages", "The address of gpumon serve.", PAGES_URL)
    options = {"more_variables": [*queries.variables(), pages], "period": "24h", "refresh": "5m"}
    builder = store.build_dashboard("usage", "Usage", question, content, **options)
    return builder.link(_link_to_pages())
