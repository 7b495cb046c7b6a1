"""What `gpumon health` finds out and does."""

import contextlib
import os
import time

from gpumon.agent.health import exchange
from gpumon.agent.health.observer import daemons_gpus, daemons_host
from gpumon.config.settings import Settings
from gpumon.health.memory import MACHINE
from gpumon.health.news import pci_address
from gpumon.model.errors import Failure, UsageError
from gpumon.model.gpus import is_selected
from gpumon.model.periods import DAY, local_time
from gpumon.queries.fleet import GpuNow, HostNow, host_now, read_fleet
from gpumon.queries.health import Sheet, stored_board, with_history
from gpumon.sources.system import user_name
from gpumon.storage.choice import open_reader
from gpumon.storage.reader import Reader

LOOK_SECONDS = 3.3  # with the start and the end of the process, under 5 s
QUERY_SECONDS = 10
CLEAR_SECONDS = 10
SILENT_MEMORY_NS = 2 * DAY
ALL = "all"


def this_machine(settings: Settings, system_only: bool = False) -> HostNow:
    """With a daemon that watches every GPU, the driver is left alone."""
    live = [] if settings.demo else _live(system_only)
    if not (whole := [bulletin for bulletin in live if bulletin.covers_all_gpus]):
        from gpumon.agent.look import look_here

        return look_here(settings, 2, LOOK_SECONDS, system_only).host
    gpus = [gpu for gpu in daemons_gpus(whole).values() if is_selected(gpu.tags, settings.gpus)]
    host = host_now(settings.labels.host, whole[0].written_ns, gpus)
    return host._replace(fields=daemons_host(whole))


def stored_host(settings: Settings, name: str) -> HostNow:
    now_ns = time.time_ns()
    with contextlib.closing(open_reader(settings, name, QUERY_SECONDS)) as reader:
        if not (hosts := read_fleet(reader, now_ns, SILENT_MEMORY_NS)):
            raise Failure(
                f"The host {name!r} has stored nothing for 48 hours in {reader.place}, as the"
                f" series {reader.series}. Check --hostname and --series_name."
            )
    host = hosts[0]
    if host.is_silent:
        reason = f"it has been silent since {local_time(host.seen_ns)}"
        return host._replace(fields={"host_health_reason": reason})
    gpus = [gpu for gpu in host.gpus if is_selected(tuple(gpu.tags.items()), settings.gpus)]
    return host._replace(gpus=gpus)


def sheet_of(settings: Settings, host: HostNow, name: str) -> Sheet:
    """`name` is one of the host's GPUs, or the UUID of a board anywhere."""
    now_ns, gpu = time.time_ns(), _find(host, name)
    if not gpu and not name.upper().startswith("GPU-"):
        raise _no_such_gpu(host, name)
    sheet = gpu and Sheet(host.name, gpu, host.seen_ns, gpu.health, notes=host.notes)
    if sheet and "uuid" not in sheet.gpu.tags:
        return sheet._replace(notes=["It has never said who it is, so its past is not known."])
    try:
        with contextlib.closing(open_reader(settings, timeout=QUERY_SECONDS)) as reader:
            uuid = gpu.tags["uuid"] if gpu else f"GPU{name[3:].lower()}"
            if not (sheet := _with_stored_board(sheet, reader, uuid, now_ns)):
                raise UsageError(f"There is no GPU {name!r} here, or in {reader.place}.")
            return with_history(sheet, reader, now_ns)
    except Failure as error:
        if not sheet:
            raise
        return sheet._replace(notes=[*sheet.notes, f"Its past is not known. {error}"])


def clear(settings: Settings, name: str, system_only: bool) -> None:
    """Returns when the daemon, if there is one, has done it."""
    host, live = this_machine(settings, system_only), _live(system_only)
    gpu = _find(host, name)
    if not gpu and name.lower() != ALL:
        raise _no_such_gpu(host, name)
    keys = [each.tags["uuid"] for each in ([gpu] if gpu else host.gpus) if "uuid" in each.tags]
    keys += [] if gpu else [MACHINE]
    if live and os.getuid() not in (0, live[0].user_id):
        raise Failure(
            f"Only root or {user_name(live[0].user_id)}, who runs the daemon, can clear it."
        )
    try:
        asked_ns = exchange.ask_to_clear(keys)
    except OSError as error:
        raise Failure(f"Cannot write to /run/gpumon or /dev/shm: {error.strerror}.") from None
    deadline = time.monotonic() + CLEAR_SECONDS
    while (live := _live(system_only)) and any(
        live[0].records[key].cleared_ns < asked_ns for key in keys if key in live[0].records
    ):
        if time.monotonic() > deadline:
            raise Failure("The daemon has not taken the request up yet. See its log.")
        time.sleep(0.05)


def _live(system_only: bool) -> list[exchange.Bulletin]:
    return [bulletin for bulletin in exchange.read_bulletins(system_only) if bulletin.is_live]


def _find(host: HostNow, name: str) -> GpuNow | None:
    def is_named(gpu: GpuNow) -> bool:
        address = pci_address(gpu.fields.get("pci_bus_id", ""))
        is_uuid = len(name) > len("GPU-") and gpu.tags.get("uuid", "").lower().startswith(
            name.lower()
        )
        names = (gpu.tags.get("gpu"), gpu.fields.get("serial_number"))
        return is_uuid or name in names or (bool(address) and address == pci_address(name))

    # A GPU that is gone can have the index that another has now.
    named = sorted(filter(is_named, host.gpus), key=lambda gpu: -gpu.fields["up"])
    if len(named) > 1 and named[0].fields["up"] == named[1].fields["up"]:
        raise UsageError(f"{name!r} fits more than one GPU. Give its whole UUID.")
    return next(iter(named), None)


def _no_such_gpu(host: HostNow, name: str) -> UsageError:
    indices = ", ".join(gpu.tags["gpu"] for gpu in host.gpus) or "none"
    return UsageError(
        f"There is no GPU {name!r} on {host.name}, which has: {indices}. Give an index or a UUID."
    )


def _with_stored_board(sheet: Sheet | None, reader: Reader, uuid: str, now_ns: int) -> Sheet | None:
    """For a board that is down or elsewhere, its names and counters as they last were."""
    if sheet and "driver_version" in sheet.gpu.fields:
        return sheet
    if not (board := stored_board(reader, uuid, now_ns)):
        return sheet
    if not sheet:
        place = reader.where({"host": [board.tag("host") or ""]})
        for host in read_fleet(place, now_ns, SILENT_MEMORY_NS):
            if gpu := _find(host, uuid):
                sheet = Sheet(host.name, gpu, host.seen_ns, gpu.health)
    if not sheet:
        gpu = GpuNow(dict(board.tags), board.fields, [])
        return Sheet(gpu.tags.get("host", ""), gpu, board.time_ns, None)
    return sheet._replace(gpu=sheet.gpu._replace(fields=board.fields | sheet.gpu.fields))
