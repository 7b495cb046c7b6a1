"""The checks that `gpumon doctor` makes."""

import contextlib
import time
from collections.abc import Iterator

from gpumon.commands.doctor_billing import check_billing_files, has_billing_files
from gpumon.commands.doctor_messages import check_messages, has_messages
from gpumon.commands.doctor_slurm import check_slurm, has_slurm
from gpumon.commands.doctor_store import check_store
from gpumon.commands.probe import probe_local
from gpumon.config.parsing import shown_url
from gpumon.config.settings import OPTIONS, SECRETS, Settings
from gpumon.health.drains import DrainFiles
from gpumon.model.catalogue import CATALOGUE, GPU
from gpumon.model.checks import NOTE, OK, PROBLEM, Check
from gpumon.model.errors import Failure
from gpumon.model.events import EventKind
from gpumon.model.formats import short_size
from gpumon.model.metric import LEDGER, TICK
from gpumon.model.periods import HOUR, MINUTE, SECOND, Period
from gpumon.model.points import Point
from gpumon.model.states import Health, word
from gpumon.queries.agents import double_counted_hosts, newest_agents, silence_ns
from gpumon.queries.fleet import GpuNow
from gpumon.storage.choice import open_reader
from gpumon.views.health_wording import drain_phrase

SAMPLES, SAMPLE_SECONDS = 3, 20  # the profiling fields need two samples
_LEVELS = {Health.HEALTHY: OK, Health.DEGRADED: NOTE, Health.FAULTY: PROBLEM, None: NOTE}


def run_checks(settings: Settings, sends_test: bool = False) -> dict[str, Iterator[Check]]:
    """Returns the checks by subject. Each check runs only when the iterator reaches it."""
    return {
        "Driver and GPUs": check_gpus(settings),
        "Settings": check_settings(settings),
        **({"Billing": check_billing_files(settings)} if has_billing_files(settings) else {}),
        "Storage": check_store(settings),
        "Daemon": check_daemon(settings),
        **({"Slurm": check_slurm()} if has_slurm() else {}),
        **({"Messages": check_messages(settings, sends_test)} if has_messages(settings) else {}),
    }


def check_gpus(settings: Settings) -> Iterator[Check]:
    found = probe_local(settings, SAMPLES, SAMPLE_SECONDS, is_patient=True)
    host, events, driver_problem, has_daemon = found
    # Without a daemon, a driver fault is also one of the host's problems. One line is enough.
    host_has_driver_fault = host.health and not has_daemon and any(map(_is_driver_fault, events))
    if driver_problem and not host_has_driver_fault:
        yield Check(PROBLEM, driver_problem)
    if not driver_problem and not host.gpus:
        yield Check(PROBLEM, "The driver lists no such GPU. Try nvidia-smi -L.")
    if host.health:
        yield Check(_LEVELS[host.health], f"This machine: {host.fields['host_health_reason']}")
    for fields in [gpu.fields for gpu in host.gpus if "driver_version" in gpu.fields][:1]:
        cuda = fields.get("cuda_version", "unknown")
        yield Check(OK, f"Driver {fields['driver_version']}, CUDA {cuda}")
    drains = {} if settings.demo else DrainFiles(settings).read().drains
    for gpu in host.gpus:
        yield from _check_gpu(gpu, events)
        if order := drains.get(gpu.tags.get("uuid", "")):
            yield Check(NOTE, f"GPU {gpu.tags['gpu']} is {drain_phrase(order.as_fields())}")
    yield from (Check(NOTE, note) for note in host.notes if host.gpus)
    who = "The daemon" if has_daemon and not host.notes else "This user"
    if host.fields.get("kernel_log_readable"):
        yield Check(OK, f"{who} reads Xids from the kernel log")
    elif "kernel_log_readable" in host.fields:
        yield Check(NOTE, f"{who} cannot read the kernel log. docs/health.md says how to allow it")


def _is_driver_fault(event: Point) -> bool:
    """Returns whether the event says that the driver is broken, and not just absent."""
    return event.tag("kind") == EventKind.DRIVER_DOWN and bool(event.fields.get("health"))


def _check_gpu(gpu: GpuNow, events: list[Point]) -> Iterator[Check]:
    fields, index = gpu.fields, gpu.tags["gpu"]
    name = " ".join(filter(None, ("GPU", *map(gpu.tags.get, ("gpu", "model", "uuid")))))
    if not fields["up"]:
        messages = " ".join(each.fields["message"] for each in events if each.tag("gpu") == index)
        yield Check(PROBLEM, f"{name} is down: {fields['health_reason']}. {messages}".strip())
        return
    rows = (row for row in CATALOGUE[GPU].values() if row.name != "gpu_left_asleep")
    readable = [row for row in rows if row.written != LEDGER]
    verdict = "healthy" if gpu.health is Health.HEALTHY else fields["health_reason"]
    if gpu.health:
        verdict = f"{word(gpu.health)}: {verdict}"
    yield Check(_LEVELS[gpu.health], f"{name}: {len(fields)} of {len(readable)} fields, {verdict}")
    missing = [row.name for row in readable if row.written == TICK and row.name not in fields]
    missing += [name for name in ("processes", "xid_errors") if name not in fields]
    if missing:
        yield Check(NOTE, f"GPU {index} does not report {', '.join(missing)}")


def check_settings(settings: Settings) -> Iterator[Check]:
    endpoint = settings.endpoint
    shown: dict[str, object] = {name: getattr(settings, name) for name in OPTIONS}
    shown |= {
        "hostname": settings.labels.host,
        "state_dir": settings.state_folder,
        "gpus": ",".join(sorted(settings.gpus)) or "all",
        "tag": ",".join(f"{key}={value}" for key, value in settings.tags) or None,
    }
    if prices := settings.gpu_hour_price:
        shown["gpu_hour_price"] = ",".join(f"{model}={price:g}" for model, price in prices)
    for name, address in {"web": settings.web, "prometheus": settings.prometheus}.items():
        shown[name] = address and "{}, port {}".format(*address)
    for name, url in {"visdom": settings.visdom, "proxy": settings.proxy}.items():
        shown[name] = url and url.netloc.rpartition("@")[2]  # without the login
    if settings.scrape:
        shown["scrape"] = shown_url(settings.scrape)
    if settings.web_url:
        shown["web_url"] = settings.pages_url
    if endpoint:
        shown |= {"host": endpoint.url, "database": endpoint.database}
    for name, value in shown.items():
        if name in settings.mistakes:
            yield Check(PROBLEM, settings.mistakes[name])
        elif name in settings.origins or value not in (None, False, ()):
            value = "(hidden)" if name in SECRETS else value
            origin = "argument" if settings.is_argument(name) else settings.origins.get(name)
            yield Check(OK, f"{name} = {value}  [{origin or 'default'}]")


def check_daemon(settings: Settings) -> Iterator[Check]:
    """Checks what the daemon on this host has stored about itself."""
    host, now = settings.labels.host, time.time_ns()
    try:
        with contextlib.closing(open_reader(settings, host, timeout=5)) as reader:
            agents = newest_agents(reader, Period(now - HOUR, now + HOUR))
            is_counted_twice = double_counted_hosts(reader, Period(now - 10 * MINUTE, now))
    except Failure:
        where = "the server" if settings.endpoint else "the local history"
        yield Check(NOTE, f"The daemon's reports cannot be read from {where}")
        return
    if not agents:
        yield Check(NOTE, f"No daemon has reported from {host} in the last hour")
    for agent in agents:
        age, fields = now - agent.time_ns, agent.fields
        level = PROBLEM if fields["dropped_points"] else NOTE if age > silence_ns(agent) else OK
        text = (
            f"It reported {max(0, age) / SECOND:.0f} s ago: {fields['gpus_up']} GPUs up,"
            f" {fields['missed_ticks']} ticks missed, {short_size(fields['spool_bytes'])} waiting,"
            f" {fields['dropped_points']} points dropped"
        )
        yield Check(level, f"{text}. Its log says why." if level == PROBLEM else text)
        if reason := fields.get("problem_reason"):
            yield Check(PROBLEM if age <= silence_ns(agent) else NOTE, f"It said: {reason}")
    if is_counted_twice:
        yield Check(
            PROBLEM,
            "Two daemons have booked the same GPU in the last 10 minutes, so time and energy count"
            " twice. Upgrade a daemon of 0.2 or older, mount the host's /run/gpumon into a daemon's"
            " container, and give both the same address for the server. Or stop one of them.",
        )
