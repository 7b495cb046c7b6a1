"""The checks that `gpumon doctor` makes."""

import contextlib
import os
import time
from collections.abc import Iterator

from gpumon.commands.doctor_messages import check_messages, has_messages
from gpumon.commands.probe import probe_local
from gpumon.config.settings import OPTIONS, SECRETS, Endpoint, Settings
from gpumon.model.catalogue import CATALOGUE, GPU
from gpumon.model.checks import NOTE, OK, PROBLEM, Check
from gpumon.model.errors import Failure
from gpumon.model.events import EventKind
from gpumon.model.formats import short_size
from gpumon.model.metric import LEDGER, TICK
from gpumon.model.periods import HOUR, MINUTE, SECOND, Period
from gpumon.model.points import Point
from gpumon.model.states import Health, word
from gpumon.queries import deduplication
from gpumon.queries.agents import double_counted_hosts, newest_agents, silence_ns
from gpumon.queries.fleet import GpuNow, read_fleet
from gpumon.storage.choice import open_reader, service_folder
from gpumon.storage.influx import admin
from gpumon.storage.influx.server import Server
from gpumon.storage.influx.spool import backlog_bytes, spool_folder
from gpumon.storage.reader import ReadFault, Reduce
from gpumon.storage.sqlite.writer import HistoryWriter

MAX_SKEW_SECONDS = 5
SAMPLES, SAMPLE_SECONDS = 3, 20  # the profiling fields need two samples
_LEVELS = {Health.HEALTHY: OK, Health.DEGRADED: NOTE, Health.FAULTY: PROBLEM, None: NOTE}


def run_checks(settings: Settings, sends_test: bool = False) -> dict[str, Iterator[Check]]:
    """Returns the checks by subject. Each check runs only when the iterator reaches it."""
    return {
        "Driver and GPUs": check_gpus(settings),
        "Settings": check_settings(settings),
        "Storage": check_store(settings),
        "Daemon": check_daemon(settings),
        **({"Messages": check_messages(settings, sends_test)} if has_messages(settings) else {}),
    }


def check_gpus(settings: Settings) -> Iterator[Check]:
    host, events, driver_problem, has_daemon = probe_local(settings, SAMPLES, SAMPLE_SECONDS)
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
    for gpu in host.gpus:
        yield from _check_gpu(gpu, events)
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
        yield Check(
            PROBLEM, f"{name} does not answer: {fields['health_reason']}. {messages}".strip()
        )
        return
    readable = [row for row in CATALOGUE[GPU].values() if row.written != LEDGER]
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
    if settings.web_url:
        shown["web_url"] = settings.pages_url
    if endpoint:
        shown |= {"host": endpoint.url, "database": endpoint.database}
    for name, value in shown.items():
        if name in settings.origins or value not in (None, False, ()):
            value = "(hidden)" if name in SECRETS else value
            origin = "argument" if settings.is_argument(name) else settings.origins.get(name)
            yield Check(OK, f"{name} = {value}  [{origin or 'default'}]")


def check_store(settings: Settings) -> Iterator[Check]:
    try:
        if endpoint := settings.endpoint:
            yield from _check_spool(settings, endpoint)
            with contextlib.closing(Server(endpoint, timeout=5)) as server:
                identity = admin.identify(server)
                checks = list(_check_server(server, identity, settings.has_shared_login))
            yield from checks
            if checks[-1].level == OK:
                yield _check_read(settings)
            if identity.kind == admin.VICTORIA:
                yield from _check_deduplication(settings, endpoint)
        else:
            history = HistoryWriter(settings.state_folder, settings.labels, settings.history_limit)
            history.close(0)
            yield Check(OK, f"No server is set, so points go to {history.status().destination}")
            if folder := service_folder(settings):
                yield Check(OK, f"The service keeps its own history in {folder}")
    except Failure as error:
        yield Check(PROBLEM, str(error))


def _check_spool(settings: Settings, endpoint: Endpoint) -> Iterator[Check]:
    folder = spool_folder(settings.state_folder, endpoint)
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        yield Check(PROBLEM, f"Cannot write a spool under {nearest}. Use another --state_dir.")
    elif waiting := backlog_bytes(folder):
        yield Check(NOTE, f"{short_size(waiting)} wait in {folder}. A running gpumon sends them.")
    else:
        yield Check(OK, "No backlog waits in the spool")


def _check_server(server: Server, identity: admin.Identity, is_shared: bool) -> Iterator[Check]:
    endpoint = server.endpoint
    yield Check(OK, f"{endpoint.url} is {identity.kind} {identity.version}".rstrip())
    if identity.clock is not None:
        skew = time.time() - (identity.clock + 0.5)  # the server's time is rounded down
        if abs(skew) > MAX_SKEW_SECONDS:
            yield Check(PROBLEM, f"This clock is {skew:+.0f} s off the server's. Set up NTP.")
        else:
            yield Check(OK, f"The two clocks agree within {MAX_SKEW_SECONDS} s")
    if identity.kind == admin.PROMETHEUS or "/select/" in endpoint.url:
        yield Check(OK, "This address is for reading; no daemon can write to it")
        return
    if identity.generation == "3":  # any write would create the database
        yield Check(OK, "The token is accepted")
        return
    reply = server.write([])  # tests the login and the permission, and stores nothing
    answer = server.explain(reply)
    if admin.is_vmauth_refusal(reply):
        reply = reply._replace(status=403)
    if reply.status == 204 or (reply.status == 400 and identity.generation == "2"):
        yield Check(OK, f"The login is accepted, and may write to {endpoint.database}")
    elif reply.status == 401:
        yield Check(PROBLEM, f"The login is refused ({answer}). {endpoint.login_remedy}")
    elif reply.status == 403 and is_shared:
        yield Check(OK, "This machine's login may only read, so your runs go to your own history")
    elif reply.status == 403:
        yield Check(
            PROBLEM,
            f"This user may not write ({answer}). Ask an admin for the right."
            f" {endpoint.login_origin}",
        )
    elif reply.status == 404 and identity.generation:
        yield _missing_database(server, identity)
    else:
        yield Check(PROBLEM, server.refusal(reply, "Check the URL's port and path."))


def _check_read(settings: Settings) -> Check:
    """Tries the queries of `top`, and one query of `report`."""
    now_ns, wanted = time.time_ns(), {"seconds": Reduce("sum", "interval_seconds")}
    try:
        with contextlib.closing(open_reader(settings, settings.labels.host, timeout=10)) as reader:
            read_fleet(reader, now_ns, MINUTE)
            reader.reduce(GPU, wanted, Period(now_ns - MINUTE, now_ns), ["uuid"])
    except Failure as error:
        is_expected = error.cause in (ReadFault.NO_PERMISSION, ReadFault.NO_DATABASE)
        return Check(NOTE if is_expected else PROBLEM, f"top and report cannot read it: {error}")
    return Check(OK, "top and report can read it")


def _check_deduplication(settings: Settings, endpoint: Endpoint) -> Iterator[Check]:
    """Asks for the server's flags. A cluster or a proxy hides them, so the points are read too."""
    is_thinned = False
    with (
        contextlib.suppress(Failure),  # the check of reading reports this
        contextlib.closing(open_reader(settings, timeout=10)) as reader,
    ):
        if not reader.keeps_events:
            return  # the server scrapes counters, which deduplication does not harm
        is_thinned = deduplication.drops_recent_points(reader, time.time_ns())
    flag = admin.harmful_deduplication(endpoint)
    if flag or is_thinned:
        sign = f"It runs with {flag}" if flag else "Points are missing among the newest"
        text = f"The server drops points that reports need. {sign}. {deduplication.REMEDY}"
        yield Check(PROBLEM, text)


def _missing_database(server: Server, identity: admin.Identity) -> Check:
    missing = f"The database {server.endpoint.database} does not exist"
    origin = server.endpoint.database_origin
    if identity.generation == "1":
        try:
            server.query("SHOW USERS")  # needs admin rights, as CREATE DATABASE does
        except Failure:
            return Check(
                PROBLEM, f"{missing}, and this user may not create it. Ask an admin. {origin}"
            )
    return Check(NOTE, f"{missing} yet; gpumon creates it when it starts. {origin}")


def check_daemon(settings: Settings) -> Iterator[Check]:
    """Checks what the daemon on this host has stored about itself."""
    host, now = settings.labels.host, time.time_ns()
    try:
        with contextlib.closing(open_reader(settings, host, timeout=5)) as reader:
            agents = newest_agents(reader, Period(now - HOUR, now + HOUR))
            is_counted_twice = double_counted_hosts(reader, Period(now - 10 * MINUTE, now))
    except Failure:
        where = "this server with this login" if settings.endpoint else "the local history"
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
            "Two daemons with different settings have recorded the same GPU in the last 10 minutes,"
            " so time and energy count twice. Stop one, or give it another --series_name.",
        )
