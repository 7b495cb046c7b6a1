"""Implements GPUStatMonitor, which averages all GPUs over one time window."""

import threading
from collections.abc import Mapping
from queue import SimpleQueue
from typing import Any

from gpumon.library.averages import Averages, averaged_values
from gpumon.library.display import Display
from gpumon.library.feed import Feed, positive_seconds
from gpumon.library.window import WindowSummary


class GPUStatMonitor(threading.Thread):
    """Averages every GPU's readings from now until `stop()`.

    Args:
        delay: Seconds between samples.
        display_options: gpustat's options for the printed lines, such as `{"show_power": True}`.

    Example:
        monitor = gpumon.GPUStatMonitor(delay=1)
        train()
        monitor.stop()
        monitor.display_average_stats_per_gpu()
    """

    def __init__(
        self,
        delay: float = 1,
        display_options: Mapping[str, Any] | None = None,
        *,
        _feed: Feed | None = None,
    ) -> None:
        super().__init__(name="gpumon-monitor", daemon=True)
        Display.parse(display_options)
        self.delay, self.display_options = delay, display_options or {}
        self._feed = _feed or Feed(positive_seconds("delay", delay), averaged_values)
        self._owns_feed = _feed is None
        self._window = self._feed.open()
        self._final: WindowSummary | None = None
        self._ending: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a finalizer
        self.start()

    @property
    def stopped(self) -> bool:
        return self._final is not None

    @property
    def average_stats(self) -> Averages:
        """Each GPU's averages so far."""
        return Averages(self._summary())

    @property
    def total_number_of_entries(self) -> int:
        return self._summary().samples

    def stop(self) -> Averages:
        """Ends the sampling without waiting for it, and returns each GPU's averages."""
        self._final = self._summary()
        self._end()
        return Averages(self._final)

    def reset(self) -> None:
        """Forgets the samples so far. A stopped monitor keeps its averages."""
        self._feed.restart(self._window)

    def display_average_stats_per_gpu(self) -> None:
        """Prints a line for each GPU, as gpustat does."""
        Display.parse(self.display_options).show(self.average_stats)

    def run(self) -> None:
        # This thread only releases the sampler, so that `stop` does not have to wait for that.
        self._ending.get()
        self._feed.close(self._window)
        if self._owns_feed:
            self._feed.release()

    def _end(self) -> None:
        self._ending.put(None)

    def _summary(self) -> WindowSummary:
        return self._final or self._feed.summary(self._window)
