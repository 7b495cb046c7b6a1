"""All that is known of one board, for its vendor."""

from collections.abc import Sequence
from typing import NamedTuple

from gpumon.health.rules import MAX_REMAPPED_ROWS, MAX_RETIRED_PAGES
from gpumon.model.catalogue import GPU, GPU_TAGS
from gpumon.model.errors import UsageError
from gpumon.model.events import FAULT_KINDS, EventKind
from gpumon.model.periods import DAY, Period
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.queries import events
from gpumon.queries.events import FaultRecord
from gpumon.queries.fleet import SILENT_MEMORY_NS, GpuNow, HostNow, read_fleet
from gpumon.queries.health import MAX_EVENTS
from gpumon.sources.pci import pci_address
from gpumon.storage.reader import Reader, Reduce

SHEET_NAMES = ("serial_number", "pci_bus_id", "vbios_version", "driver_version")
# Title, the fields to add up, and the value from which NVIDIA has the board replaced.
_COUNTERS = (
    ("Rows remapped after uncorrected errors", ("remapped_uncorrected_rows",), MAX_REMAPPED_ROWS),
    ("Rows remapped after corrected errors", ("remapped_corrected_rows",), None),
    ("Failed row remapping", ("remap_failed",), 1),
    ("Retired pages", ("retired_single_bit_pages", "retired_double_bit_pages"), MAX_RETIRED_PAGES),
    ("Unrepairable memory", ("memory_unrepairable",), 1),
    ("SRAM errors over the threshold", ("sram_threshold_exceeded",), 1),
    ("Uncorrected ECC errors", ("ecc_uncorrected_lifetime_errors",), None),
    ("Corrected ECC errors", ("ecc_corrected_lifetime_errors",), None),
)
_COUNTER_FIELDS = [name for _, names, _ in _COUNTERS for name in names]
_PLACE = ("host", *GPU_TAGS)


class LifetimeCounter(NamedTuple):
    name: str
    value: int
    limit: int | None


class BoardReport(NamedTuple):
    """All that is known of one board."""

    host: str
    gpu: GpuNow
    seen_ns: int
    health: Health | None  # None unless it is being watched now
    faults: Sequence[FaultRecord] | None = None  # None if the store could not say
    health_changes: Sequence[Point] = ()
    notes: Sequence[str] = ()

    @property
    def counters(self) -> list[LifetimeCounter]:
        return [
            LifetimeCounter(title, sum(known), limit)
            for title, names, limit in _COUNTERS
            if (known := [self.gpu.fields[name] for name in names if name in self.gpu.fields])
        ]


def is_uuid(name: str) -> bool:
    return name.upper().startswith("GPU-")


def with_stored_names(reader: Reader, host: HostNow, now_ns: int) -> HostNow:
    return host._replace(gpus=[_with_stored_fields(reader, gpu, now_ns) for gpu in host.gpus])


def current_board_report(host: HostNow, name: str) -> BoardReport | None:
    """None for the UUID of a board that is elsewhere."""
    if gpu := find_gpu(host, name):
        return BoardReport(host.name, gpu, host.seen_ns, gpu.health, notes=host.notes)
    if not is_uuid(name):
        raise no_such_gpu(host, name)
    return None


def full_board_report(
    reader: Reader, sheet: BoardReport | None, name: str, now_ns: int
) -> BoardReport:
    """Adds what is stored to the present one, or makes one from the store alone."""
    if sheet and "uuid" not in sheet.gpu.tags:
        return sheet._replace(notes=["It has never said who it is, so its past is not known."])
    if sheet:
        sheet = sheet._replace(gpu=_with_stored_fields(reader, sheet.gpu, now_ns))
    elif not (sheet := _stored_sheet(reader, f"GPU{name[3:].lower()}", now_ns)):
        raise UsageError(f"There is no GPU {name!r} here, or in {reader.place}.")
    return with_history(sheet, reader, now_ns)


def stored_board(reader: Reader, uuid: str, now_ns: int) -> Point | None:
    """Its last known place, names and counters, at the time that it last answered."""
    reader, always = reader.where({"uuid": [uuid]}), Period(0, now_ns + DAY)
    fields = ("driver_version", *SHEET_NAMES[:-1], *_COUNTER_FIELDS)
    if newest := reader.newest(GPU, fields, always, _PLACE):
        return max(newest, key=lambda point: point.time_ns)
    if not (extent := reader.extent(always)):
        return None
    wanted = {name: Reduce("max", name) for name in ("up", *_COUNTER_FIELDS)}  # it is rolled up
    last_day = Period(extent.end_ns - DAY, extent.end_ns)
    return reader.reduce(GPU, wanted, last_day, _PLACE)[-1]._replace(time_ns=extent.end_ns)


def with_history(sheet: BoardReport, reader: Reader, now_ns: int) -> BoardReport:
    """Adds what any host has stored under this board's UUID."""
    if not reader.keeps_events:
        return sheet._replace(notes=[*sheet.notes, "Its past is not known: no events are kept."])
    own = reader.where({"uuid": [sheet.gpu.tags["uuid"]]})
    happened = own.events(
        Period(0, now_ns + DAY), MAX_EVENTS, (*FAULT_KINDS, EventKind.HEALTH_CHANGED)
    )
    if not happened and not own.extent(Period(0, now_ns + DAY)):
        unseen = f"Its past is not known: nothing is stored of it in {reader.place}."
        return sheet._replace(notes=[*sheet.notes, unseen])
    notes = (
        [f"Only the newest {MAX_EVENTS:,} events were read."] if len(happened) == MAX_EVENTS else []
    )
    return sheet._replace(
        faults=events.faults(happened),
        health_changes=events.health_changes(happened),
        notes=[*sheet.notes, *notes],
    )


def find_gpu(host: HostNow, name: str) -> GpuNow | None:
    def is_named(gpu: GpuNow) -> bool:
        address = pci_address(gpu.fields.get("pci_bus_id", ""))
        uuid = gpu.tags.get("uuid", "").lower()
        begins_uuid = len(name) > len("GPU-") and uuid.startswith(name.lower())
        names = (gpu.tags.get("gpu"), gpu.fields.get("serial_number"))
        return begins_uuid or name in names or (bool(address) and address == pci_address(name))

    # A GPU that is gone can have the index that another has now.
    named = sorted(filter(is_named, host.gpus), key=lambda gpu: -gpu.fields["up"])
    if len(named) > 1 and named[0].fields["up"] == named[1].fields["up"]:
        raise UsageError(f"{name!r} fits more than one GPU. Give its whole UUID.")
    return next(iter(named), None)


def no_such_gpu(host: HostNow, name: str) -> UsageError:
    if not host.gpus and (reason := host.fields.get("host_health_reason", "ok")) != "ok":
        return UsageError(f"No GPU of {host.name} is being read: {reason}.")
    indices = ", ".join(gpu.tags["gpu"] for gpu in host.gpus) or "none"
    return UsageError(
        f"There is no GPU {name!r} on {host.name}, which has: {indices}. Give an index or a UUID."
    )


def _with_stored_fields(reader: Reader, gpu: GpuNow, now_ns: int) -> GpuNow:
    """For a board that is down or read from the store, its names and counters as they last were."""
    if "driver_version" in gpu.fields or "uuid" not in gpu.tags:
        return gpu
    board = stored_board(reader, gpu.tags["uuid"], now_ns)
    return gpu._replace(fields=board.fields | gpu.fields) if board else gpu


def _stored_sheet(reader: Reader, uuid: str, now_ns: int) -> BoardReport | None:
    """Of a board that is elsewhere."""
    if not (board := stored_board(reader, uuid, now_ns)):
        return None
    name = board.tag("host") or ""
    for host in read_fleet(reader.where({"host": [name]}), now_ns, SILENT_MEMORY_NS):
        if gpu := find_gpu(host, uuid):
            gpu = gpu._replace(fields=board.fields | gpu.fields)
            return BoardReport(host.name, gpu, host.seen_ns, gpu.health)
    return BoardReport(name, GpuNow(dict(board.tags), board.fields, []), board.time_ns, None)
