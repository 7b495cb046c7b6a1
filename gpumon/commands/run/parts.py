"""Stores a run's share of each GPU as a part of the job record. A daemon's parts count first."""

import contextlib
import math
import socket
from collections import defaultdict
from collections.abc import Callable

from gpumon.accounting.amounts import LEDGER_FIELDS, Amounts
from gpumon.commands.run.share import add_by_gpu
from gpumon.config.settings import Settings
from gpumon.jobs.parts import RUN_SLOT, PartEnding, PartWriter
from gpumon.jobs.record import JobRecord, pids_of
from gpumon.jobs.stored_resources import Measurement
from gpumon.jobs.summary import RunSummary
from gpumon.model.calendar import local_day
from gpumon.model.catalogue import PROCESS
from gpumon.model.periods import MILLISECOND, SECOND
from gpumon.model.points import Fields, Point, Tags, make_tags
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.sources.claims.names import hold_name
from gpumon.sources.processes.run_labels import label_fields

MAX_SLOTS = 256
_OWNER_FACTS = ("job_launched_seconds", "job_restarts", "job_array_id")


class RunParts:
    """`names` are those of the run's events. `started_at` is its start on the monotonic clock."""

    def __init__(self, settings: Settings, names: Fields, started_at: float) -> None:
        self._settings, self._started_at = settings, started_at
        self._interval = max(settings.polling_interval, FULL_INTERVAL)
        self._owner = make_tags({name: names.get(name) for name in ("user", "command")})
        self._labels: Fields = {"run_id": names["run_id"]}
        if "job_waited_seconds" in names:
            self._labels["job_waited_seconds"] = names["job_waited_seconds"]
        if not settings.no_owners:
            self._labels |= label_fields(names["job_name"], dict(settings.tags))
        job = {name: names.get(name) for name in ("job_id", "job_kind", "user")}
        self._record = JobRecord(job, 0, 0)
        self._unstored: defaultdict[Tags, Amounts] = defaultdict(Amounts)
        self._gpus: set[int] = set()  # those with an open part
        self._tick: Tick | None = None
        self._stored_at = -math.inf
        self._slot_claim: socket.socket | None = None
        self._output: tuple[PartWriter, Callable[[list[Point]], None]] | None = None

    def open(self, store: Callable[[list[Point]], None]) -> None:
        """Until the store is open, the amounts are only added up."""
        prefix = f"{RUN_SLOT}{self._claim_slot()}-"
        self._output = PartWriter(self._interval, self._settings.tags, prefix), store

    def add(self, tick: Tick, entries: list[Point]) -> None:
        """Takes the run's ledger entries of each sample."""
        last, self._tick = self._tick, tick
        if last and self._unstored and local_day(last.time_ns) != local_day(tick.time_ns):
            self._store(last)  # a price can change at midnight, and the summary divides there too
        add_by_gpu(self._unstored, entries)
        self._record.pids = pids_of(entries) or self._record.pids
        if entries and not self._settings.no_owners:
            fields = entries[0].fields
            self._labels |= {name: fields[name] for name in _OWNER_FACTS if name in fields}
        is_due = tick.monotonic - self._stored_at >= self._interval
        if is_due and (self._unstored or self._gpus):
            self._store(tick)

    def set_measurement(self, measurement: Measurement) -> None:
        self._record.measurement = measurement

    def add_last(self, entries: list[Point]) -> None:
        """Takes the entries of the interval that was open at the last sample."""
        add_by_gpu(self._unstored, entries)

    def finish(self, summary: RunSummary) -> None:
        self._record.verdict = {"verdict_codes": ",".join(summary.verdict.codes)}
        # Without a process list, `run_end` has the totals. But it can name only one model.
        guessed = [trace for trace, _ in summary.gpus if not trace.is_attributed]
        if len({trace.gpu.model for trace in guessed}) > 1:
            for trace in guessed:
                tags = {"gpu": trace.gpu.index, "uuid": trace.gpu.uuid, "model": trace.gpu.model}
                self._unstored[make_tags(tags)] = trace.amounts
        if self._unstored and self._tick:
            # The last sample's time may already have its points.
            self._store(self._tick._replace(time_ns=self._tick.time_ns + MILLISECOND))
        if self._output:
            writer, store = self._output
            store(writer.finish(PartEnding.LEFT))
        if self._slot_claim:
            self._slot_claim.close()

    def _store(self, tick: Tick) -> None:
        if not self._output:
            return
        (writer, store), record = self._output, self._record
        record.started_ns = tick.time_ns - round((tick.monotonic - self._started_at) * SECOND)
        entries = []
        for gpu, each in self._unstored.items():
            fields = {LEDGER_FIELDS[name]: value for name, value in each.fields().items()}
            entry = Point(PROCESS, gpu + self._owner, fields | self._labels, tick.time_ns)
            entries.append((entry, record))
        store(writer.add(tick.time_ns, entries, self._gpus))
        self._gpus = {int(dict(gpu)["gpu"]) for gpu in self._unstored}
        self._unstored, self._stored_at = defaultdict(Amounts), tick.monotonic

    def _claim_slot(self) -> str:
        """Returns a name that no other living run has. A small number keeps the series few."""
        with contextlib.suppress(OSError):
            for number in range(MAX_SLOTS):
                if slot_claim := hold_name(f"{RUN_SLOT}{number}"):
                    self._slot_claim = slot_claim
                    return str(number)
        return str(self._labels["run_id"])
