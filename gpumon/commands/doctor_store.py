"""The checks that `gpumon doctor` makes of the store."""

import contextlib
import os
import time
from collections.abc import Iterator

from gpumon.commands.doctor_logins import check_logins_are_enforced, is_for_reading
from gpumon.commands.setup import store, units
from gpumon.config.settings import Endpoint, Settings, load_settings
from gpumon.config.shared import SERVICE_FILE, system_path
from gpumon.model.catalogue import GPU
from gpumon.model.checks import NOTE, OK, PROBLEM, Check
from gpumon.model.errors import Failure
from gpumon.model.formats import short_size
from gpumon.model.periods import MINUTE, Period
from gpumon.queries import deduplication
from gpumon.queries.fleet import read_fleet
from gpumon.storage.choice import open_reader, service_folder
from gpumon.storage.influx import admin
from gpumon.storage.influx.server import Server
from gpumon.storage.influx.spool import backlog_bytes, spool_folder
from gpumon.storage.reader import ReadFault, Reduce
from gpumon.storage.sqlite.writer import HistoryWriter

MAX_SKEW_SECONDS = 5


def check_store(settings: Settings) -> Iterator[Check]:
    try:
        if endpoint := settings.endpoint:
            yield from _check_spool(settings, endpoint)
            with contextlib.closing(Server(endpoint, timeout=5)) as server:
                identity = _identify(server)
                yield from _check_identity(endpoint, identity)
                yield (write := _check_write(server, identity, settings.has_shared_login))
            yield from check_logins_are_enforced(endpoint, identity)
            if write.level == OK:
                yield _check_read(settings)
            if identity.kind == admin.VICTORIA:
                yield from _check_deduplication(settings, endpoint)
        else:
            history = HistoryWriter(settings.state_folder, settings.labels, settings.history_limit)
            history.close(0)
            own = history.status().destination
            if folder := service_folder(settings):
                yield Check(OK, f"No server is set, so the service keeps its history in {folder}")
                yield Check(OK, f"Your own runs and recordings go to {own}")
            else:
                yield Check(OK, f"No server is set, so points go to {own}")
    except Failure as error:
        yield Check(PROBLEM, str(error))


def _identify(server: Server) -> admin.Identity:
    """If the store is the one that setup made on this machine, a failure names its service."""
    try:
        return admin.identify(server)
    except Failure as error:
        if not store.is_own(server.endpoint):
            raise
        state = (
            "runs"
            if units.is_active(units.STORE)
            else f"is not running: start it with `systemctl start {units.STORE}`"
        )
        text = f"{error} This machine's store is {units.STORE}, which {state}."
        raise Failure(f"{text} {units.log_hint(units.STORE)}", error.cause) from None


def _check_spool(settings: Settings, endpoint: Endpoint) -> Iterator[Check]:
    folder = spool_folder(settings.state_folder, endpoint)
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        yield Check(PROBLEM, f"Cannot write a spool under {nearest}. Use another --state_dir.")
    elif waiting := backlog_bytes(folder):
        yield Check(NOTE, f"{short_size(waiting)} wait in {folder}. A running gpumon sends them.")
    else:
        yield Check(OK, "No backlog waits in the spool")


def _check_identity(endpoint: Endpoint, identity: admin.Identity) -> Iterator[Check]:
    yield Check(OK, f"{endpoint.url} is {identity.kind} {identity.version}".rstrip())
    if identity.clock is not None:
        skew = time.time() - (identity.clock + 0.5)  # the server's time is rounded down
        if abs(skew) > MAX_SKEW_SECONDS:
            yield Check(PROBLEM, f"This clock is {skew:+.0f} s off the server's. Set up NTP.")
        else:
            yield Check(OK, f"The two clocks agree within {MAX_SKEW_SECONDS} s")


def _check_write(server: Server, identity: admin.Identity, is_shared: bool) -> Check:
    endpoint = server.endpoint
    if is_for_reading(endpoint, identity):
        return Check(OK, "This address is for reading; no daemon can write to it")
    if identity.generation == "3":  # any write would create the database
        return Check(OK, "The token is accepted")
    reply = server.write([])  # tests the login and the permission, and stores nothing
    answer = server.explain(reply)
    if admin.is_vmauth_refusal(reply):
        reply = reply._replace(status=403)
    if reply.status == 204 or (reply.status == 400 and identity.generation == "2"):
        return Check(OK, f"The login is accepted, and may write to {endpoint.database}")
    if reply.status == 401:
        return Check(PROBLEM, f"The login is refused ({answer}). {endpoint.login_remedy}")
    if reply.status == 403 and is_shared:
        return Check(OK, "This machine's login may only read, so your runs go to your own history")
    if reply.status == 403:
        return Check(
            PROBLEM,
            f"This user may not write ({answer}). Ask an admin for the right."
            f" {endpoint.login_origin}",
        )
    if reply.status == 404 and identity.generation:
        return _missing_database(server, identity)
    return Check(PROBLEM, server.refusal(reply, "Check the URL's port and path."))


def _check_read(settings: Settings) -> Check:
    """Tries the queries of `top`, and one query of `report`."""
    now_ns, wanted = time.time_ns(), {"seconds": Reduce("sum", "interval_seconds")}
    try:
        with contextlib.closing(open_reader(settings, settings.labels.host, timeout=10)) as reader:
            read_fleet(reader, now_ns, MINUTE)
            reader.reduce(GPU, wanted, Period(now_ns - MINUTE, now_ns), ["uuid"])
    except Failure as error:
        if error.cause is ReadFault.NO_PERMISSION and (users := _users_settings(settings)):
            return _check_read(users)
        return Check(PROBLEM, f"top and report cannot read it: {error}")
    return Check(OK, "top and report can read it")


def _users_settings(settings: Settings) -> Settings | None:
    """If these are the service's settings, returns those of the users, who have their own login."""
    origins = [settings.origins.get(name) for name in ("password", "token")]
    if not any(origin and origin.path == system_path(SERVICE_FILE) for origin in origins):
        return None
    users = load_settings(env_file=os.devnull)
    return users if repr(users.endpoint) == repr(settings.endpoint) else None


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
    flags = admin.deduplication_flags(endpoint)
    flag = next((each for each in flags or () if not each.endswith("=1ms")), None)
    if flag or is_thinned:
        sign = f"It runs with {flag}" if flag else "Points are missing among the newest"
        text = f"The server drops points that reports need. {sign}. {deduplication.REMEDY}"
        yield Check(PROBLEM, text)
    elif flags == []:
        text = "The server keeps a point that is sent twice, so a lost reply is billed twice."
        yield Check(NOTE, f"{text} {deduplication.REMEDY}")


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
    return Check(PROBLEM, f"{missing}, so top cannot read it. The daemon creates it. {origin}")
