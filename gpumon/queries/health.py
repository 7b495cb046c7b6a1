"""A machine's verdict, one board's sheet, and the boards with the most faults."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumon.health.rules import MAX_REMAPPED_ROWS, MAX_RETIRED_PAGES
from gpumon.model.catalogue import GPU, GPU_TAGS
from gpumon.model.events import FAULT_KINDS, EventKind
from gpumon.model.periods import DAY, HOUR, Period
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.queries import events
from gpumon.queries.events import FaultRecord
from gpumon.queries.fleet import GpuNow, HostNow
from gpumon.storage.reader import Reader, Reduce

MAX_EVENTS = 10_000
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


class Sheet(NamedTuple):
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


class BoardRank(NamedTuple):
    """The names are those of the JSON form. `host` and `gpu` are where it last was."""

    uuid: str
    host: str | None
    gpu: str | None
    model: str | None
    faults: int  # those that harm its health
    worst_health: int
    reason: str | None


def worst(verdicts: Iterable[Health | None]) -> Health | None:
    """A known problem outweighs an unknown, and an unknown outweighs good news."""
    return max(verdicts, key=lambda health: 0.5 if health is None else health, default=None)


def overall_health(host: HostNow) -> Health | None:
    verdicts = [gpu.health for gpu in host.gpus] or [None]
    # The first release stored no verdict on the machine.
    return worst([*verdicts, host.health] if "host_health_reason" in host.fields else verdicts)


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


def with_history(sheet: Sheet, reader: Reader, now_ns: int) -> Sheet:
    """Adds what any host has stored under this board's UUID."""
    own = reader.where({"uuid": [sheet.gpu.tags["uuid"]]})
    happened = own.events(
        Period(0, now_ns + DAY), MAX_EVENTS, (*FAULT_KINDS, EventKind.HEALTH_CHANGED)
    )
    notes = (
        [f"Only the newest {MAX_EVENTS:,} events were read."] if len(happened) == MAX_EVENTS else []
    )
    return sheet._replace(
        faults=events.faults(happened),
        health_changes=events.health_changes(happened),
        notes=[*sheet.notes, *notes],
    )


def rank_boards(
    reader: Reader, period: Period, boards: Sequence[Point], happened: Sequence[Point]
) -> list[BoardRank]:
    """Those with a fault or a problem, the worst first. `boards` have their worst `health`."""
    counts: defaultdict[str, int] = defaultdict(int)
    for fault in events.faults(happened):
        if fault.uuid and fault.is_grave:
            counts[fault.uuid] += len(fault.times_ns)
    healths: defaultdict[str, int] = defaultdict(int)
    changes = events.health_changes(happened)
    for point in (*boards, *changes):
        health = point.fields.get("health" if point.measurement == GPU else "code")
        if (uuid := point.tag("uuid")) and health:
            healths[uuid] = max(healths[uuid], health)
    places = {point.tag("uuid"): dict(point.tags) for point in (*boards, *happened)}
    reasons = _reasons(reader, period, list(healths)) if healths else {}
    ranks = [
        BoardRank(
            uuid,
            *(places[uuid].get("host"), places[uuid].get("gpu"), places[uuid].get("model")),
            *(counts[uuid], healths[uuid], reasons.get(uuid)),
        )
        for uuid in {*counts, *healths}
    ]
    return sorted(ranks, key=lambda rank: (-rank.faults, -rank.worst_health, rank.uuid))


def _reasons(reader: Reader, period: Period, uuids: list[str]) -> dict[str | None, str]:
    """The last that each was given. A problem may be far older than the period."""
    reader = reader.where({"uuid": uuids})
    changes = reader.events(Period(0, period.end_ns), MAX_EVENTS, [EventKind.HEALTH_CHANGED])
    reasons = {
        change.tag("uuid"): change.fields["message"].partition(": ")[2].rstrip(".")
        for change in changes
        if change.fields["code"]
    }
    end_ns = (reader.extent(period) or period).end_ns
    last_hour = Period(max(period.start_ns, end_ns - HOUR), end_ns)
    newest = reader.newest(GPU, ("health", "health_reason"), last_hour, ["uuid"])
    return reasons | {
        point.tag("uuid"): point.fields["health_reason"]
        for point in newest
        if point.fields["health"] and "health_reason" in point.fields
    }
