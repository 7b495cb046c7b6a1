"""Gives each GPU, and the machine, one verdict from the samples, the events and the kernel log."""

from collections.abc import Iterator, Mapping

from gpumon.health.fault_store import MACHINE, Problem, Record
from gpumon.health.gpu_faults import XID, GpuFaults
from gpumon.health.host_signals import HostSignals
from gpumon.model.catalogue import EVENT, GPU
from gpumon.model.events import EventKind, event
from gpumon.model.gpus import gpu_id, gpu_tags, is_selected
from gpumon.model.points import Fields, Point, Tags, printable
from gpumon.model.states import Health, word
from gpumon.model.xids import (
    REBOOT,
    RESET,
    switch_event,
    switch_problem,
    xid_event,
    xid_problem,
)
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.kernel_log import KernelEntry, KernelEntryKind
from gpumon.sources.pci import Bus, pci_address

STALL_SECONDS = 5.0  # a sound GPU can keep a call waiting, as while it scrubs its memory
NO_SIGNALS = HostSignals()
_DOWN, _DRIVER, _MISSING = "down", "driver", "missing"


class HealthEvaluator:
    """`records` are what an earlier judge left. Call it on every tick, from one thread."""

    def __init__(
        self, records: Mapping[str, Record] = {}, boot_id: str = "", debounce_faults: bool = True
    ) -> None:
        self._boot_id, self._debounce_faults = boot_id, debounce_faults
        self._cases = {
            key: GpuFaults(r.in_boot(boot_id), debounce_faults) for key, r in records.items()
        }
        for key, record in records.items():
            if record.boot_id != boot_id:
                self._cases[key].cure = "the machine was restarted"
        self._machine = self._case_of(MACHINE)
        self._machine.record.problems.pop(_DRIVER, None)  # a new driver_down event would come
        self._stalled_since: dict[str, float] = {}
        self._gone: set[str] = set()  # faulty, and no longer listed
        self._blind_because: str | None = None
        self.is_released = False

    @property
    def records(self) -> dict[str, Record]:
        """Those worth keeping: a GPU that has never answered cannot be recognised."""
        return {key: case.record for key, case in self._cases.items() if not key.isdecimal()}

    def verdict(self, tags: Tags) -> Fields:
        key = _key(tags)
        record = self._case_of(key).record
        if key in self._stalled_since and not record.problems:
            return {"health_reason": "it has been slow to answer for a few seconds"}
        codes = {"health_codes": ",".join(record.problems)} if record.problems else {}
        return {"health": int(record.health), "health_reason": record.reason} | codes

    def host_verdict(self) -> Fields:
        record = self._machine.record
        if self._blind_because and not record.problems:
            return {"host_health_reason": self._blind_because}
        return {"host_health": int(record.health), "host_health_reason": record.reason}

    def judge(
        self, tick: Tick, points: list[Point], news: HostSignals = NO_SIGNALS
    ) -> tuple[list[Point], list[Point]]:
        """Returns the points, with the verdicts and without repeated Xids; and its own events."""
        self._follow_driver([point for point in points if point.measurement == EVENT])
        if tick.depth is not Depth.EVENTS:
            points = self._with_remembered_gpus(tick, points, news.bus)
        if self._clear(news.cleared_ns):
            points = [point for point in points if _key(point.tags) not in self._gone]
        events = [point for point in points if point.measurement == EVENT]
        gpus = [point for point in points if point.measurement == GPU]
        if tick.depth is Depth.FULL:
            self._meet(gpus)
        own = [*self._read_log(news)]
        if repeats := [each for each in events if not self._take_event(tick, each)]:
            points = [point for point in points if point not in repeats]
        self._follow_outages(tick, gpus)
        if tick.depth is Depth.FULL:
            self._examine(tick, gpus, news.bus)
            points = [self._judged(p) if p.measurement == GPU else p for p in points]
        return points, [*own, *self._changes()]

    def _case_of(self, key: str) -> GpuFaults:
        if key not in self._cases:
            self._cases[key] = GpuFaults(Record(self._boot_id), self._debounce_faults)
        return self._cases[key]

    def _case_about(self, tags: Tags) -> GpuFaults:
        if not (tags := gpu_tags(tags)):
            return self._machine
        case = self._case_of(_key(tags))
        case.record.tags = tags
        return case

    def _follow_driver(self, events: list[Point]) -> None:
        problems = self._machine.record.problems
        for each in events:
            kind, message = each.tag("kind"), each.fields["message"].rstrip(".")
            if kind in (EventKind.DRIVER_DOWN, EventKind.DRIVER_RELEASED):
                self._blind_because = message
            elif kind in (EventKind.DRIVER_UP, EventKind.DRIVER_RESUMED):
                self._blind_because = None
            if kind in (EventKind.DRIVER_RELEASED, EventKind.DRIVER_RESUMED):
                self.is_released = kind == EventKind.DRIVER_RELEASED
            if kind == EventKind.DRIVER_RELEASED:  # a GPU cannot be reset while it is held open
                for case in self._cases.values():
                    case.note_no_reset(each.time_ns)
            if kind == EventKind.DRIVER_DOWN and each.fields.get("health"):
                problems[_DRIVER] = Problem(Health.FAULTY, message, each.time_ns)
            elif kind == EventKind.DRIVER_UP:
                problems.pop(_DRIVER, None)

    def _clear(self, cleared_ns: Mapping[str, int]) -> bool:
        """Returns whether a GPU that is gone has been forgotten."""
        has_forgotten = False
        for key, time_ns in cleared_ns.items():
            if (case := self._cases.get(key)) and time_ns > case.record.cleared_ns:
                case.clear(time_ns)
                if key in self._gone:
                    case.record.problems.clear()
                    has_forgotten = True
        return has_forgotten

    def _with_remembered_gpus(
        self, tick: Tick, points: list[Point], bus: Bus | None
    ) -> list[Point]:
        """A faulty GPU that is gone after a restart, or cannot say who it is, is still shown."""
        absent = {
            key: case.record.tags
            for key, case in self._cases.items()
            if case.record.problems and case.record.health is Health.FAULTY and case.record.tags
            if is_selected(case.record.tags, tick.gpus)
            if not (bus and case.record.address in bus.foreign)
        }
        if not absent or self.is_released:
            self._gone = set()
            return points
        for point in points:
            if point.measurement == GPU:
                absent.pop(_key(point.tags), None)
        by_index = {tags[:1]: tags for key, tags in absent.items() if not key.isdecimal()}
        points = [
            point._replace(tags=by_index[nameless] + point.tags[1:])
            if (nameless := gpu_tags(point.tags)) in by_index
            else point
            for point in points
        ]
        here = {_key(point.tags) for point in points if point.measurement == GPU}
        self._gone = {key for key in absent if key not in here and not key.isdecimal()}
        return points + [Point(GPU, absent[key], {"up": 0}, tick.time_ns) for key in self._gone]

    def _meet(self, gpus: list[Point]) -> None:
        strays = self._machine.record.problems
        for gpu in (gpu for gpu in gpus if gpu.fields["up"]):
            record = self._case_about(gpu.tags).record
            record.address = pci_address(gpu.fields.get("pci_bus_id", "")) or record.address
            if nameless := self._cases.pop(gpu.tag("gpu") or "", None):
                record.announced = record.announced or nameless.record.announced
            for key in [key for key in strays if key.endswith(f" at {record.address}")]:
                problem = strays.pop(key)
                text = problem.text.partition(": ")[2]
                record.problems[key.partition(" at ")[0]] = problem._replace(text=text)

    def _read_log(self, news: HostSignals) -> Iterator[Point]:
        machine, last_ms = self._machine.record, 0
        for entry in news.kernel:
            if entry.sequence <= machine.kernel_sequence:
                continue
            machine.kernel_sequence = entry.sequence
            if entry.kind is KernelEntryKind.DRIVER_LOADED:
                for case in self._cases.values():
                    case.cure_xids(entry.time_ns, "the driver was loaded again")
            elif xid := self._take_entry(entry, news.bus):
                last_ms = max(last_ms + 1, entry.time_ns // 10**6)  # or one would overwrite another
                yield xid._replace(time_ns=last_ms * 10**6)

    def _take_entry(self, entry: KernelEntry, bus: Bus | None) -> Point | None:
        code, address, key = entry.code, entry.address, f"{XID}{entry.code}"
        cases = (case for case in self._cases.values() if case.record.address == address)
        case = next(cases, self._machine) if address else self._machine
        if entry.kind is KernelEntryKind.SXID:
            case, text = self._machine, switch_problem(code)
            xid = switch_event(code, address, entry.is_fatal)
        else:
            xid = xid_event(code, case.record.tags, entry.instance, entry.is_fatal)
            text = xid_problem(code, entry.is_fatal)
            if case is self._machine:
                if bus is None or address in bus.foreign:
                    return None
                key, text = f"{key} at {address}", f"the GPU at {address}: {text}"
                xid.fields["message"] = f"At {address}: {xid.fields['message']}"
        problem = Problem(Health(xid.fields["health"]), text, entry.time_ns)
        return xid if case.take_xid(key, code, problem, is_from_log=True) else None

    def _take_event(self, tick: Tick, each: Point) -> bool:
        """Returns False for a repeat."""
        kind, code = each.tag("kind"), each.fields["code"]
        if kind == EventKind.GPU_STALLED:
            self._stalled_since[_key(each.tags)] = tick.monotonic
        if kind != EventKind.XID:
            return True
        problem = Problem(Health(each.fields["health"]), xid_problem(code, False), each.time_ns)
        return self._case_about(each.tags).take_xid(f"{XID}{code}", code, problem, False)

    def _follow_outages(self, tick: Tick, gpus: list[Point]) -> None:
        for gpu in gpus:
            key = _key(gpu.tags)
            if gpu.fields["up"]:
                self._stalled_since.pop(key, None)
                self._case_of(key).record.problems.pop(_DOWN, None)
                continue
            self._case_of(key).note_no_reset(tick.time_ns)
            since = self._stalled_since.get(key)
            if (
                since is None
                or not self._debounce_faults
                or tick.monotonic - since >= STALL_SECONDS
            ):
                how = "the driver has lost it" if since is None else "it does not answer"
                problem = Problem(Health.FAULTY, f"{how}: {RESET}, or {REBOOT}", tick.time_ns)
                self._case_about(gpu.tags).record.problems.setdefault(_DOWN, problem)

    def _examine(self, tick: Tick, gpus: list[Point], bus: Bus | None) -> None:
        up = [(gpu, gpu.tag("model") or "") for gpu in gpus if gpu.fields["up"]]
        for gpu, model in up:
            siblings = [each.fields for each, same in up if same == model and each is not gpu]
            self._case_about(gpu.tags).examine(tick, gpu.fields, model, siblings)
        if bus is None or self.is_released:
            return
        problems = self._machine.record.problems
        cases = [self._case_of(_key(gpu.tags)) for gpu in gpus]
        # Each GPU whose address is not known may be one of those that seem to be missing.
        unplaced = sum(not case.record.address for case in cases)
        missing = sorted(bus.missing - {case.record.address for case in cases})
        if len(missing) > unplaced and _DRIVER not in problems:
            text = (
                f"the driver lacks a GPU that is on the PCI bus ({', '.join(missing)}):"
                f" see dmesg, and {REBOOT}"
            )
            problems[_MISSING] = Problem(Health.FAULTY, text, 0)
        else:
            problems.pop(_MISSING, None)

    def _judged(self, gpu: Point) -> Point:
        fields = gpu.fields | self.verdict(gpu.tags)
        if "xid_errors" in fields:
            fields["xid_errors"] = self._case_of(_key(gpu.tags)).xids
        return gpu._replace(fields=fields)

    def _changes(self) -> Iterator[Point]:
        for key, case in self._cases.items():
            record = case.record
            if record.problems.keys() == set(record.announced):
                case.cure = ""
            elif record.tags or key == MACHINE:  # after a reboot, a GPU must first be seen again
                record.announced = sorted(record.problems)
                name = f"GPU {dict(record.tags)['gpu']}" if record.tags else "The machine"
                why = record.reason if record.problems else case.cure or "the problem has gone"
                case.cure = ""
                message = f"{name} is {word(record.health)}: {why}."
                yield event(
                    EventKind.HEALTH_CHANGED,
                    message,
                    record.tags,
                    record.health,
                    health_reason=printable(why),
                )


def _key(tags: Tags) -> str:
    identity = gpu_id(tags)
    return identity.uuid or str(identity.slot)
