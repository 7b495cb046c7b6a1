"""What `gpumon doctor` looks at."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from gpumon.agent.recorder import Recorder
from gpumon.config.settings import OPTIONS, Endpoint, Settings
from gpumon.health.rules import FAULTY
from gpumon.model.catalogue import CATALOGUE, GPU, LEDGER, TICK
from gpumon.model.errors import Failure
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point
from gpumon.outputs.latest import Latest, Snapshot
from gpumon.queries.agents import double_counted_hosts, newest_agents, silence_ns
from gpumon.storage.choice import open_reader
from gpumon.storage.influx import admin
from gpumon.storage.influx.server import LOGIN_REMEDY, Server
from gpumon.storage.influx.spool import backlog_bytes, spool_folder
from gpumon.storage.sqlite.writer import HistoryWriter

OK, NOTE, PROBLEM = "ok", "note", "PROBLEM"
MAX_SKEW_SECONDS = 5
SAMPLE_SECONDS = 10


class Check(NamedTuple):
    level: str
    text: str


def examine(settings: Settings) -> dict[str, Iterator[Check]]:
    """By subject. Each check is made when it is read."""
    return {
        "Driver and GPUs": check_gpus(settings),
        "Settings": check_settings(settings),
        "Storage": check_store(settings),
        "Daemon": check_daemon(settings),
    }


def check_gpus(settings: Settings) -> Iterator[Check]:
    snapshot, driver_fault = _sample(settings)
    gpus = snapshot.of(GPU)
    if driver_fault or not gpus:
        yield Check(PROBLEM, driver_fault or "The driver lists no such GPU. Try nvidia-smi -L.")
    for fields in [gpu.fields for gpu in gpus if "driver_version" in gpu.fields][:1]:
        cuda = fields.get("cuda_version", "unknown")
        yield Check(OK, f"Driver {fields['driver_version']}, CUDA {cuda}")
    for gpu in sorted(gpus, key=lambda gpu: int(gpu.tag("gpu") or 0)):
        yield from _check_gpu(gpu, snapshot)


def _sample(settings: Settings) -> tuple[Snapshot, str | None]:
    latest = Latest()
    recorder = Recorder(settings, sinks=[latest])
    recorder.start()
    if recorder.subscription.sampled.wait(SAMPLE_SECONDS):
        time.sleep(0.2)  # profiling needs a second sample, which `stop` takes
    recorder.stop()
    return latest.snapshot, recorder.connection.problem.message if recorder.connection else None


def _check_gpu(gpu: Point, snapshot: Snapshot) -> Iterator[Check]:
    fields = gpu.fields
    name = " ".join(filter(None, ("GPU", gpu.tag("gpu"), gpu.tag("model"), gpu.tag("uuid"))))
    if not fields["up"]:
        events = (e for e in snapshot.events if e.tag("gpu") == gpu.tag("gpu"))
        reason = " ".join(event.fields["message"] for event in events)
        yield Check(PROBLEM, f"{name} does not answer. {reason} See dmesg for an Xid.")
        return
    readable = [row for row in CATALOGUE[GPU].values() if row.written != LEDGER]
    summary = f"{name}: {len(fields)} of {len(readable)} fields"
    if health := fields.get("health"):
        yield Check(PROBLEM if health == FAULTY else NOTE, f"{summary}; {fields['health_reason']}")
    else:
        yield Check(OK, f"{summary}, healthy")
    lacking = [row.name for row in readable if row.written == TICK and row.name not in fields]
    lacking += [name for name in ("processes", "xid_errors") if name not in fields]
    if lacking:
        yield Check(NOTE, f"GPU {gpu.tag('gpu')} does not report {', '.join(lacking)}")


def check_settings(settings: Settings) -> Iterator[Check]:
    endpoint = settings.endpoint
    shown: dict[str, object] = {name: getattr(settings, name) for name in OPTIONS}
    shown |= {
        "hostname": settings.labels.host,
        "state_dir": settings.state_folder,
        "gpus": ",".join(sorted(settings.gpus)) or "all",
        "tag": ",".join(f"{key}={value}" for key, value in settings.tags) or None,
    }
    if settings.visdom:  # without its login
        shown["visdom"] = settings.visdom.netloc.rpartition("@")[2]
    if endpoint:
        shown |= {"host": endpoint.url, "database": endpoint.database}
    for name, value in shown.items():
        if name in settings.origins or value not in (None, False):
            value = "(hidden)" if name in ("password", "token") else value
            yield Check(OK, f"{name} = {value}  [{settings.origins.get(name, 'default')}]")


def check_store(settings: Settings) -> Iterator[Check]:
    try:
        if endpoint := settings.endpoint:
            yield from _check_spool(settings, endpoint)
            yield from _check_server(Server(endpoint, timeout=5))
        else:
            history = HistoryWriter(settings.state_folder, settings.labels, settings.history_limit)
            history.close(0)
            yield Check(OK, f"No server is set, so points go to {history.status().destination}")
    except Failure as error:
        yield Check(PROBLEM, str(error))


def _check_spool(settings: Settings, endpoint: Endpoint) -> Iterator[Check]:
    folder = spool_folder(settings.state_folder, endpoint)
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        yield Check(PROBLEM, f"Cannot write a spool under {nearest}. Use another --state_dir.")
    elif waiting := backlog_bytes(folder):
        yield Check(NOTE, f"{waiting:,} bytes wait in {folder}. A running gpumon sends them.")
    else:
        yield Check(OK, "No backlog waits in the spool")


def _check_server(server: Server) -> Iterator[Check]:
    identity, endpoint = admin.identify(server), server.endpoint
    yield Check(OK, f"{endpoint.url} is {identity.kind} {identity.version}".rstrip())
    if identity.clock is not None:
        skew = time.time() - 0.5 - identity.clock
        if abs(skew) > MAX_SKEW_SECONDS:
            yield Check(PROBLEM, f"This clock is {skew:+.0f} s off the server's. Set up NTP.")
        else:
            yield Check(OK, f"The two clocks agree within {MAX_SKEW_SECONDS} s")
    reply = server.write([])  # proves the login and the right, and stores nothing
    answer = server.explain(reply)
    if reply.status == 204 or (reply.status == 400 and identity.generation in ("2", "3")):
        yield Check(OK, f"The login is accepted, and may write to {endpoint.database}")
    elif reply.status == 401:
        yield Check(PROBLEM, f"The login is refused ({answer}). {LOGIN_REMEDY}")
    elif reply.status == 403:
        yield Check(PROBLEM, f"This user may not write ({answer}). Ask an admin for the right.")
    elif reply.status == 404 and identity.generation:
        yield _missing_database(server, identity)
    else:
        yield Check(PROBLEM, f"A write gets {answer}. Check the URL's port and path.")


def _missing_database(server: Server, identity: admin.Identity) -> Check:
    missing = f"The database {server.endpoint.database} does not exist"
    if identity.generation == "1":
        try:
            server.query("SHOW USERS")  # like CREATE DATABASE, for admins alone
        except Failure:
            return Check(PROBLEM, f"{missing}, and this user may not create it. Ask an admin.")
    return Check(NOTE, f"{missing} yet; gpumon creates it when it starts")


def check_daemon(settings: Settings) -> Iterator[Check]:
    """From what the daemon on this host has stored about itself."""
    host, now = settings.labels.host, time.time_ns()
    try:
        with contextlib.closing(open_reader(settings, host, timeout=5)) as reader:
            agents = newest_agents(reader, Period(now - 3600 * SECOND, now + 3600 * SECOND))
            is_doubled = double_counted_hosts(reader, Period(now - 600 * SECOND, now))
    except Failure:
        where = "this server with this login" if settings.endpoint else "the local history"
        yield Check(NOTE, f"Its reports cannot be read back from {where}")
        return
    if not agents:
        yield Check(NOTE, f"None has reported from {host} in the last hour")
    for agent in agents:
        age, fields = now - agent.time_ns, agent.fields
        level = PROBLEM if fields["dropped_points"] else NOTE if age > silence_ns(agent) else OK
        text = (
            f"It reported {max(0, age) / SECOND:.0f} s ago: {fields['gpus_up']} GPUs up,"
            f" {fields['missed_ticks']} ticks missed, {fields['spool_bytes']:,} bytes waiting,"
            f" {fields['dropped_points']} points dropped"
        )
        yield Check(level, f"{text}. Its log says why." if level == PROBLEM else text)
    if is_doubled:
        yield Check(
            PROBLEM,
            "Two daemons with different settings have recorded the same GPU in the last 10 minutes,"
            " so time and energy count twice. Stop one, or give it another --series_name.",
        )
