"""All telemetry of the chosen hosts and GPUs, with events on the time axis."""

from fnmatch import fnmatch

from gpumon.model import catalogue
from grafana.source.influxql import (
    CHOSEN,
    EVENTS,
    GPUS,
    HOST,
    HOSTS,
    MIG,
    PROCESSES,
    board,
    over_time,
    rows,
)
from grafana.source.panels import DATASOURCE, Plain, chart, folded, number

# Title, Grafana's unit, and patterns for the catalogue's fields.
MAIN = [
    ("Utilization", "percent", "utilization_percent"),
    ("Memory used", "bytes", "memory_used_bytes"),
    ("Power", "watt", "power_watts"),
    ("Temperature", "celsius", "temperature_celsius"),
]
FOLDED = {
    "Activity": [
        ("SM activity", "percent", "sm_*_percent"),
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
MIG_CHARTS = [("MIG memory", "bytes", "*_bytes"), ("MIG activity", "percent", "*_percent")]
OWNER_CHARTS = [
    ("GPU memory by owner", "bytes", "memory_used_bytes"),
    ("Utilization by owner", "percent", "utilization_percent"),
    ("CPU by owner", "percent", "cpu_percent"),
    ("RAM by owner", "bytes", "host_memory_bytes"),
]
SOURCES = {
    catalogue.GPU: (GPUS, CHOSEN, ("host", "gpu")),
    catalogue.HOST: (HOSTS, HOST, ("host",)),
    catalogue.MIG: (MIG, CHOSEN, ("host", "gpu", "mig_instance")),
    catalogue.PROCESS: (PROCESSES, CHOSEN, ("host", "gpu", "user", "command", "job_id")),
}


def _charts(specifications, measurement=catalogue.GPU):
    source, where, by = SOURCES[measurement]
    for title, unit, patterns in specifications:
        metrics = [
            metric
            for metric in catalogue.CATALOGUE[measurement].values()
            if metric.type is not str and any(fnmatch(metric.name, p) for p in patterns.split())
        ]
        function = "max" if unit == "none" else "mean"  # a count has no fractions
        values = ", ".join(f'{function}("{m.name}") AS "{m.name}"' for m in metrics)
        alias = " ".join(f"$tag_{tag}" for tag in by) + " $col" * (len(metrics) > 1)
        text = "\n".join(f"- `{m.name}`: {m.help}" for m in metrics)
        yield chart(title, [over_time(values, source, where, by, alias)], unit, text)


def _headlines():
    for title, value, unit, decimals in (
        ("Mean utilization", 'mean("utilization_percent")', "percent", 0),
        ("Peak memory", 'max("memory_used_bytes")', "bytes", 1),
        ("Peak temperature", 'max("temperature_celsius")', "celsius", 0),
        ("Time slowed by heat", 'mean("throttle_thermal")', "percentunit", 1),
    ):
        query = f'SELECT {value} AS "value" FROM {GPUS} WHERE $timeFilter AND {CHOSEN}'
        text = "Per GPU, over the period shown."
        yield number(title, text, [rows(query)], unit, width=6, empty="-", decimals=decimals)


def _marks(name, color, query):
    """Grafana finds columns by any part of their name, which starts with the series name.

    So these have names that no series has. It also drops a row with an empty column.
    """
    target = {"query": query, "rawQuery": True, "refId": "Anno", "fromAnnotations": True}
    target |= {"textColumn": "mark_text", "tagsColumn": "mark_tag"}
    return Plain(name=name, datasource=DATASOURCE, enable=True, iconColor=color, target=target)


def _tags(*names):
    return ", ".join(f'"{name}" AS "mark_tag_{name}"' for name in names)


def _events(where, *tags):
    return (
        f'SELECT "kind" AS "title", "message" AS "mark_text", {_tags(*tags)} FROM {EVENTS}'
        f" WHERE $timeFilter AND {where} ORDER BY time DESC LIMIT 500"
    )


def _throttling():
    """The minute in which each stretch starts: a mark for every sample would hide the chart."""
    minutes = (
        'SELECT difference(max("throttle_thermal")) AS "start", first("health_reason") AS "reason"'
        f' FROM {GPUS} WHERE $timeFilter AND {CHOSEN} AND "throttle_thermal" = 1'
        ' GROUP BY time(1m), "host", "gpu" fill(0)'
    )
    return (
        f'SELECT "host" AS "title", "reason" AS "mark_text", {_tags("gpu")} FROM ({minutes})'
        ' WHERE $timeFilter AND "start" > 0 LIMIT 500'
    )


def _annotations():
    return [
        _marks("Xids", "red", _events(f"{CHOSEN} AND \"kind\" = 'xid'", "host", "gpu")),
        _marks("Thermal throttling", "orange", _throttling()),
        _marks("Runs", "blue", _events(f'{HOST} AND "kind" =~ /^run_/', "host")),
        _marks(
            "Driver and GPUs", "purple", _events(f'{HOST} AND "kind" =~ /^(gpu|driver)_/', "host")
        ),
    ]


def build():
    content = [
        *_headlines(),
        *_charts(MAIN),
        folded("Owners", _charts(OWNER_CHARTS, catalogue.PROCESS)),
        *(folded(title, _charts(charts)) for title, charts in FOLDED.items()),
        folded("MIG instances", _charts(MIG_CHARTS, catalogue.MIG)),
        folded("Host", _charts(HOST_CHARTS, catalogue.HOST)),
    ]
    made = board("gpumon-host", "Host and GPU", "What did these GPUs do, and when?", content)
    return made.annotations(_annotations()).build()
