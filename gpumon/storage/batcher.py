"""Gives a store that can block its own thread and a bounded queue."""

import math
import random
import threading
import time
from collections import deque

from gpumon.model.catalogue import EVENT, KEPT_LONGEST
from gpumon.model.errors import Failure, WarnOnce, cause_of
from gpumon.model.points import Point
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sampling.wakes import Wakes
from gpumon.storage.store import Status, Store

MAX_QUEUED_POINTS = 50_000
BATCH_POINTS, TRIAL_POINTS = 5000, 100
RETRY_SECONDS = 0.5


class Batcher:
    """A sink. The first points and every event go out at once, the rest each `flush_interval`.

    With an interval of 0, each tick goes out at once. A full sample has the ledger for the time
    before it, so it reaches the disk at once too, unless the interval is longer than that time.
    """

    def __init__(self, store: Store, flush_interval: float) -> None:
        self._store = store
        self._interval = flush_interval
        self._queue: deque[Point] = deque()
        self._unstored: list[Point] = []
        self._lock = threading.Lock()
        self._wakes = Wakes()
        self._is_urgent = self._is_first = True
        self._saved_at = -math.inf
        self._retry_at = 0.0
        self._deadline: float | None = None
        self._dropped = 0
        self._failing, self._overflowing = WarnOnce(), WarnOnce()
        self._thread = threading.Thread(target=self._run, name="gpumon-flush", daemon=True)
        self._thread.start()

    def write(self, tick: Tick, points: list[Point]) -> None:
        with self._lock:
            self._queue += points
            excess = self._drop_excess() if len(self._queue) > MAX_QUEUED_POINTS else 0
        if excess:
            where = self._store.status().destination
            self._overflowing.begin(f"Too much waits for {where}: dropping the oldest readings.")
        if self._is_first or not self._interval or EVENT in [point.measurement for point in points]:
            self._is_first, self._is_urgent = False, True
            self._wakes.wake()
        elif tick.depth is Depth.FULL and tick.monotonic - self._saved_at >= self._interval - 0.5:
            self._saved_at = tick.monotonic
            self._wakes.wake()

    def finish(self, deadline: float) -> None:
        """Starts the last write. `join` waits for it."""
        self._deadline = deadline
        self._wakes.wake()

    def join(self) -> None:
        self._thread.join(max(0, (self._deadline or 0) + 0.3 - time.monotonic()))
        with self._lock:
            self._dropped += len(self._queue) + len(self._unstored)
            self._queue.clear()

    def status(self) -> Status:
        status = self._store.status()
        problem = status.problem or self._failing.message
        return status._replace(dropped=status.dropped + self._dropped, problem=problem)

    def _drop_excess(self) -> int:
        """Drops the oldest telemetry, and sums, jobs and events only if nothing else is left."""
        excess, spared = len(self._queue) - MAX_QUEUED_POINTS, list[Point]()
        while len(self._queue) + len(spared) > MAX_QUEUED_POINTS and self._queue:
            if (point := self._queue.popleft()).measurement in KEPT_LONGEST:
                spared.append(point)
        self._queue.extendleft(reversed(spared[-MAX_QUEUED_POINTS:]))
        self._dropped += excess
        return excess

    def _run(self) -> None:
        # A random phase spreads a fleet's writes. SystemRandom ignores a training script's seed.
        phase = random.SystemRandom().uniform(0, self._interval)
        while self._deadline is None:
            period = self._interval
            pause = period - (time.monotonic() - phase) % period if period else None
            if self._failing.message and (pause is None or pause > RETRY_SECONDS):
                pause = RETRY_SECONDS
            is_due = not self._wakes.wait(pause)
            self._wakes.clear()
            is_due, self._is_urgent = is_due or self._is_urgent, False
            if time.monotonic() >= self._retry_at:
                self._flush()
            if is_due:
                self._store.send()
        self._flush()
        self._store.close(self._deadline)

    def _flush(self) -> None:
        """Stores the queue. A failing store is tried with a few points, which costs little."""
        left = len(self._queue)
        while left > 0 and (stored := self._store_next()):
            left -= stored

    def _store_next(self) -> int:
        with self._lock:
            count = min(len(self._queue), TRIAL_POINTS if self._failing.message else BATCH_POINTS)
            self._unstored = [self._queue.popleft() for _ in range(count)]
        try:
            self._store.store(self._unstored)
        except Exception as error:  # if this thread ended, nothing would be stored again
            cause = error if isinstance(error, Failure) else f"Storing failed: {error!r}."
            self._failing.begin(f"{cause} Points wait in memory meanwhile.", cause_of(error))
            self._retry_at, count = time.monotonic() + RETRY_SECONDS, 0
            with self._lock:
                self._queue.extendleft(reversed(self._unstored))
        else:
            where = self._store.status().destination
            self._failing.end(f"Writing to {where} again.")
            self._overflowing.end(f"{self._dropped} points for {where} were dropped.")
        self._unstored = []
        return count
