"""Notices that the clock was set back while the daemon was not running."""

import time
from pathlib import Path

from gpumon.config.state_files import StateFiles
from gpumon.model.errors import log
from gpumon.model.periods import SECOND, local_time
from gpumon.sampling.sampler import CLOCK_STEP_NS, Past

FORMAT_VERSION = 1
SAVE_NS = 30 * SECOND


class SavedClock:
    def __init__(self, state_folder: Path, name: str) -> None:
        self._files = StateFiles(state_folder / f"clock-v{FORMAT_VERSION}", "its times")
        self._name = name
        self._saved_ns = -SAVE_NS

    def load(self) -> Past:
        saved = self._files.load(lambda numbers: [int(numbers[n]) for n in range(3)], self._name)
        newest_ns, steps_back, booted_ns = saved.get(self._name, (0, 0, 0))
        # After a crash, the time of the last sample is known only to within SAVE_NS.
        stepped_ns = max(newest_ns - time.time_ns(), booted_ns - _booted_ns())
        if stepped_ns < CLOCK_STEP_NS:
            return Past(0, steps_back)
        log.info("The clock was set back since %s. No older point is lost.", local_time(newest_ns))
        return Past(newest_ns + SAVE_NS, steps_back + 1)

    def keep(self, past: Past) -> None:
        if time.monotonic_ns() - self._saved_ns >= SAVE_NS:
            self._saved_ns = time.monotonic_ns()
            self._files.save({self._name: [*past, _booted_ns()]})

    def close(self, past: Past) -> None:
        self._files.save({self._name: [*past, _booted_ns()]})
        self._files.close()


def _booted_ns() -> int:
    """By the wall clock, so it moves when that is set."""
    return time.time_ns() - time.monotonic_ns()
