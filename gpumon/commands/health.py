"""What `gpumon health` finds out and does."""

import contextlib
import os
import time

from gpumon.config.settings import Settings
from gpumon.health import status_file
from gpumon.health.client import reported_gpus, reported_host, users_who_may_clear
from gpumon.health.fault_store import MACHINE
from gpumon.model.errors import Failure
from gpumon.model.gpus import is_selected
from gpumon.model.states import word
from gpumon.queries.board import (
    BoardReport,
    current_board_report,
    find_gpu,
    full_board_report,
    is_uuid,
    no_such_gpu,
    with_stored_names,
)
from gpumon.queries.fleet import SILENT_MEMORY_NS, HostNow, host_now, only_gpus, read_fleet
from gpumon.queries.health import as_judged
from gpumon.sources.system import user_name
from gpumon.storage.choice import QUICK_QUERY_SECONDS, open_reader

LOOK_SECONDS = 3.3  # with the start and the end of the process, under 5 s
CLEAR_SECONDS = 10
ALL = "all"


def this_machine(settings: Settings, system_only: bool = False) -> HostNow:
    """With a daemon that watches every GPU, the driver is left alone."""
    live = [] if settings.demo else _live(system_only)
    if not (whole := [bulletin for bulletin in live if bulletin.covers_all_gpus]):
        from gpumon.commands.probe import probe_local

        return probe_local(settings, 2, LOOK_SECONDS, system_only).host
    gpus = [gpu for gpu in reported_gpus(whole).values() if is_selected(gpu.tags, settings.gpus)]
    host = host_now(settings.labels.host, whole[0].written_ns, gpus)
    notes = [] if whole[0].gpus else _last_words(whole[0])
    return host._replace(fields=reported_host(whole), notes=notes)


def _last_words(bulletin: status_file.HealthStatus) -> list[str]:
    """Of a daemon that has let go of the driver, and so cannot see a reset."""
    return [
        f"GPU {dict(record.tags)['gpu']} was {word(record.health)} when last seen: {record.reason}."
        for record in bulletin.records.values()
        if record.tags and record.problems
    ]


def stored_host(settings: Settings, name: str) -> HostNow:
    now_ns = time.time_ns()
    with contextlib.closing(open_reader(settings, name, QUICK_QUERY_SECONDS)) as reader:
        if not (hosts := read_fleet(reader, now_ns, SILENT_MEMORY_NS)):
            raise Failure(
                f"The host {name!r} has stored nothing for 48 hours in {reader.place}, as the"
                f" series {reader.series}. Check --hostname and --series_name."
            )
    return as_judged(only_gpus(hosts[0], settings.gpus))


def board_report(settings: Settings, host: HostNow, name: str) -> BoardReport:
    """`name` is one of the host's GPUs, or the UUID of a board anywhere."""
    host = _with_names(settings, host, name)
    sheet = current_board_report(host, name)
    try:
        with contextlib.closing(open_reader(settings, timeout=QUICK_QUERY_SECONDS)) as reader:
            return full_board_report(reader, sheet, name, time.time_ns())
    except Failure as error:
        if not sheet:
            raise
        return sheet._replace(notes=[*sheet.notes, f"Its past is not known. {error}"])


def _with_names(settings: Settings, host: HostNow, name: str) -> HostNow:
    """A GPU that is lost, or read from the store, lacks its PCI address and serial number."""
    if find_gpu(host, name) or is_uuid(name):
        return host
    with (
        contextlib.suppress(Failure),
        contextlib.closing(open_reader(settings, timeout=QUICK_QUERY_SECONDS)) as reader,
    ):
        return with_stored_names(reader, host, time.time_ns())
    return host


def clear(settings: Settings, name: str, system_only: bool) -> None:
    """Returns when the daemon, if there is one, has done it."""
    keys = _keys_to_clear(settings, this_machine(settings, system_only), name)
    bulletins = status_file.read_statuses(system_only)
    live = [bulletin for bulletin in bulletins if bulletin.is_live]
    allowed = {live[0].user_id} if live else users_who_may_clear(bulletins)
    if os.getuid() not in (0, *allowed):
        owner = f" or {user_name(max(allowed))}" if max(allowed) else ""
        raise Failure(f"Only root{owner}, who runs the daemon, can clear it.")
    try:
        asked_ns = status_file.ask_to_clear(keys)
    except OSError as error:
        raise Failure(f"Cannot write to /run/gpumon or /dev/shm: {error.strerror}.") from None
    deadline = time.monotonic() + CLEAR_SECONDS
    while (live := _live(system_only)) and any(
        live[0].records[key].cleared_ns < asked_ns for key in keys if key in live[0].records
    ):
        if time.monotonic() > deadline:
            raise Failure("The daemon has not taken the request up yet. See its log.")
        time.sleep(0.05)


def _keys_to_clear(settings: Settings, host: HostNow, name: str) -> list[str]:
    if name.lower() == ALL:
        return [*(gpu.tags["uuid"] for gpu in host.gpus if "uuid" in gpu.tags), MACHINE]
    if not (gpu := find_gpu(_with_names(settings, host, name), name)):
        raise no_such_gpu(host, name)
    return [gpu.tags["uuid"]] if "uuid" in gpu.tags else []


def _live(system_only: bool) -> list[status_file.HealthStatus]:
    return [bulletin for bulletin in status_file.read_statuses(system_only) if bulletin.is_live]
