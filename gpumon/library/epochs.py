"""The base class of the Keras and Lightning callbacks that print each epoch's averages."""

import weakref
from collections.abc import Mapping
from typing import Any

from gpumon.library.averages import averaged_values
from gpumon.library.display import Display, energy_line, print_line
from gpumon.library.feed import Feed, positive_seconds
from gpumon.library.monitor import GPUStatMonitor
from gpumon.model.errors import log


class EpochAverages:
    """Runs a monitor for each epoch.

    The monitors share one feed, so only the first epoch waits for the driver.
    """

    monitor: GPUStatMonitor | None = None
    _feed: Feed | None = None

    def __init__(self, delay: float = 1, display_options: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        positive_seconds("delay", delay)
        Display.parse(display_options)
        self.delay, self.display_options = delay, display_options or {}

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the threads. The copy in a spawned rank starts its own."""
        return {**vars(self), "monitor": None, "_feed": None, "_finalizer": None}

    def _begin_epoch(self) -> None:
        self._stop_monitor()
        self._feed = self._feed or Feed(self.delay, averaged_values)
        self.monitor = GPUStatMonitor(self.delay, self.display_options, _feed=self._feed)
        # Keras calls no hook when `fit` fails, so sampling also ends with the callback object.
        self._finalizer = weakref.finalize(self, _abandon, self.monitor, self._feed)

    def _end_epoch(self) -> None:
        if self.monitor and not self.monitor.stopped:
            self._stop_monitor()
            try:
                print_line("")
                self.monitor.display_average_stats_per_gpu()
                if averages := self.monitor.average_stats:
                    print_line(energy_line(averages))
            except (OSError, UnicodeError) as error:  # a report must not end the training
                log.warning("Cannot print the epoch's GPU averages: %s. Check stdout.", error)

    def _end_training(self) -> None:
        self._stop_monitor()
        if self._feed:
            self._feed.release()

    def _stop_monitor(self) -> None:
        if self.monitor:
            self.monitor.stop()
            self._finalizer.detach()


def _abandon(monitor: GPUStatMonitor, feed: Feed) -> None:
    monitor._end()
    feed.abandon()
