"""What is wrong with the GPUs, and with the recording itself."""

from gpumon.model.catalogue import AGENT, GPU
from gpumon.model.states import SILENT_LISTED_HOURS, Health
from grafana.source import silent_hosts
from grafana.source.panels import chart, stat_panel
from grafana.source.tables import column, place_columns, table_panel

COUNTERS = {
    "xid_errors": "Xids",
    "ecc_corrected_errors": "ECC corrected",
    "ecc_uncorrected_errors": "ECC uncorrected",
    "remapped_uncorrected_rows": "Rows remapped",
    "retired_double_bit_pages": "Pages retired",
    "pcie_replays": "PCIe replays",
    "nvlink_crc_errors": "NVLink CRC",
}
AGENT_COLUMNS = {
    "seen": column("Last seen", "dateTimeFromNow", width=150),
    "gpumon_version": column("Version", width=100),
    "gpus_up": column("GPUs up", width=104),
    "gpus_down": column("Down", width=90),
    "host_health_reason": column("Driver, bus and network") | {"custom.minWidth": 240},
    "spool_bytes": column("Backlog", "bytes", width=104),
    "dropped_points": column("Points dropped", width=150),
    "missed_ticks": column("Ticks missed", width=136),
}


def _headlines(queries, down):
    def now(title, text, target, color="red", **options):
        return stat_panel(title, text, [target], color=color, **options)

    backlog, dropped = map(queries.agents_total, ("spool_bytes", "dropped_points"))
    return [
        now("Down", "GPUs that do not answer now.", down),
        now(
            "Faulty",
            "GPUs that answer, but need a reset or a repair.",
            queries.count_with_health(Health.FAULTY.value),
        ),
        now(
            "Degraded",
            "GPUs that work, but slower or at some risk.",
            queries.count_with_health(Health.DEGRADED.value),
            "orange",
        ),
        now("GPUs with a hardware Xid", "In the period shown.", queries.with_hardware_xids()),
        now("Backlog", "Waiting in the spools now.", backlog, "text", unit="bytes", empty="-"),
        now("Points dropped", "Since each agent started.", dropped, empty="-"),
    ]


def build(store):
    queries, place = store.health, place_columns(store)
    narrow = place | {"host": place["host"] | {"custom.width": 180}}
    value_texts = {1: ("degraded", "orange"), 2: ("faulty", "red"), 3: ("down", "red")}
    unhealthy = {
        "level": column("Health", value_texts=value_texts, width=104),
        "health_reason": column("Reason"),
    }
    events = {"time": column("Time", "dateTimeAsIso", width=170), **narrow}
    events |= {"kind": column("Kind", width=140), "message": column("Message")}
    counters = place | {
        name: column(heading) | {"custom.minWidth": 140} for name, heading in COUNTERS.items()
    }

    def throttled(title, field):
        share = store.time_series("mean", GPU, [field], ["host"])
        return chart(title, share, "percentunit", "Share of the host's GPU time.", width=8)

    def agent(title, field, unit):
        return chart(title, store.time_series("max", AGENT, [field], ["host"]), unit, width=8)

    content = [
        *_headlines(queries, store.fleet.down()),
        table_panel(
            "Needs attention",
            queries.unhealthy(),
            narrow | unhealthy,
            height=7,
            by=["-level", "host", "gpu"],
        ).span(18),
        silent_hosts.table(store),
        table_panel("Events", queries.events(), events, "The newest 500.", height=8, by=["-time"]),
        throttled("Slowed by heat", "throttle_thermal"),
        throttled("Slowed by the power limit", "throttle_power_cap"),
        throttled("Hardware slowdown", "throttle_hardware_slowdown"),
        table_panel(
            "Error counters",
            queries.counters(list(COUNTERS)),
            counters,
            f"The last values of each GPU seen in {SILENT_LISTED_HOURS} hours, even if it is down.",
            by=["-ecc_uncorrected_errors", "-xid_errors", "host", "gpu"],
        ),
        table_panel(
            "Agents",
            queries.agents(),
            place_columns(store, with_gpu=False) | AGENT_COLUMNS,
            f"The agents seen in the last {SILENT_LISTED_HOURS} hours.",
            by=["seen"],
        ),
        agent("Backlog by agent", "spool_bytes", "bytes"),
        agent("Points dropped since the start", "dropped_points", "none"),
        agent("Ticks missed since the start", "missed_ticks", "none"),
    ]
    question = "Is anything wrong with the GPUs, or with the recording?"
    return store.build_dashboard("health", "Health", question, content, refresh="1m")
