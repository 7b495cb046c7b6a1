"""A monitor's subscription to the shared sampler, kept across its windows."""

import math
import numbers
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpumon.library.window import Sample, Window, WindowSummary
from gpumon.model.errors import UsageError
from gpumon.model.periods import SECOND
from gpumon.model.points import Point
from gpumon.recording import shared_sampler
from gpumon.sampling.sampler import Subscription, Tick
from gpumon.sampling.schedule import Depth, max_gap

MIN_INTERVAL = 0.01
FIRST_SAMPLE_SECONDS = 8.0  # the driver's start, and one stalled GPU
GAP_SECONDS = 30.0  # a job that holds the GIL can keep the sampler out for a while

Extract = Callable[[Sequence[Point]], Mapping[Any, float]]
_feeds: "weakref.WeakSet[Feed]" = weakref.WeakSet()


def positive_seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < 1e9:
        raise UsageError(f"{name}={value!r} is not a positive number of seconds; try {name}=1.")
    return float(value)


class Feed:
    """A sink that keeps sampling between windows, so that only its first reading can wait."""

    def __init__(self, interval: float, extract: Extract, full_interval: float = 0) -> None:
        self.lock = threading.RLock()
        self._interval, self._full_interval = max(interval, MIN_INTERVAL), full_interval
        self._extract = extract
        self._newest = self._blank = Sample(-math.inf, math.nan, (), extract(()))
        self._windows: set[Window] = set()
        self._subscription: Subscription | None = None
        self._first_sample_due = 0.0
        _feeds.add(self)

    def open(self) -> Window:
        window = Window(time.monotonic(), max(max_gap(self._interval), GAP_SECONDS))
        with self.lock:
            self._windows.add(window)
            self.start()
        return window

    def close(self, window: Window) -> None:
        with self.lock:
            self._windows.discard(window)

    def restart(self, window: Window) -> None:
        with self.lock:
            window.restart(time.monotonic())

    def summary(self, window: Window) -> WindowSummary:
        self.newest()
        with self.lock:
            return window.summary(time.monotonic(), self._newest)

    def newest(self) -> Sample:
        """Waits only if the first sample is still on its way."""
        sampled = self.start().sampled
        if not sampled.is_set():
            sampled.wait(self._first_sample_due - time.monotonic())
        return self._newest

    def start(self) -> Subscription:
        with self.lock:
            if not self._subscription:
                self._newest = self._blank
                self._first_sample_due = time.monotonic() + FIRST_SAMPLE_SECONDS
                self._subscription = Subscription(self, self._interval, self._full_interval)
                shared_sampler.subscribe(self._subscription)
            return self._subscription

    def release(self) -> None:
        with self.lock:
            subscription, self._subscription = self._subscription, None
        if subscription:
            shared_sampler.unsubscribe(subscription, last_sample=False)

    def abandon(self) -> None:
        """Asks the sampler's thread to release it. It takes no lock, so it suits a finalizer."""
        if subscription := self._subscription:
            subscription.leaving = True

    def write(self, tick: Tick, points: list[Point]) -> None:
        if tick.depth is Depth.EVENTS:
            return
        sample = Sample(tick.monotonic, tick.time_ns / SECOND, points, self._extract(points))
        with self.lock:
            self._newest = sample
            for window in self._windows:
                window.add(sample)
            is_abandoned = self._subscription and self._subscription.leaving
        if is_abandoned:
            self.release()


def _leave_parents_sampler() -> None:
    """A forked child subscribes anew only if it uses a feed."""
    for feed in _feeds:
        feed.lock, feed._subscription = threading.RLock(), None


os.register_at_fork(after_in_child=_leave_parents_sampler)
