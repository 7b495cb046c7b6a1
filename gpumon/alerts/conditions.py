"""Which rules hold for a host, by what its daemon has decided."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from gpumon.jobs.identity import PROGRAM, job_key
from gpumon.model.alert_rules import LEAST_IDLE_BYTES
from gpumon.model.periods import SECOND, local_time
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.queries.fleet import NO_REASON, GpuNow, HostNow

CHANGE_LEAD_NS = 30 * SECOND  # by which an event can be ahead of the full sample that shows it
TIME_FORM = "%Y-%m-%d %H:%M:%S %Z"

Changes = Mapping[tuple[str, str | None], Point]  # each GPU's or machine's last health_changed


class Alert(NamedTuple):
    rule: str
    key: str  # what it is about. Of one GPU's health there is one alert, whichever rule holds
    names: dict[str, str]  # for the rule's texts
    details: list[str] = []  # noqa: RUF012
    since_ns: int | None = None
    page: str = "health"
    uuid: str | None = None  # the GPU on which it is seen


def with_changes(host: HostNow, changes: Changes) -> HostNow:
    """A change of health is an event at once, and a field only with the next full sample."""

    def verdict(uuid: str | None, name: str) -> dict[str, object]:
        change = changes.get((host.name, uuid))
        if not change or change.time_ns < host.seen_ns - CHANGE_LEAD_NS:
            return {}
        reason = change.fields["message"].partition(": ")[2].rstrip(".")
        # VictoriaMetrics can show an event's code before its text.
        return {name: change.fields["code"], f"{name}_reason": reason} if reason else {}

    gpus = [
        gpu._replace(fields=gpu.fields | verdict(gpu.tags.get("uuid", ""), "health"))
        for gpu in host.gpus
    ]
    return host._replace(gpus=gpus, fields=host.fields | verdict(None, "host_health"))


def alerts_of(host: HostNow, changes: Changes) -> Iterator[Alert]:
    names = {"host": host.name}
    if host.is_silent:
        last = f"It was last heard from at {local_time(host.seen_ns, TIME_FORM)}."
        yield Alert("agent-silent", f"{host.name} silent", names, [last])
        return
    if host.health is Health.FAULTY:
        why = [f"Why: {host.fields['host_health_reason']}."]
        since_ns = _since_ns(changes.get((host.name, None)), host.health)
        yield Alert("host-faulty", f"{host.name} health", names, why, since_ns)
    for gpu in host.gpus:
        if gpu.health:
            yield _health_alert(host, gpu, changes)
        for holder in gpu.holders:
            yield from _holder_alerts(host, gpu, holder)


def loss_alert(host: HostNow) -> Alert:
    details = [f"It has lost {host.fields['dropped_points']:,} since it started."]
    if reason := host.fields.get("problem_reason"):
        details.append(f"It says: {reason}")
    return Alert("points-lost", f"{host.name} loss", {"host": host.name}, details)


def can_tell(host: HostNow, alert: Alert) -> bool:
    """Whether an alert that does not hold is really over, and not just out of sight."""
    if host.is_silent:
        return False
    if alert.rule == "host-faulty":
        return host.health is not None
    if alert.rule in ("agent-silent", "points-lost"):
        return True
    if gpu := gpu_of(host, alert):
        lists_holders = "processes" in gpu.fields and bool(gpu.fields["up"])
        return gpu.health is not None and (alert.key.endswith(" health") or lists_holders)
    return bool(host.gpus)


def gpu_of(host: HostNow, alert: Alert) -> GpuNow | None:
    """One that has never answered is known by its index alone."""
    tag, value = ("uuid", alert.uuid) if alert.uuid else ("gpu", alert.names.get("gpu", ""))
    return next((gpu for gpu in host.gpus if gpu.tags.get(tag) == value), None)


def _health_alert(host: HostNow, gpu: GpuNow, changes: Changes) -> Alert:
    uuid, index = gpu.tags.get("uuid"), gpu.tags.get("gpu", "")
    rule = "gpu-faulty" if gpu.fields["up"] else "gpu-down"
    details = [f"Why: {gpu.fields.get('health_reason', NO_REASON)}."]
    if uuid:
        details.append(f"Board: {gpu.tags.get('model')}, {uuid}.")
    if gpu.holders:
        details.append(f"Held by: {', '.join(map(_owner, gpu.holders))}.")
    return Alert(
        "gpu-degraded" if gpu.health is Health.DEGRADED else rule,
        f"{host.name} {uuid or index} health",
        {"host": host.name, "gpu": index},
        details,
        _since_ns(changes.get((host.name, uuid or "")), gpu.health),
        f"board?{urlencode({'uuid': uuid})}" if uuid else "health",
        uuid,
    )


def _holder_alerts(host: HostNow, gpu: GpuNow, holder: Point) -> Iterator[Alert]:
    job, fields, uuid = job_key(holder), holder.fields, gpu.tags.get("uuid")
    names = {"host": host.name, "user": job.user, "command": holder.tag("command") or "a process"}
    details = [] if job.kind == PROGRAM else [f"Job: {job.name}."]
    page = f"host?{urlencode({'name': host.name})}"
    if since := fields.get("hang_since_seconds"):
        key = f"{host.name} {' '.join(job)} hang"
        yield Alert("job-hang", key, names, details, round(since * SECOND), page, uuid)
    is_large = fields.get("memory_used_bytes", float("inf")) > LEAST_IDLE_BYTES
    if is_large and (since := fields.get("idle_since_seconds")):
        key = f"{host.name} {uuid} {' '.join(job)} idle"
        names = names | {"gpu": gpu.tags.get("gpu", "")}
        yield Alert("held-but-idle", key, names, details, round(since * SECOND), page, uuid)


def _owner(holder: Point) -> str:
    job = f", job {job_id}" if (job_id := holder.tag("job_id")) else ""
    return f"{holder.tag('user')} ({holder.tag('command')}{job})"


def _since_ns(change: Point | None, health: Health | None) -> int | None:
    return change.time_ns if change and change.fields["code"] == health else None
