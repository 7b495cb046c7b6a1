"""The stage that saves the time of the last sample, to notice a clock set back during a stop."""

import time
from pathlib import Path

from gpumon.config.state_files import StateFiles
from gpumon.model.errors import log
from gpumon.model.periods import SECOND, local_time
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.sampler import CLOCK_STEP_NS, ClockHistory, Subscription

FORMAT_VERSION = 1
SAVE_NS = 30 * SECOND


class SavedClockStage(Stage):
    """Gives the subscription the clock history of the daemon's last run, and saves the new one."""

    def __init__(self, state_folder: Path, name: str, subscription: Subscription) -> None:
        self._files = StateFiles(state_folder / f"clock-v{FORMAT_VERSION}", "its times")
        self._name, self._subscription = name, subscription
        self._saved_ns = -SAVE_NS
        subscription.clock_history = self._load()

    def process(self, sample: Sample) -> Sample:
        if time.monotonic_ns() - self._saved_ns >= SAVE_NS:
            self._save()
        return sample

    def close(self) -> None:
        self._save()
        self._files.close()

    def _load(self) -> ClockHistory:
        saved = self._files.load(lambda numbers: [int(numbers[n]) for n in range(3)], self._name)
        newest_ns, steps_back, booted_ns = saved.get(self._name, (0, 0, 0))
        stepped_ns = max(newest_ns - time.time_ns(), booted_ns - _booted_ns())
        if stepped_ns < CLOCK_STEP_NS:
            return ClockHistory(0, steps_back)
        log.info("The clock was set back since %s. No older point is lost.", local_time(newest_ns))
        # After a crash, the time of the last sample is known only to within SAVE_NS.
        return ClockHistory(newest_ns + SAVE_NS, steps_back + 1)

    def _save(self) -> None:
        self._saved_ns = time.monotonic_ns()
        self._files.save({self._name: [*self._subscription.clock_history, _booted_ns()]})


def _booted_ns() -> int:
    """Returns the time of the boot by the wall clock. It moves when that clock is set."""
    return time.time_ns() - time.monotonic_ns()
