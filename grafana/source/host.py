"""All telemetry of the chosen hosts and GPUs, with events on the time axis."""

from fnmatch import fnmatch

from gpumon.model import catalogue
from grafana.source.panels import DATASOURCE, RawModel, chart, collapsed_row, stat_panel

# Title, Grafana's unit, and patterns for the catalogue's fields.
MAIN_CHARTS = [
    ("Utilization", "percent", "utilization_percent"),
    ("Memory used", "bytes", "memory_used_bytes"),
    ("Power", "watt", "power_watts"),
    ("Temperature", "celsius", "temperature_celsius"),
]
COLLAPSED_CHARTS = {
    "Activity": [
        ("SM activity", "percent", "graphics_active_percent sm_*_percent"),
        ("Pipe activity", "percent", "tensor_active_percent fp*_active_percent"),
        ("Memory activity", "percent", "memory_utilization_percent memory_bandwidth_percent"),
        ("Video engines", "percent", "*coder_utilization_percent"),
        ("Memory share", "percent", "memory_used_percent"),
        ("Other memory", "bytes", "memory_free_bytes memory_reserved_bytes memory_total_bytes"),
    ],
    "Clocks, power and cooling": [
        ("Clocks", "rotmhz", "*_clock_mhz"),
        ("Highest clocks", "rotmhz", "*_clock_max_mhz"),
        ("Power limits", "watt", "power_limit_*"),
        ("Energy counter", "joule", "energy_joules"),
        ("Other temperatures", "celsius", "*_temperature_celsius thermal_headroom_celsius"),
        ("Fan", "percent", "fan_percent"),
        ("Share of time throttled", "percentunit", "throttle_*[!s] throttle_*_clocks"),
        ("Throttle counters", "s", "throttle_*_seconds"),
    ],
    "Links": [
        ("PCIe traffic", "Bps", "pcie_*_per_second"),
        ("NVLink traffic", "Bps", "nvlink_*_per_second"),
        ("Link state", "none", "pcie_link_* nvlink_*links"),
        (
            "Link error counters",
            "none",
            "pcie_replays pcie_*_errors nvlink_*_errors nvlink_failed_*",
        ),
        ("Fabric", "none", "fabric_*"),
    ],
    "State and errors": [
        ("State", "none", "up health gpu_state processes pstate mig_enabled"),
        ("Runs that wait for a GPU", "none", "*waiting_runs"),
        ("Memory left behind", "bytes", "unlisted_memory_bytes"),
        ("Work with no process", "percent", "unlisted_utilization_percent"),
        ("Error counters", "none", "ecc_* xid_errors"),
        ("Retired and remapped memory", "none", "retire* remap* repair_* *_unrepairable sram_*"),
        ("Recovery", "none", "recovery_action reset_required"),
    ],
}
HOST_CHARTS = [
    ("Host CPU, memory and swap", "percent", "*_percent"),
    ("Host memory", "bytes", "*_bytes"),
    ("Load average", "none", "load_*"),
]
MIG_CHARTS = [
    ("MIG memory", "bytes", "*_bytes"),
    ("MIG activity", "percent", "memory_*_percent *_active_percent sm_occupancy_percent"),
    ("MIG share of the board", "percent", "mig_board_percent"),
]
NETWORK_CHARTS = [
    ("Port traffic", "Bps", "rdma_*_bytes_per_second"),
    ("Port errors a minute", "short", "rdma_errors_per_minute"),
    ("Port state", "none", "rdma_up rdma_*state"),
    ("Port rate", "bps", "rdma_rate_*"),
    ("Port drops", "none", "rdma_link_* rdma_carrier_losses"),
    ("Port error counters", "none", "rdma_*_errors rdma_ack_timeouts rdma_slow_restarts"),
    ("Port congestion counters", "none", "rdma_tx_discards rdma_tx_wait_ticks"),
    ("Port traffic counters", "bytes", "rdma_*_bytes"),
]
OWNER_CHARTS = [
    ("GPU memory by owner", "bytes", "memory_used_bytes"),
    ("Utilization by owner", "percent", "utilization_percent"),
    ("CPU by owner", "percent", "cpu_percent"),
    ("RAM by owner", "bytes", "host_memory_bytes"),
]
TAGS = {
    catalogue.GPU: ("host", "gpu"),
    catalogue.HOST: ("host",),
    catalogue.NETWORK: ("host", *catalogue.TAGS[catalogue.NETWORK]),
    catalogue.SERVER: ("host", "job_id"),
    catalogue.MIG: ("host", "gpu", "mig_instance"),
    catalogue.PROCESS: ("host", "gpu", "user", "command", "job_id"),
}
HEADLINES = [
    ("Mean utilization", "mean", "utilization_percent", "percent", 0),
    ("Peak memory", "max", "memory_used_bytes", "bytes", 1),
    ("Peak temperature", "max", "temperature_celsius", "celsius", 0),
    ("Time slowed by heat", "mean", "throttle_thermal", "percentunit", 1),
]
_SERVED = "The tokens that the server of --scrape has generated, by host and job."
ANNOTATION_COLOURS = {
    "Xids": "red",
    "Thermal throttling": "orange",
    "Runs": "blue",
    "Driver and GPUs": "purple",
}


def _charts(store, specifications, measurement=catalogue.GPU):
    for title, unit, patterns in specifications:
        metrics = [
            metric
            for metric in catalogue.CATALOGUE[measurement].values()
            if metric.type is not str and any(fnmatch(metric.name, p) for p in patterns.split())
        ]
        function = "max" if unit == "none" else "mean"  # a count has no fractions
        fields = [metric.name for metric in metrics]
        text = "\n".join(f"- `{m.name}`: {m.help}" for m in metrics)
        yield chart(
            title, store.time_series(function, measurement, fields, TAGS[measurement]), unit, text
        )


def build(store):
    text = "Per GPU, over the period shown."
    content = [
        *(
            stat_panel(
                title, text, [store.host.overall(function, field)], unit, "text", 6, "-", digits
            )
            for title, function, field, unit, digits in HEADLINES
        ),
        *_charts(store, MAIN_CHARTS),
        collapsed_row("Owners", _charts(store, OWNER_CHARTS, catalogue.PROCESS)),
        *(
            collapsed_row(title, _charts(store, charts))
            for title, charts in COLLAPSED_CHARTS.items()
        ),
        collapsed_row("MIG instances", _charts(store, MIG_CHARTS, catalogue.MIG)),
        collapsed_row("Host", _charts(store, HOST_CHARTS, catalogue.HOST)),
        collapsed_row("InfiniBand and RoCE", _charts(store, NETWORK_CHARTS, catalogue.NETWORK)),
        collapsed_row(
            "Inference servers",
            [
                chart("Tokens a second", [store.host.tokens_per_second()], "short", _SERVED),
                *_charts(store, [("Requests", "none", "requests_*")], catalogue.SERVER),
            ],
        ),
    ]
    annotations = [
        RawModel(
            name=name,
            datasource=DATASOURCE,
            enable=True,
            iconColor=ANNOTATION_COLOURS[name],
            **query,
        )
        for name, query in store.host.annotations().items()
    ]
    builder = store.build_dashboard(
        "host", "Host and GPU", "What did these GPUs do, and when?", content
    )
    return builder.annotations(annotations)
