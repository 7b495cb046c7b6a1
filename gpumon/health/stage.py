"""The daemon's side: it judges, remembers, logs each change and publishes its verdict."""

import logging
import math
import os

from gpumon.config.locks import fingerprint
from gpumon.config.settings import Settings
from gpumon.health.evaluator import HealthEvaluator
from gpumon.health.fault_store import MACHINE, FaultStore
from gpumon.health.host_signals import HostSignalReader
from gpumon.health.states import with_states
from gpumon.health.status_file import HealthStatus, StatusPublisher
from gpumon.model.catalogue import CATALOGUE, EVENT, GPU, PROCESS
from gpumon.model.errors import log
from gpumon.model.events import is_health_change
from gpumon.model.gpus import gpu_id
from gpumon.model.metric import LEDGER
from gpumon.model.points import Fields, Point
from gpumon.model.states import GpuState
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import FULL_INTERVAL, Depth
from gpumon.sources.system import boot_id

SAVE_SECONDS = 300  # for the readings that will show a reset
_DECIDED = ("up", "health", "health_reason", "health_codes", "gpu_state")
_PUBLISHED = {name for name, metric in CATALOGUE[GPU].items() if metric.written != LEDGER}


class DemoHealthMonitor:
    """It keeps simulated faults to itself."""

    def __init__(self) -> None:
        self._judge = HealthEvaluator()

    def decide(self, tick: Tick, points: list[Point]) -> list[Point]:
        points, events = self._judge.judge(tick, points)
        return with_states(tick, points) + events

    def host_fields(self) -> Fields:
        return self._judge.host_verdict()

    def close(self) -> None:
        pass


class HealthMonitor:
    """`name` tells this daemon's file from those of its user's other daemons."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._covers_all_gpus = not settings.gpus
        self._memory = FaultStore(settings.state_folder)
        self._judge = HealthEvaluator(self._memory.load(), boot_id())
        self._host_evidence = HostSignalReader([os.getuid()])
        self._publisher = StatusPublisher(fingerprint(settings.state_folder), name)
        self._full: list[Point] = []  # the last full sample's GPUs and holders
        self._ups: dict[object, int] = {}
        self._published_at = self._saved_at = -math.inf
        self._cleared_ns: object = {}
        self._has_seen_xids = False
        self._is_new = True

    def decide(self, tick: Tick, points: list[Point]) -> list[Point]:
        """Takes points that the ledger has booked."""
        news = self._host_evidence.read(tick, points)
        points, events = self._judge.judge(tick, points, news)
        points = with_states(tick, points)
        for each in events:
            _log_event(each)
        if tick.depth is Depth.FULL:
            if self._is_new:
                self._is_new = False
                self._log_standing_problems(events)
            self._full = [point for point in points if point.measurement in (GPU, PROCESS)]
        has_changed = bool(events or news.kernel) or any(p.measurement == EVENT for p in points)
        if news.cleared_ns and news.cleared_ns != self._cleared_ns:
            self._cleared_ns, has_changed = news.cleared_ns, True
        if tick.depth is not Depth.EVENTS:
            self._ups = {gpu_id(p.tags): p.fields["up"] for p in points if p.measurement == GPU}
        self._has_seen_xids |= any(entry.code for entry in news.kernel)
        now = tick.monotonic
        if events or now - self._saved_at >= (1 if has_changed else SAVE_SECONDS):
            self._saved_at = now
            self._memory.save(self._judge.records)
        if has_changed or tick.depth is Depth.FULL or now - self._published_at >= FULL_INTERVAL:
            self._publish(now)
        return points + events

    def host_fields(self) -> Fields:
        is_readable = self._host_evidence.kernel_log.problem is None
        return self._judge.host_verdict() | {"kernel_log_readable": int(is_readable)}

    def close(self) -> None:
        self._memory.save(self._judge.records)
        self._memory.close()
        has_problems = any(record.problems for record in self._judge.records.values())
        self._publisher.close(keep=has_problems or self._has_seen_xids)
        self._host_evidence.close()

    def _publish(self, now: float) -> None:
        self._published_at = now
        gpus, idle_since = [], {}
        for gpu in (point for point in self._full if point.measurement == GPU):
            identity = gpu_id(gpu.tags)
            if identity not in self._ups:
                continue
            fields = {n: v for n, v in gpu.fields.items() if n in _PUBLISHED and n not in _DECIDED}
            fields = (fields if self._ups[identity] else {}) | {"up": self._ups[identity]}
            gpus.append(gpu._replace(fields=fields | self._judge.verdict(gpu.tags)))
            if identity.uuid and gpu.fields["gpu_state"] == GpuState.IDLE:
                holders = (p for p in self._full if p is not gpu and gpu_id(p.tags) == identity)
                idle_since[identity.uuid] = max(p.fields["idle_since_seconds"] for p in holders)
        records = self._judge.records
        bulletin = HealthStatus(
            self.host_fields(), gpus, idle_since, records, self._covers_all_gpus
        )
        empty = [p for p in self._full if p.measurement == PROCESS and not p.fields["processes"]]
        self._publisher.publish(bulletin._replace(allocations=empty))

    def _log_standing_problems(self, events: list[Point]) -> None:
        """Those from before a restart, which are no change."""
        changed = {each.tag("uuid") or MACHINE for each in events}
        for key, record in self._judge.records.items():
            if record.problems and key not in changed:
                name = f"GPU {dict(record.tags)['gpu']}" if record.tags else "The machine"
                log.warning("%s is still %s: %s.", name, record.health.name.lower(), record.reason)


def _log_event(each: Point) -> None:
    if is_health_change(each):
        level = logging.WARNING if each.fields["code"] else logging.INFO
        log.log(level, "%s", each.fields["message"])
    else:
        log.debug("In the kernel log: %s", each.fields["message"])
