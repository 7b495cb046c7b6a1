"""What is wrong with the GPUs, and with the recording itself."""

from grafana.source import fleet
from grafana.source.influxql import (
    AGENTS,
    CHOSEN,
    EVENTS,
    GPU_COLUMN,
    GPUS,
    HOST,
    HOST_COLUMN,
    LAST_DAY,
    RECENT,
    board,
    each_gpu_now,
    over_time,
    rows,
)
from grafana.source.panels import chart, column, listing, number

WHERE = {"host": HOST_COLUMN, "gpu": GPU_COLUMN}
HEALTH = each_gpu_now(
    'last("health") AS "health", last("health_reason") AS "reason"', by='"host", "uuid", "gpu"'
)
COUNTERS = {
    "xid_errors": "Xids",
    "ecc_corrected_errors": "ECC corrected",
    "ecc_uncorrected_errors": "ECC uncorrected",
    "remapped_uncorrected_rows": "Rows remapped",
    "retired_double_bit_pages": "Pages retired",
    "pcie_replays": "PCIe replays",
    "nvlink_crc_errors": "NVLink CRC",
}


def _headlines():
    def at_level(level):
        return rows(f'SELECT count("up") FROM {HEALTH} WHERE "up" = 1 AND "health" = {level}')

    def of_agents(field):
        each = f'SELECT last("{field}") AS "n" FROM {AGENTS} WHERE {RECENT} AND {HOST}'
        return rows(f'SELECT sum("n") FROM ({each} GROUP BY "host")')

    # GPUs are counted, not events: two recorders may both store one Xid.
    xids = rows(
        f'SELECT count("xid") FROM (SELECT max("hardware") AS "xid" FROM {EVENTS}'
        f' WHERE $timeFilter AND {CHOSEN} GROUP BY "host", "uuid") WHERE "xid" = 1'
    )
    return [
        number("Down", "GPUs that do not answer now.", [fleet.down()], color="red"),
        number("Faulty", "GPUs that need a reset or a repair now.", [at_level(2)], color="red"),
        number(
            "Degraded", "GPUs that work, but slower or at some risk.", [at_level(1)], color="orange"
        ),
        number("GPUs with a hardware Xid", "In the period shown.", [xids], color="red"),
        number(
            "Backlog", "Waiting in the spools now.", [of_agents("spool_bytes")], "bytes", empty="-"
        ),
        number(
            "Points dropped",
            "Since each agent started.",
            [of_agents("dropped_points")],
            color="red",
            empty="-",
        ),
    ]


def _unwell():
    query = (
        f'SELECT "health", "reason" FROM {HEALTH} WHERE "up" >= 0 AND "health" > 0'
        ' GROUP BY "host", "gpu"'
    )
    level = column("Health", words={1: ("degraded", "orange"), 2: ("faulty", "red")})
    columns = WHERE | {"health": level, "reason": column("Reason")}
    return listing(
        "Needs attention", [rows(query)], columns, height=7, by=["-health"], empty="None"
    )


def _events():
    query = (
        f'SELECT "message", "kind", "host", "gpu" FROM {EVENTS} WHERE $timeFilter AND {HOST}'
        ' AND ("gpu" =~ /^${gpu:regex}$/ OR "gpu" = \'\') AND "kind" !~ /^(run_|job_start|job_end)/'
        " ORDER BY time DESC LIMIT 500"
    )
    columns = {
        "Time": column("Time"),
        **WHERE,
        "kind": column("Kind"),
        "message": column("Message"),
    }
    return listing("Events", [rows(query)], columns, "The newest 500.", height=8)


def _counters():
    values = ", ".join(f'last("{name}") AS "{name}"' for name in COUNTERS)
    query = f'SELECT {values} FROM {GPUS} WHERE {RECENT} AND {CHOSEN} GROUP BY "host", "gpu"'
    columns = WHERE | {name: column(heading) for name, heading in COUNTERS.items()}
    return listing(
        "Error counters",
        [rows(query)],
        columns,
        by=["-ecc_uncorrected_errors", "-xid_errors", "host"],
    )


def _agents():
    columns = {
        "gpumon_version": column("Version"),
        "gpus_down": column("GPUs down"),
        "host_health_reason": column("Driver, bus and switches"),
        "spool_bytes": column("Backlog", "bytes"),
        "dropped_points": column("Points dropped"),
        "missed_ticks": column("Ticks missed"),
    }
    values = ", ".join(f'"{name}"' for name in columns)
    query = (
        f'SELECT last("gpus_up") AS "gpus_up", {values} FROM {AGENTS}'
        f' WHERE {LAST_DAY} AND {HOST} GROUP BY "host"'
    )
    first = {"host": HOST_COLUMN, "Time": column("Last seen", "dateTimeFromNow")}
    columns = first | {"gpus_up": column("GPUs up")} | columns
    return listing("Agents", [rows(query)], columns, "Those seen in 24 hours.", by=["Time"])


def build():
    def throttled(title, field):
        share = over_time(f'mean("{field}") * 100', by=["host"])
        return chart(title, [share], "percent", "Share of the host's GPU time.", width=8)

    def agent(title, field, unit):
        return chart(title, [over_time(f'max("{field}")', AGENTS, HOST, ["host"])], unit, width=8)

    content = [
        *_headlines(),
        _unwell(),
        _events(),
        throttled("Slowed by heat", "throttle_thermal"),
        throttled("Slowed by the power limit", "throttle_power_cap"),
        throttled("Hardware slowdown", "throttle_hardware_slowdown"),
        _counters(),
        _agents(),
        agent("Backlog by agent", "spool_bytes", "bytes"),
        agent("Points dropped since the start", "dropped_points", "none"),
        agent("Ticks missed since the start", "missed_ticks", "none"),
    ]
    question = "Is anything wrong with the GPUs, or with the recording?"
    return board("gpumon-health", "Health", question, content, refresh="1m").build()
