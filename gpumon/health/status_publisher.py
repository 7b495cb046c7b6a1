"""Decides when the daemon's health status has changed, and hands it to the writing thread."""

import math
import threading

from gpumon.health.evaluator import VERDICT_FIELDS, Evaluation, HealthEvaluator
from gpumon.health.status_file import FRESH_SECONDS, HealthStatus, StatusWriter
from gpumon.model.catalogue import CATALOGUE, GPU, PROCESS
from gpumon.model.gpus import GpuId, by_gpu, gpu_id
from gpumon.model.metric import LEDGER
from gpumon.model.points import Fields, Point
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth

REFRESH_SECONDS = FRESH_SECONDS / 2  # an unchanged status is written again after this time
_READINGS = {name for name, row in CATALOGUE[GPU].items() if row.written != LEDGER}
_READINGS -= {*VERDICT_FIELDS, "gpu_state"}


class StatusPublisher:
    """`is_due` and `prepare` are for the sampler's thread. `write` and `close` do the file I/O."""

    def __init__(self, store_name: str, name: str, covers_all_gpus: bool) -> None:
        self._writer = StatusWriter(store_name, name)
        self._covers_all_gpus = covers_all_gpus
        self._full: list[Point] | None = None  # the points of the last full sample
        self._newest: list[Point] = []  # the points of the last tick
        self._holders: list[object] = []
        self._prepared_at = -math.inf
        self._prepared: HealthStatus | None = None
        self._written: HealthStatus | None = None
        self._writing = threading.Lock()

    def is_due(self, tick: Tick, evaluation: Evaluation) -> bool:
        """Takes every tick. Returns whether the status has changed or is getting old."""
        has_changed = evaluation.has_signals or bool(evaluation.events)
        if tick.depth is not Depth.EVENTS:
            self._newest = evaluation.points
        if tick.depth is Depth.FULL:
            self._full = evaluation.points
            holders: list[object] = [
                (point.tags, point.fields.get("idle_since_seconds"))
                for point in evaluation.points
                if point.measurement == PROCESS
            ]
            has_changed |= evaluation.has_new_readings or holders != self._holders
            self._holders = holders
        is_old = tick.monotonic - self._prepared_at >= REFRESH_SECONDS
        return self._full is not None and (has_changed or is_old)

    def prepare(self, tick: Tick, evaluator: HealthEvaluator, host: Fields) -> None:
        self._prepared_at, full = tick.monotonic, self._full or []
        is_up = {gpu_id(p.tags): p.fields["up"] for p in self._newest if p.measurement == GPU}
        gpus = [
            gpu._replace(fields=_readings(gpu, is_up) | evaluator.verdict(gpu.tags))
            for gpu in full
            if gpu.measurement == GPU and gpu_id(gpu.tags) in is_up
        ]
        idle_since = {
            gpu.uuid: max(holder.fields["idle_since_seconds"] for holder in holders)
            for gpu, holders in by_gpu(full, PROCESS).items()
            if gpu.uuid and all("idle_since_seconds" in holder.fields for holder in holders)
        }
        allocations = [p for p in full if p.measurement == PROCESS and not p.fields["processes"]]
        records = {key: record.copy() for key, record in evaluator.records.items()}
        self._prepared = HealthStatus(
            host, gpus, idle_since, records, self._covers_all_gpus, allocations
        )

    def write(self) -> None:
        """Writes the prepared status, unless it has been written."""
        with self._writing:
            status = self._prepared
            if status and status is not self._written and self._writer.write(status):
                self._written = status

    def close(self, keep: bool) -> None:
        self.write()
        self._writer.close(keep)


def _readings(gpu: Point, is_up: dict[GpuId, int]) -> Fields:
    if not is_up[gpu_id(gpu.tags)]:
        return {"up": 0}
    return {name: value for name, value in gpu.fields.items() if name in _READINGS} | {"up": 1}
