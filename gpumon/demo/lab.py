"""The history of the demo's lab. A part of its past is simulated when it is first asked for.

What the lab does follows from the time alone, so every command and page shows the same lab.
"""

import contextlib
import itertools
import logging
import math
import tempfile
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gpumon.config.settings import Settings
from gpumon.demo.daemon import LIVE_SECONDS, LabDaemon
from gpumon.demo.files import budgets_period, with_lab_files
from gpumon.demo.hosts import HOSTS, period_of_job
from gpumon.jobs import tracker
from gpumon.model.calendar import CalendarPeriod, local_day
from gpumon.model.errors import Failure, WarnOnce, log
from gpumon.model.periods import DAY, HOUR, MILLISECOND, MINUTE, SECOND, Period
from gpumon.model.points import Labels
from gpumon.storage.sqlite.reader import HistoryReader
from gpumon.storage.sqlite.writer import HistoryWriter

BLOCK_NS = 2 * DAY  # no job runs across a multiple of this, so each block can be simulated alone
LAST_DAYS_STEP_NS = 15 * MINUTE  # before the last day, there is one sample in each hour
FIRST_PAGES_NS = 7 * DAY  # what the pages show when they are asked for no period
COMPLETE_AFTER_SECONDS = 600
HISTORY_LIMIT = 200_000_000


class _LabWriter(HistoryWriter):
    """It rolls nothing up while older points may still come."""

    is_complete = False

    def tidy(self, now_ns: int, seconds: float = math.inf, trusts_clock: bool = True) -> None:
        if self.is_complete:
            super().tidy(now_ns, seconds, trusts_clock)


class Lab:
    """The lab has run since `first_ns`. There are also samples just before the times `edges_ns`."""

    def __init__(
        self, folder: Path, series: str, first_ns: int, edges_ns: Collection[int] = ()
    ) -> None:
        self._first_ns, self._edges_ns, self._now_ns = first_ns, edges_ns, time.time_ns()
        # It is some hours ago, and the same for a whole day.
        self._breaks_ns = (self._now_ns - 4 * HOUR) // DAY * DAY + 3 * HOUR
        self._writers = [
            _LabWriter(folder, Labels(series, (("host", host.name),)), HISTORY_LIMIT)
            for host in HOSTS
        ]
        self._running: list[LabDaemon] = []
        self._blocks: set[int] = set()
        self._simulating, self._writing = threading.Lock(), threading.Lock()

    def simulate(self, periods: Iterable[Period], job_names: Iterable[str] = ()) -> None:
        """Stores what is still missing of the last day, of these periods and of these jobs."""
        of_jobs = filter(None, (period_of_job(name, self._now_ns) for name in job_names))
        last_day = Period(min(self._breaks_ns - HOUR, self._now_ns - DAY), self._now_ns + 1)
        wanted = {block for each in (last_day, *periods, *of_jobs) for block in self._within(each)}
        if wanted <= self._blocks:
            return
        with self._simulating:
            missing = enumerate(sorted(wanted - self._blocks))
            for _, group in itertools.groupby(missing, lambda item: item[1] - item[0]):
                blocks = [block for _, block in group]
                self._simulate(Period(blocks[0] * BLOCK_NS, (blocks[-1] + 1) * BLOCK_NS))
                self._blocks.update(blocks)

    def complete(self) -> None:
        """Simulates the whole past. From then on, old points are rolled up as in any history."""
        self.simulate([Period(self._first_ns, self._now_ns)])
        for writer in self._writers:
            writer.is_complete = True

    def sample_now(self) -> None:
        now_ns = time.time_ns()
        for daemon, writer in zip(self._running, self._writers, strict=True):
            with self._writing:
                writer.store(daemon.sample(now_ns, LIVE_SECONDS))

    def close(self) -> None:
        with self._writing:
            for writer in self._writers:
                writer.close(0)

    def _within(self, period: Period) -> range:
        start_ns, end_ns = (
            max(period.start_ns, self._first_ns),
            min(period.end_ns, self._now_ns + 1),
        )
        return range(start_ns // BLOCK_NS, (end_ns - 1) // BLOCK_NS + 1)

    def _simulate(self, period: Period) -> None:
        times = self._sample_times(period)
        for host, writer in zip(HOSTS, self._writers, strict=True):
            daemon = LabDaemon(host, self._breaks_ns)
            daemon.sample_without_jobs(period.start_ns - SECOND)
            points = [p for t in times for p in daemon.sample(t, self._step_ns(t) / SECOND)]
            if period.end_ns > self._now_ns:
                self._running.append(daemon)
            else:
                points += daemon.sample_without_jobs(period.end_ns + MINUTE)
            with self._writing:
                writer.store([p for p in points if period.start_ns <= p.time_ns < period.end_ns])

    def _sample_times(self, period: Period) -> list[int]:
        """A sample stands for the time before it, so it is taken just before its step ends."""
        steps = range(period.start_ns, period.end_ns + 1, LAST_DAYS_STEP_NS)
        ends = [end_ns for end_ns in steps if end_ns % self._step_ns(end_ns) == 0]
        times = {end_ns - SECOND for end_ns in ends}
        times |= {
            edge_ns - MILLISECOND for edge_ns in self._edges_ns if edge_ns - SECOND not in times
        }
        return sorted(t for t in times if period.start_ns <= t < min(period.end_ns, self._now_ns))

    def _step_ns(self, time_ns: int) -> int:
        return LAST_DAYS_STEP_NS if time_ns > (self._now_ns - DAY) // HOUR * HOUR else HOUR


def _two_months_before(time_ns: int) -> int:
    """Returns the start of the month before last. One more day covers every viewer's time zone."""
    month = CalendarPeriod.containing("month", local_day(time_ns))
    return month.before().before().period.start_ns - DAY


@contextlib.contextmanager
def _new_lab(
    settings: Settings, first_ns: int, edges_ns: Collection[int] = ()
) -> Iterator[tuple[Lab, Path]]:
    with tempfile.TemporaryDirectory(prefix="gpumon-") as name:
        lab = Lab(Path(name), settings.labels.series, first_ns, edges_ns)
        log.addFilter(_is_not_about_a_job)
        try:
            yield lab, Path(name)
        finally:
            log.removeFilter(_is_not_about_a_job)
            lab.close()


def _is_not_about_a_job(record: logging.LogRecord) -> bool:
    """A daemon warns of each hang, and the lab's past has many."""
    return record.pathname != tracker.__file__


@contextlib.contextmanager
def lab_reader(
    settings: Settings, period: Period, job_names: Iterable[str] = ()
) -> Iterator[HistoryReader]:
    """Gives a reader for one command. A period from before the lab's past has a past of its own."""
    now_ns, first_ns = time.time_ns(), _two_months_before(time.time_ns())
    jobs = [each for name in job_names if (each := period_of_job(name, now_ns))]
    if (end_ns := min(each.end_ns for each in (period, *jobs))) <= first_ns + DAY:
        first_ns = _two_months_before(end_ns - 1)
    with _new_lab(settings, first_ns, [*period, now_ns]) as (lab, folder):
        lab.simulate([period, budgets_period(settings, period), *jobs])
        with contextlib.closing(HistoryReader(folder, settings.labels.series)) as reader:
            reader.place = "the demo's lab"
            yield reader


@contextlib.contextmanager
def running_lab(settings: Settings) -> Iterator[tuple[Lab, Settings]]:
    """Gives a lab that goes on recording, and the settings that read it."""
    now_ns, is_over = time.time_ns(), threading.Event()
    with contextlib.ExitStack() as stack:
        lab, folder = stack.enter_context(_new_lab(settings, _two_months_before(now_ns)))
        settings = stack.enter_context(with_lab_files(settings))
        lab.simulate([Period(now_ns - FIRST_PAGES_NS, now_ns)])
        lab.sample_now()
        thread = threading.Thread(target=_keep_running, args=[lab, is_over], daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(is_over.set)
        yield lab, replace(settings, host=None, database=None, state_dir=folder)


def _keep_running(lab: Lab, is_over: threading.Event) -> None:
    problem, completion = WarnOnce(), threading.Timer(COMPLETE_AFTER_SECONDS, lab.complete)
    completion.daemon = True
    completion.start()
    while not is_over.wait(LIVE_SECONDS - time.time() % LIVE_SECONDS):
        try:
            lab.sample_now()
        except Failure as error:
            problem.begin(str(error), error.cause)
    completion.cancel()
