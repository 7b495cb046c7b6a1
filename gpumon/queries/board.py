"""Builds a board report: everything about one GPU that its vendor asks for."""

from collections.abc import Sequence
from typing import NamedTuple

from gpumon.health.rules import MAX_REMAPPED_ROWS, MAX_RETIRED_PAGES
from gpumon.model.catalogue import BOARD, CATALOGUE, EVENT, GPU, GPU_TAGS
from gpumon.model.errors import UsageError
from gpumon.model.events import FAULT_KINDS, EventKind
from gpumon.model.periods import DAY, Period
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.queries import events
from gpumon.queries.events import FaultRecord
from gpumon.queries.fleet import GpuNow, HostNow, read_fleet
from gpumon.queries.health import MAX_EVENTS
from gpumon.queries.presence import SILENT_MEMORY_NS
from gpumon.sources.pci import pci_address
from gpumon.storage.reader import Reader, Reduce

NO_HISTORY = "The history of this board is unknown"
_UNCORRECTED = "ecc_uncorrected_lifetime_errors"
# Each row has a title, the fields to add up, and the count at which NVIDIA replaces the board.
_COUNTERS = (
    ("Rows remapped after uncorrected errors", ("remapped_uncorrected_rows",), MAX_REMAPPED_ROWS),
    ("Rows remapped after corrected errors", ("remapped_corrected_rows",), None),
    ("Failed row remapping", ("remap_failed",), 1),
    ("Retired pages", ("retired_single_bit_pages", "retired_double_bit_pages"), MAX_RETIRED_PAGES),
    ("Unrepairable memory", ("memory_unrepairable",), 1),
    ("SRAM errors over the threshold", ("sram_threshold_exceeded",), 1),
    ("Uncorrected ECC errors", (_UNCORRECTED,), None),
    ("Corrected ECC errors", ("ecc_corrected_lifetime_errors",), None),
)
_COUNTER_FIELDS = [name for _, names, _ in _COUNTERS for name in names]
_BOARD_FIELDS = list(CATALOGUE[BOARD])  # every GPU that answers has the first
_PLACE_TAGS = ("host", *GPU_TAGS)


class LifetimeCounter(NamedTuple):
    """An error count that the board keeps for its whole life."""

    name: str
    value: int
    limit: int | None  # the count at which NVIDIA replaces the board
    is_damage: bool  # any count above 0 means that data was lost, or that memory is worn


class BoardReport(NamedTuple):
    """One board's identity, health and history."""

    host: str
    gpu: GpuNow
    seen_ns: int
    health: Health | None  # None unless a daemon or a probe sees the board now
    read_ns: int | None = None  # of the identity and the counters, if they come from the store
    events: Sequence[Point] = ()  # oldest first
    faults: Sequence[FaultRecord] | None = None  # None if the history is unknown
    health_changes: Sequence[Point] = ()
    notes: Sequence[str] = ()
    is_listed: bool = True  # False if no host that sends samples has the board

    def with_note(self, note: str) -> "BoardReport":
        return self._replace(notes=[*self.notes, note])

    @property
    def counters(self) -> list[LifetimeCounter]:
        return [
            LifetimeCounter(title, sum(known), limit, bool(limit) or _UNCORRECTED in names)
            for title, names, limit in _COUNTERS
            if (known := [self.gpu.fields[name] for name in names if name in self.gpu.fields])
        ]


def is_uuid(name: str) -> bool:
    return name.upper().startswith("GPU-")


def with_stored_identities(reader: Reader, host: HostNow, now_ns: int) -> HostNow:
    """Adds each GPU's stored serial number and PCI address, so that `find_gpu` can match them."""
    return host._replace(gpus=[_with_stored_fields(reader, gpu, now_ns)[0] for gpu in host.gpus])


def current_board_report(host: HostNow, name: str) -> BoardReport | None:
    """Returns a report without history, or None if `name` is a UUID that the host lacks."""
    if gpu := find_gpu(host, name):
        return BoardReport(host.name, gpu, host.seen_ns, gpu.health, notes=host.notes)
    if not is_uuid(name):
        hint = "" if host.gpus else " A stored board's UUID or serial number still gives its sheet."
        raise UsageError(f"{no_such_gpu(host, name)}{hint}")
    return None


def full_board_report(
    reader: Reader, report: BoardReport | None, name: str, now_ns: int
) -> BoardReport:
    """Adds the stored data to `report`. Without a `report`, builds one from the store alone."""
    if report and "uuid" not in report.gpu.tags:
        return report._replace(notes=[f"{NO_HISTORY}: the GPU has never reported its UUID."])
    if report:
        gpu, read_ns = _with_stored_fields(reader, report.gpu, now_ns)
        report = report._replace(gpu=gpu, read_ns=read_ns)
    elif not (report := _report_from_store(reader, f"GPU{name[3:].lower()}", now_ns)):
        raise UsageError(f"There is no GPU {name!r} here, or in {reader.place}.")
    return with_history(report, reader, now_ns)


def stored_board(reader: Reader, uuid: str, now_ns: int) -> Point | None:
    """Returns the board's place and time when it last answered, with each field's last value."""
    reader, all_time = reader.where({"uuid": [uuid]}), Period(0, now_ns + DAY)
    kept = reader.rows(BOARD, _PLACE_TAGS, _BOARD_FIELDS, all_time) if reader.keeps_events else ()
    points = sorted(kept, key=lambda point: point.time_ns)
    kept_until_ns = points[-1].time_ns if points else 0
    for start_ns in (now_ns - DAY, now_ns - 30 * DAY, 0):  # all time can take many queries
        period = all_time._replace(start_ns=max(start_ns, kept_until_ns))
        if newest := reader.newest(GPU, _BOARD_FIELDS, period, _PLACE_TAGS):
            points.append(max(newest, key=lambda point: point.time_ns))
        if newest or start_ns <= kept_until_ns:
            break
    if points:
        return points[-1]._replace(fields={n: v for p in points for n, v in p.fields.items()})
    if not (extent := reader.extent(all_time)):
        return None
    # Only roll-ups that an earlier release has made are left.
    wanted = {name: Reduce("max", name) for name in ("up", *_COUNTER_FIELDS)}
    last_day = Period(extent.end_ns - DAY, extent.end_ns)
    return reader.reduce(GPU, wanted, last_day, _PLACE_TAGS)[-1]._replace(time_ns=extent.end_ns)


def stored_uuid(reader: Reader, serial_number: str, now_ns: int) -> str | None:
    """Finds a board by its serial number, wherever it is. Boards with two GPUs give the newer."""
    return next(reversed(stored_uuids(reader, serial_number, now_ns)), None)


def stored_uuids(reader: Reader, serial_number: str, now_ns: int) -> list[str]:
    """Returns the UUID of each point that has this serial number, the newest last."""
    if not reader.keeps_events:
        return []
    with_serial = reader.having("serial_number", serial_number)
    found = with_serial.rows(BOARD, ["uuid"], ["serial_number"], Period(0, now_ns + DAY))
    return [uuid for p in sorted(found, key=lambda p: p.time_ns) if (uuid := p.tag("uuid"))]


def last_place(reader: Reader, uuid: str, now_ns: int) -> Point | None:
    """Works like `stored_board`. Of an earlier release's board, it may give only an event."""
    if (board := stored_board(reader, uuid, now_ns)) or not reader.keeps_events:
        return board
    return next(iter(reader.where({"uuid": [uuid]}).events(Period(0, now_ns + DAY), 1)), None)


def with_history(report: BoardReport, reader: Reader, now_ns: int) -> BoardReport:
    """Adds the faults and health changes that any host has stored under this board's UUID."""
    if not reader.keeps_events:
        return report.with_note(f"{NO_HISTORY}: the store keeps no events.")
    uuid, kinds = report.gpu.tags["uuid"], (EventKind.HEALTH_CHANGED, EventKind.GPU_RECOVERED)
    board_reader, all_time = reader.where({"uuid": [uuid]}), Period(0, now_ns + DAY)
    board_events = board_reader.events(all_time, MAX_EVENTS, (*FAULT_KINDS, *kinds))
    if not (board_events or report.read_ns or stored_board(reader, uuid, now_ns)):
        return report.with_note(f"{NO_HISTORY}: there is no data about it in {reader.place}.")
    if len(board_events) == MAX_EVENTS:
        report = report.with_note(f"Only the newest {MAX_EVENTS:,} events were read.")
    return report._replace(
        events=board_events,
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


def _with_stored_fields(reader: Reader, gpu: GpuNow, now_ns: int) -> tuple[GpuNow, int | None]:
    """Adds the last stored identity and counters, which a GPU that is down or remote lacks.

    It also returns their time.
    """
    if "driver_version" in gpu.fields or "uuid" not in gpu.tags:
        return gpu, None
    if not (board := stored_board(reader, gpu.tags["uuid"], now_ns)):
        return gpu, None
    return gpu._replace(fields=board.fields | gpu.fields), board.time_ns


def _report_from_store(reader: Reader, uuid: str, now_ns: int) -> BoardReport | None:
    """Returns the report of a board that is in another host, or has been removed."""
    if not (last := last_place(reader, uuid, now_ns)):
        return None
    name, fields, read_ns = last.tag("host") or "", {}, None
    if last.measurement != EVENT:
        fields, read_ns = last.fields, last.time_ns
    for host in read_fleet(reader.where({"host": [name]}), now_ns, SILENT_MEMORY_NS):
        if gpu := find_gpu(host, uuid):
            gpu = gpu._replace(fields=fields | gpu.fields)
            return BoardReport(host.name, gpu, host.seen_ns, gpu.health, read_ns)
    gpu = GpuNow(dict(last.tags), fields, [])
    return BoardReport(name, gpu, last.time_ns, None, read_ns, is_listed=False)
