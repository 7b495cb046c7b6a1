"""Opens the store that the settings name. A store's modules are imported only if it is used."""

import contextlib
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpumon.config.settings import Endpoint, Settings
from gpumon.model.catalogue import AGENT, GPU
from gpumon.model.errors import Failure, UsageError
from gpumon.model.periods import DAY, Period
from gpumon.storage.reader import Reader, Reduce
from gpumon.storage.store import Store

if TYPE_CHECKING:
    from gpumon.storage.influx.server import ServerPool

# How long a query may take: for a report, for the current state of the fleet, and for one host.
QUERY_SECONDS, FLEET_QUERY_SECONDS, QUICK_QUERY_SECONDS = 300.0, 20.0, 10.0
PROBE_SECONDS = 2.0  # for the test of whether a login can write


def open_store(settings: Settings) -> Store:
    if endpoint := settings.endpoint:
        from gpumon.storage.influx.writer import InfluxWriter

        return InfluxWriter(settings, endpoint)
    from gpumon.storage.sqlite.writer import HistoryWriter

    return HistoryWriter(settings.state_folder, settings.labels, settings.history_limit)


def open_own_store(settings: Settings) -> Store:
    """Opens the store for a user's own run.

    With the machine's shared login, the run goes to the user's local history unless a test write
    succeeds.
    """
    if settings.has_shared_login and not _login_can_write(settings):
        settings = replace(settings, host=None, database=None)
    return open_store(settings)


def _login_can_write(settings: Settings) -> bool:
    from gpumon.storage.influx.server import Server

    assert settings.endpoint
    server = Server(settings.endpoint, PROBE_SECONDS)
    with contextlib.closing(server), contextlib.suppress(Failure):
        return server.write([]).status in (204, 400)  # some servers refuse an empty write
    return False


def open_reader(
    settings: Settings,
    host: str | None = None,
    timeout: float = QUERY_SECONDS,
    period: Period | None = None,
) -> Reader:
    """Opens a reader of all hosts, or of one. `period` helps to choose between local histories."""
    reader: Reader
    if endpoint := settings.endpoint:
        reader = _server_reader(endpoint, settings.labels.series, timeout)
        if settings.has_shared_login:
            reader.own_history = _own_history(settings)
    else:
        reader = _local_history(settings, period or Period(time.time_ns() - DAY, time.time_ns()))
    return reader if host is None else reader.where({"host": [host]})


def _server_reader(endpoint: Endpoint, series: str, timeout: float) -> Reader:
    from gpumon.storage.influx.admin import query_url
    from gpumon.storage.influx.server import ServerPool

    servers = ServerPool(endpoint._replace(url=query_url(endpoint.url)), timeout)
    try:
        return _reader_of(servers, series)
    except BaseException:
        servers.close()
        raise


def _reader_of(servers: "ServerPool", series: str) -> Reader:
    """Asks the server what it is, and returns the reader for that kind of server."""
    from gpumon.storage.influx import admin

    with servers.borrow() as server:
        identity = admin.identify(server)
    if identity.kind not in (admin.VICTORIA, admin.PROMETHEUS):
        from gpumon.storage.influx.reader import InfluxReader

        return InfluxReader(servers, series, identity.generation)
    from gpumon.storage.promql.scraped import ScrapedReader
    from gpumon.storage.promql.victoria import VictoriaReader

    scraped = ScrapedReader(servers, series, identity.kind == admin.VICTORIA)
    if identity.kind == admin.PROMETHEUS:
        return scraped
    written = VictoriaReader(servers, series)
    return scraped if not written.has_points() and scraped.has_points() else written


def service_folder(settings: Settings) -> Path | None:
    """Returns the state folder of this machine's service, unless the user has named a folder."""
    folder = None if settings.state_dir else settings.service_folder
    return folder if folder and os.path.lexists(folder) else None


def _own_history(settings: Settings) -> Reader | None:
    from gpumon.storage.sqlite.reader import HistoryReader

    try:
        return HistoryReader(settings.state_folder, settings.labels.series)
    except UsageError:  # no home folder
        return None


def _local_history(settings: Settings, period: Period) -> Reader:
    """Opens the service's history or the user's own, whichever has more of the period.

    Reading both would count the same time twice.
    """
    from gpumon.storage.sqlite.database import FILE_NAME
    from gpumon.storage.sqlite.reader import HistoryReader

    folder, series = service_folder(settings), settings.labels.series
    if not folder:
        return HistoryReader(settings.state_folder, series)
    own, service = _own_history(settings), HistoryReader(folder, series)
    if not os.access(folder / FILE_NAME, os.R_OK):
        own = own or HistoryReader(settings.state_folder, series)
        if not os.access(folder, os.X_OK) or os.path.exists(folder / FILE_NAME):
            own.remark = f"The service's history in {folder} is private; ask the admin."
        return own
    own_seconds = _accounted_seconds(own, period) if own else 0
    if own and own_seconds and own_seconds > _accounted_seconds(service, period):
        own.remark = "This is your own history, which has more of the period than the service's."
        return own
    service.own_history = own
    return service


def _accounted_seconds(reader: Reader, period: Period) -> float:
    """Returns the GPU time that a daemon has recorded in the period."""
    # Only daemons record GPU time, and looking for a daemon's points is faster than the sum.
    if not reader.tag_values(AGENT, "host", period):
        return 0
    sums = reader.reduce(GPU, {"seconds": Reduce("sum", "interval_seconds")}, period, [])
    return sum(each.fields.get("seconds", 0) for each in sums)
