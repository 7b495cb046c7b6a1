"""The Health page's queries."""

from gpumon.model.catalogue import AGENT, EVENT, GPU, PRESENCE
from grafana.source.promql import language
from grafana.source.promql.language import (
    MARKS_KEPT,
    PER_GPU,
    STILL_LISTED,
    instant,
    last_seen,
    metric,
    newest_texts,
    per_group,
    table,
    with_labels,
)

UP, HEALTH = per_group(metric("up")), per_group(metric("health"))


def count_with_health(level):
    return instant(f"count({HEALTH} == {level} and {UP} == 1)")


def agents_total(field):
    return instant(f"sum({per_group(metric(field, AGENT), 'host')})")


def with_hardware_xids():
    """Counts GPUs with a hardware Xid. A Prometheus has no events, so it gives no value."""
    return instant(
        f"count({per_group(metric('hardware', EVENT), 'host, uuid', 'max', '$__range')} == 1)"
    )


def unhealthy():
    """Lists GPUs with a problem. Level 3 means down."""
    level, reason = f"({UP} == 0) + 3 or {HEALTH} > 0", ["health_reason"]
    return table(
        {"level": with_labels(level, newest_texts(GPU, reason, PER_GPU), reason, PER_GPU)}, PER_GPU
    )


def events():
    kinds = 'kind!~"run_.*|job_start|job_end"'
    return table({"time": language.events(kinds, ["message"], 500)}, "")


def counters(names):
    def last(field):
        return per_group(metric(field), "host, gpu", period=STILL_LISTED)

    return table({"up": last("up"), **{name: last(name) for name in names}}, "host, gpu")


def agents():
    names = ["gpumon_version", "host_health_reason"]
    seen = last_seen(metric("gpus_up", AGENT), "host")
    fields = ("gpus_up", "gpus_down", "spool_bytes", "dropped_points", "missed_ticks")
    values = {
        "seen": with_labels(seen, newest_texts(AGENT, names, "host", STILL_LISTED), names, "host")
    }
    values |= {
        field: per_group(metric(field, AGENT), "host", period=STILL_LISTED) for field in fields
    }
    return table(values, "host")


def host_scores():
    """The server finds the silent hosts itself, so one score is enough."""
    listed, recent = (
        per_group(metric("driver_up", AGENT), "host", period=period)
        for period in (STILL_LISTED, "$recent")
    )
    seen, retired = (
        per_group(metric(f"presence_{name}_seconds", PRESENCE), "host", "max", MARKS_KEPT)
        for name in ("seen", "retired")
    )
    silent = f"({seen} or {listed}) unless {recent} unless ({retired} unless {retired} < {seen})"
    return table({"listed": f"group by (host) ({silent})"}, "host")
