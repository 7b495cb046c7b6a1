"""Decides when the daemon's health status has changed, and hands it to the writing thread."""

import math
import threading
from collections.abc import Callable

from gpumon.health.evaluator import VERDICT_FIELDS, Evaluation, HealthEvaluator
from gpumon.health.rules import STEADY_FIELDS
from gpumon.health.status_file import FRESH_SECONDS, HealthStatus, StatusWriter
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.gpus import GpuId, by_gpu, gpu_id
from gpumon.model.points import Fields, Point
from gpumon.model.states import idle_since
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth

REFRESH_SECONDS = FRESH_SECONDS / 3  # how often the file shows that the daemon is alive
_READINGS = set(STEADY_FIELDS) - {*VERDICT_FIELDS, "gpu_state"}


class StatusPublisher:
    """`update` is for the sampler's thread. `write` and `close` do the file I/O."""

    def __init__(self, store_name: str, name: str, covers_all_gpus: bool) -> None:
        self._writer = StatusWriter(store_name, name)
        self._covers_all_gpus = covers_all_gpus
        self._full: list[Point] | None = None  # the points of the last full sample
        self._newest: list[Point] = []  # the points of the last tick
        self._holders: list[object] | None = None
        self._refreshed_at, self._is_refresh_due = -math.inf, False
        self._prepared: HealthStatus | None = None
        self._written: HealthStatus | None = None
        self._writing = threading.Lock()

    def update(
        self,
        tick: Tick,
        evaluation: Evaluation,
        evaluator: HealthEvaluator,
        host: Callable[[], Fields],
    ) -> bool:
        """Takes every tick. Returns whether there is a new status to write."""
        has_changed = evaluation.has_signals or bool(evaluation.events)
        if tick.depth is not Depth.EVENTS:
            self._newest = evaluation.points
        if tick.depth is Depth.FULL:
            self._full = evaluation.points
            holders: list[object] = [
                (point.tags, point.fields["processes"], point.fields.get("idle_since_seconds"))
                for point in evaluation.points
                if point.measurement == PROCESS
            ]
            has_changed |= evaluation.has_new_readings or holders != self._holders
            self._holders = holders
        elif has_changed:
            self._holders = None  # so the next full sample is published too
        if tick.monotonic - self._refreshed_at >= REFRESH_SECONDS:
            self._refreshed_at, self._is_refresh_due = tick.monotonic, True
            # A record with a problem has the readings that will later show a reset.
            has_changed |= evaluator.has_problems
        if has_changed and self._full is not None:
            self._prepare(self._full, evaluator, host())
        return has_changed

    def write(self) -> None:
        """Writes a new status. If there is none, it only shows that the daemon is alive."""
        with self._writing:
            status, is_refresh_due = self._prepared, self._is_refresh_due
            self._is_refresh_due = False
            is_new = status is not self._written
            if status and (is_new or (is_refresh_due and not self._writer.touch())):
                self._written = status if self._writer.write(status) else None

    def close(self, keep: bool) -> None:
        self.write()
        self._writer.close(keep)

    def _prepare(self, full: list[Point], evaluator: HealthEvaluator, host: Fields) -> None:
        is_up = {gpu_id(p.tags): p.fields["up"] for p in self._newest if p.measurement == GPU}
        gpus = [
            gpu._replace(fields=_readings(gpu, is_up) | evaluator.verdict(gpu.tags))
            for gpu in full
            if gpu.measurement == GPU and gpu_id(gpu.tags) in is_up
        ]
        idle = {
            gpu.uuid: since
            for gpu, holders in by_gpu(full, PROCESS).items()
            if gpu.uuid and (since := idle_since(holders))
        }
        allocations = [p for p in full if p.measurement == PROCESS and not p.fields["processes"]]
        records = {key: record.copy() for key, record in evaluator.records.items()}
        self._prepared = HealthStatus(host, gpus, idle, records, self._covers_all_gpus, allocations)


def _readings(gpu: Point, is_up: dict[GpuId, int]) -> Fields:
    if not is_up[gpu_id(gpu.tags)]:
        return {"up": 0}
    return {name: value for name, value in gpu.fields.items() if name in _READINGS} | {"up": 1}
