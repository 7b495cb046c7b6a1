"""Finds the alert conditions that hold for a host now, from the facts that its daemon stored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from gpumon.jobs.identity import PROGRAM, job_key
from gpumon.model.alert_rules import ALERT_RULES, HARMS
from gpumon.model.events import health_change_reason
from gpumon.model.periods import SECOND, TimeForm, local_time
from gpumon.model.points import Point
from gpumon.model.servers import is_server
from gpumon.model.states import Health, health_of
from gpumon.queries.fleet import NO_REASON, GpuNow, HostNow

# A `health_changed` event can come this long before the full sample that shows the new health.
CHANGE_LEAD_NS = 30 * SECOND
HEALTH_RULES = ("gpu-down", "gpu-faulty", "gpu-degraded", "host-faulty", "host-degraded")

# The last `health_changed` event, by host and GPU UUID. The UUID is None for the host itself.
HealthChanges = Mapping[tuple[str, str | None], Point]


class Alert(NamedTuple):
    """A rule whose condition holds for one GPU, holder or host."""

    rule: str
    # The key identifies the alert in the state file, so its form must not change. All health
    # rules of one GPU share a key, so that the GPU has one alert at a time.
    key: str
    names: dict[str, str]  # the values for the rule's texts
    reason: str | None = None  # of the health rules: the daemon's reason, with its advice
    details: Sequence[str] = ()  # further sentences, the most important first
    since_ns: int | None = None
    page: str = "health"  # the relative address of the page that shows more
    uuid: str | None = None  # the GPU on which the condition was found
    harms: frozenset[str] = frozenset()  # of a faulty GPU: keys of HARMS


STORE_DOWN = Alert("store-down", "store", {})


def with_health_changes(host: HostNow, changes: HealthChanges) -> HostNow:
    """Applies recent `health_changed` events, which are stored before the next full sample."""

    def changed_fields(uuid: str | None, field: str) -> dict[str, object]:
        change = changes.get((host.name, uuid))
        if not change or change.time_ns < host.seen_ns - CHANGE_LEAD_NS:
            return {}
        # VictoriaMetrics can show an event's code before its text. Wait for the text.
        reason = health_change_reason(change)
        return {field: change.fields["code"], f"{field}_reason": reason} if reason else {}

    gpus = [
        gpu._replace(fields=gpu.fields | changed_fields(gpu.tags.get("uuid", ""), "health"))
        for gpu in host.gpus
    ]
    return host._replace(gpus=gpus, fields=host.fields | changed_fields(None, "host_health"))


def alerts_of(host: HostNow, changes: HealthChanges) -> Iterator[Alert]:
    """Yields the alerts that follow from the host's present state alone."""
    names = {"host": host.name}
    if host.is_silent:
        last_sample = (
            f"The last sample came at {local_time(host.seen_ns, TimeForm.DATE_SECOND_ZONE)}."
        )
        detail = (
            f"No new sample was seen, and {host.clock_reason}." if host.ahead_ns else last_sample
        )
        yield Alert("agent-silent", f"{host.name} silent", names, details=[detail])
        return
    if host.health:
        since_ns = _changed_at(changes.get((host.name, None)), host.health)
        yield _host_alert(host.name, host.health, host.fields["host_health_reason"], since_ns)
    for gpu in host.gpus:
        if gpu.health:
            change = changes.get((host.name, gpu.tags.get("uuid", "")))
            yield _health_alert(host.name, gpu, _changed_at(change, gpu.health))
        for holder in gpu.holders:
            yield from _holder_alerts(host, gpu, holder)


def change_alert(change: Point) -> Alert | None:
    """Returns the alert that holds from a `health_changed` event on, if any."""
    host, health = change.tag("host") or "", health_of(change.fields, "code")
    reason = health_change_reason(change) or NO_REASON
    if not health:
        return None
    if not change.tag("gpu"):
        return _host_alert(host, health, reason, change.time_ns)
    codes = change.fields.get("health_codes", "")
    fields = {"health": health, "health_reason": reason, "health_codes": codes}
    gpu = GpuNow(dict(change.tags), fields | {"up": "down" not in codes.split(",")}, [])
    return _health_alert(host, gpu, change.time_ns)


def health_key(host: str, tags: Mapping[str, str]) -> str:
    """Returns the key of a GPU's health alerts or, if the tags name no GPU, that of the host's."""
    gpu = tags.get("uuid") or tags.get("gpu")
    return f"{host} {gpu} health" if gpu else f"{host} health"


def loss_alert(host: HostNow) -> Alert:
    """Returns the alert for a daemon that has dropped points."""
    details = [f"Points lost since the daemon started: {host.fields['dropped_points']:,}."]
    if problem := host.fields.get("problem_reason"):
        details.append(f"The daemon reports: {problem}")
    return Alert("points-lost", f"{host.name} loss", {"host": host.name}, details=details)


def is_observable(host: HostNow, alert: Alert) -> bool:
    """Returns whether the host's data would show the alert's condition if it still held.

    An alert may end only then. For example, a GPU that is down lists no holders.
    """
    if host.is_silent:
        return False
    subject = ALERT_RULES[alert.rule].subject
    if subject == "daemon":
        return True
    if subject == "host":
        return host.health is not None
    if gpu := gpu_of(host, alert):
        lists_holders = "processes" in gpu.fields and bool(gpu.fields["up"])
        return gpu.health is not None and (subject == "gpu" or lists_holders)
    return bool(host.gpus)  # the host lists other GPUs, so this GPU was removed


def gpu_of(host: HostNow, alert: Alert) -> GpuNow | None:
    """Returns the alert's GPU. A GPU that has never answered has no UUID, only an index."""
    tag, value = ("uuid", alert.uuid) if alert.uuid else ("gpu", alert.names.get("gpu", ""))
    return next((gpu for gpu in host.gpus if gpu.tags.get(tag) == value), None)


def _host_alert(host: str, health: Health, reason: str, since_ns: int | None) -> Alert:
    rule = "host-faulty" if health is Health.FAULTY else "host-degraded"
    return Alert(rule, health_key(host, {}), {"host": host}, reason, since_ns=since_ns)


def _health_alert(host: str, gpu: GpuNow, since_ns: int | None) -> Alert:
    uuid, index = gpu.tags.get("uuid"), gpu.tags.get("gpu", "")
    fault_rule = "gpu-faulty" if gpu.fields["up"] else "gpu-down"
    details = []
    if uuid:
        details.append(f"Board: {gpu.tags.get('model')}, {uuid}.")
    if gpu.holders:
        details.append(f"Held by: {', '.join(map(_owner_text, gpu.holders))}.")
    return Alert(
        rule="gpu-degraded" if gpu.health is Health.DEGRADED else fault_rule,
        key=health_key(host, gpu.tags),
        names={"host": host, "gpu": index},
        reason=gpu.fields.get("health_reason") or NO_REASON,
        details=details,
        since_ns=since_ns,
        page=f"board?{urlencode({'uuid': uuid})}" if uuid else "health",
        uuid=uuid,
        harms=_harms(gpu) if gpu.health is Health.FAULTY else frozenset(),
    )


def _harms(gpu: GpuNow) -> frozenset[str]:
    codes = set(gpu.fields.get("health_codes", "").split(","))
    return frozenset(harm for harm, own_codes in HARMS.items() if codes & own_codes)


def _holder_alerts(host: HostNow, gpu: GpuNow, holder: Point) -> Iterator[Alert]:
    job, uuid = job_key(holder), gpu.tags.get("uuid")
    # One holder can be several programs, which come and go. The alert is about all of them.
    job_text = f"{job.kind} {holder.tag('command') if job.kind == PROGRAM else job.name} {job.user}"
    names = {"host": host.name, "user": job.user, "command": holder.tag("command") or "a process"}

    def alert(rule: str, key: str, since_seconds: float, **more_names: str) -> Alert:
        return Alert(
            rule,
            key,
            names | more_names,
            details=[] if job.kind == PROGRAM else [f"Job: {job.name}."],
            since_ns=round(since_seconds * SECOND),
            page=f"host?{urlencode({'name': host.name})}",
            uuid=uuid,
        )

    if since := holder.fields.get("hang_since_seconds"):
        yield alert("job-hang", f"{host.name} {job_text} hang", since)
    # A server holds its model on purpose, and would get this alert every night.
    if (since := holder.fields.get("idle_since_seconds")) and not is_server(names["command"]):
        key = f"{host.name} {uuid} {job_text} idle"
        yield alert("held-but-idle", key, since, gpu=gpu.tags.get("gpu", ""))


def _owner_text(holder: Point) -> str:
    job = f", job {job_id}" if (job_id := holder.tag("job_id")) else ""
    return f"{holder.tag('user')} ({holder.tag('command')}{job})"


def _changed_at(change: Point | None, health: Health | None) -> int | None:
    """Returns the time of the event, if it is the change to this health."""
    return change.time_ns if change and change.fields["code"] == health else None
