"""What the daemon alone decides: the ledger and its sums, health, jobs and each GPU's state."""

import contextlib
import threading
from typing import IO

from gpumon.accounting.allocations import Allocations
from gpumon.accounting.ledger import Ledger
from gpumon.accounting.rollup_state import SavedRollups
from gpumon.config.locks import fingerprint, try_lock
from gpumon.config.settings import Settings
from gpumon.health.stage import DemoHealthMonitor, HealthMonitor
from gpumon.jobs.tracker import JobTracker
from gpumon.model.errors import WarnOnce
from gpumon.model.points import Fields, Point
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth


class Books:
    """Of twin daemons, one keeps them: their first and last intervals would overlap."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ledger = Ledger(settings.polling_interval)
        self._health: HealthMonitor | DemoHealthMonitor | None = None
        self._sums: SavedRollups | None = None
        self._jobs: JobTracker | None = None
        folder = settings.job_mapping_dir
        self._allocations = Allocations(folder, settings.no_owners) if folder else None
        twins = (settings.endpoint, settings.labels, sorted(settings.gpus))
        self._name = fingerprint(*twins, settings.polling_interval)
        self._lock: IO[bytes] | None = None
        self._standby = WarnOnce()
        self._in_use = threading.Lock()
        self._is_closed = False
        self._claim()

    def are_ours(self, tick: Tick) -> bool:
        if self._standby.message and tick.depth is Depth.FULL:
            self._claim()
        return not self._standby.message

    def keep(self, tick: Tick, points: list[Point]) -> tuple[list[Point], list[Point]]:
        """The present, for every output; and entries about the past, for the stores alone."""
        with self._in_use:
            if not (self._health and self._sums) or self._is_closed:
                return [], []
            points = self._allocations.add_to(tick, points) if self._allocations else points
            points, departed = self._ledger.book(tick, points)
            points = self._health.decide(tick, points)
            past = departed + self._sums.add(tick, points + departed)
            if not self._jobs:
                return points, past
            events = self._jobs.follow(tick, points + departed)
            return self._jobs.with_hangs(points) + events, past + self._jobs.due_progress(tick)

    def host_fields(self) -> Fields:
        return self._health.host_fields() if self._health else {}

    def finish(self) -> list[Point]:
        """Takes no more samples, and returns the last points to store."""
        with self._in_use:
            self._is_closed = True
            running = self._jobs.progress() if self._jobs else []
            return running + (self._sums.close() if self._sums else [])

    def close(self) -> None:
        with self._in_use:
            for part in filter(None, (self._health, self._jobs, self._allocations)):
                part.close()
        if self._lock:
            self._lock.close()

    def _claim(self) -> None:
        settings = self._settings
        path = settings.state_folder / f"ledger-{self._name}.lock"
        # With no state folder, a twin's points still overwrite ours on the grid.
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (lock := try_lock(path)):
                self._standby.begin(
                    "Another gpumon runs with the same settings, and keeps the ledger."
                )
                return
            self._lock = lock
        self._standby.end("The other gpumon has stopped; this one now keeps the ledger.")
        self._sums = SavedRollups(settings.state_folder, self._name)
        self._jobs = None if settings.no_owners else JobTracker(settings, self._name)
        name = fingerprint(path)
        self._health = DemoHealthMonitor() if settings.demo else HealthMonitor(settings, name)
