"""Builds a board report: everything about one GPU that its vendor asks for."""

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

IDENTITY_FIELDS = ("serial_number", "pci_bus_id", "vbios_version", "driver_version")
NO_HISTORY = "The history of this board is unknown"
# Each row has a title, the fields to add up, and the count at which NVIDIA replaces the board.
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
_PLACE_TAGS = ("host", *GPU_TAGS)


class LifetimeCounter(NamedTuple):
    """An error count that the board keeps for its whole life."""

    name: str
    value: int
    limit: int | None  # the count at which NVIDIA replaces the board


class BoardReport(NamedTuple):
    """One board's identity, health and history."""

    host: str
    gpu: GpuNow
    seen_ns: int
    health: Health | None  # None unless a daemon or a probe sees the board now
    faults: Sequence[FaultRecord] | None = None  # None if the history is unknown
    health_changes: Sequence[Point] = ()
    notes: Sequence[str] = ()

    def with_note(self, note: str) -> "BoardReport":
        return self._replace(notes=[*self.notes, note])

    @property
    def counters(self) -> list[LifetimeCounter]:
        return [
            LifetimeCounter(title, sum(known), limit)
            for title, names, limit in _COUNTERS
            if (known := [self.gpu.fields[name] for name in names if name in self.gpu.fields])
        ]


def is_uuid(name: str) -> bool:
    return name.upper().startswith("GPU-")


def with_stored_identities(reader: Reader, host: HostNow, now_ns: int) -> HostNow:
    """Adds each GPU's stored serial number and PCI address, so that `find_gpu` can match them."""
    return host._replace(gpus=[_with_stored_fields(reader, gpu, now_ns) for gpu in host.gpus])


def current_board_report(host: HostNow, name: str) -> BoardReport | None:
    """Returns a report without history, or None if `name` is a UUID that the host lacks."""
    if gpu := find_gpu(host, name):
        return BoardReport(host.name, gpu, host.seen_ns, gpu.health, notes=host.notes)
    if not is_uuid(name):
        raise no_such_gpu(host, name)
    return None


def full_board_report(
    reader: Reader, report: BoardReport | None, name: str, now_ns: int
) -> BoardReport:
    """Adds the stored data to `report`. Without a `report`, builds one from the store alone."""
    if report and "uuid" not in report.gpu.tags:
        return report._replace(notes=[f"{NO_HISTORY}: the GPU has never reported its UUID."])
    if report:
        report = report._replace(gpu=_with_stored_fields(reader, report.gpu, now_ns))
    elif not (report := _report_from_store(reader, f"GPU{name[3:].lower()}", now_ns)):
        raise UsageError(f"There is no GPU {name!r} here, or in {reader.place}.")
    return with_history(report, reader, now_ns)


def stored_board(reader: Reader, uuid: str, now_ns: int) -> Point | None:
    """Returns the board's place, identity and counters at the time when it last answered."""
    reader, all_time = reader.where({"uuid": [uuid]}), Period(0, now_ns + DAY)
    fields = ("driver_version", *IDENTITY_FIELDS[:-1], *_COUNTER_FIELDS)
    for start_ns in (now_ns - DAY, now_ns - 30 * DAY, 0):  # all time can take many queries
        if newest := reader.newest(GPU, fields, all_time._replace(start_ns=start_ns), _PLACE_TAGS):
            return max(newest, key=lambda point: point.time_ns)
    if not (extent := reader.extent(all_time)):
        return None
    # Only roll-ups of this board are left.
    wanted = {name: Reduce("max", name) for name in ("up", *_COUNTER_FIELDS)}
    last_day = Period(extent.end_ns - DAY, extent.end_ns)
    return reader.reduce(GPU, wanted, last_day, _PLACE_TAGS)[-1]._replace(time_ns=extent.end_ns)


def with_history(report: BoardReport, reader: Reader, now_ns: int) -> BoardReport:
    """Adds the faults and health changes that any host has stored under this board's UUID."""
    if not reader.keeps_events:
        return report.with_note(f"{NO_HISTORY}: the store keeps no events.")
    board_reader = reader.where({"uuid": [report.gpu.tags["uuid"]]})
    board_events = board_reader.events(
        Period(0, now_ns + DAY), MAX_EVENTS, (*FAULT_KINDS, EventKind.HEALTH_CHANGED)
    )
    if not board_events and not board_reader.extent(Period(0, now_ns + DAY)):
        return report.with_note(f"{NO_HISTORY}: there is no data about it in {reader.place}.")
    if len(board_events) == MAX_EVENTS:
        report = report.with_note(f"Only the newest {MAX_EVENTS:,} events were read.")
    return report._replace(
        faults=events.faults(board_events),
        health_changes=events.health_changes(board_events),
    )


def find_gpu(host: HostNow, name: str) -> GpuNow | None:
    """Finds a GPU by its index, serial number, PCI address, or the beginning of its UUID."""

    def is_match(gpu: GpuNow) -> bool:
        address = pci_address(gpu.fields.get("pci_bus_id", ""))
        uuid = gpu.tags.get("uuid", "").lower()
        begins_uuid = len(name) > len("GPU-") and uuid.startswith(name.lower())
        names = (gpu.tags.get("gpu"), gpu.fields.get("serial_number"))
        return begins_uuid or name in names or (bool(address) and address == pci_address(name))

    # A lost GPU can have the same index as a working GPU. Prefer the working GPU.
    matches = sorted(filter(is_match, host.gpus), key=lambda gpu: -gpu.fields["up"])
    if len(matches) > 1 and matches[0].fields["up"] == matches[1].fields["up"]:
        raise UsageError(f"{name!r} matches more than one GPU. Give its whole UUID.")
    return next(iter(matches), None)


def no_such_gpu(host: HostNow, name: str) -> UsageError:
    """Returns the error for a name that matches none of the host's GPUs."""
    reason = host.fields.get("host_health_reason")
    if reason and not host.gpus and host.health is not Health.HEALTHY:
        return UsageError(f"No GPU of {host.name} is being read: {reason}.")
    indices = ", ".join(gpu.tags["gpu"] for gpu in host.gpus) or "none"
    return UsageError(
        f"There is no GPU {name!r} on {host.name}, which has: {indices}. Give an index or a UUID."
    )


def _with_stored_fields(reader: Reader, gpu: GpuNow, now_ns: int) -> GpuNow:
    """Adds the last stored identity and counters. A GPU that is down, or remote, lacks them."""
    if "driver_version" in gpu.fields or "uuid" not in gpu.tags:
        return gpu
    board = stored_board(reader, gpu.tags["uuid"], now_ns)
    return gpu._replace(fields=board.fields | gpu.fields) if board else gpu


def _report_from_store(reader: Reader, uuid: str, now_ns: int) -> BoardReport | None:
    """Returns the report of a board that is in another host, or has been removed."""
    if not (board := stored_board(reader, uuid, now_ns)):
        return None
    name = board.tag("host") or ""
    for host in read_fleet(reader.where({"host": [name]}), now_ns, SILENT_MEMORY_NS):
        if gpu := find_gpu(host, uuid):
            gpu = gpu._replace(fields=board.fields | gpu.fields)
            return BoardReport(host.name, gpu, host.seen_ns, gpu.health)
    return BoardReport(name, GpuNow(dict(board.tags), board.fields, []), board.time_ns, None)
