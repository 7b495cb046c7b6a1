"""Repeats file I/O on a thread of its own, so that the sampler's thread never waits for a disk."""

import threading
from collections.abc import Callable

from gpumon.model.errors import PartErrors
from gpumon.sampling.wakes import Wakes

CLOSE_SECONDS = 0.3


class Poller:
    """Calls `poll` at the start, then every `interval` seconds and after each `wake`."""

    def __init__(self, poll: Callable[[], None], interval: float, errors: PartErrors) -> None:
        self.has_polled = threading.Event()
        self.interval = interval
        self._poll, self._errors = poll, errors
        self._wakes = Wakes()
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run, name="gpumon-poller", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wakes.wake()

    def stop(self) -> None:
        """Ends the polling without waiting for it. `poll` itself may call this."""
        self._is_stopped = True
        self.wake()

    def close(self) -> None:
        self.stop()
        self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        while not self._is_stopped:
            try:
                self._poll()
            except Exception as error:
                self._errors.note(getattr(self._poll, "__self__", self), error)
            if not self.has_polled.is_set():
                self.has_polled.set()
            self._wakes.wait(self.interval)
