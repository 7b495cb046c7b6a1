"""Asks the store on behalf of visitors: seldom, few at a time, and never for long."""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable
from typing import TypeVar

from gpumon.accounting.prices import prices_of
from gpumon.config.settings import Settings
from gpumon.jobs.summary import RunSummary
from gpumon.model.catalogue import OWNER_TAGS
from gpumon.model.errors import Failure, UsageError, WarnOnce
from gpumon.model.periods import DAY, Period, viewer_zone
from gpumon.model.points import Point
from gpumon.queries.board import BoardReport, current_board_report, full_board_report
from gpumon.queries.fleet import (
    CLOCK_SKEW_NS,
    SILENT_MEMORY_NS,
    HostNow,
    read_fleet,
    without_owners,
)
from gpumon.queries.health import recent_troubles
from gpumon.queries.host import HostPast, read_host
from gpumon.queries.job import NoSuchJob, read_job
from gpumon.queries.jobs import SORTS, JobRow, list_jobs
from gpumon.queries.report import NothingRecorded, Report, build_report, why_empty
from gpumon.queries.selection import ACCOUNT, GROUP
from gpumon.storage.choice import open_reader
from gpumon.storage.reader import CannotAnswer, Reader
from gpumon.web import errors, parameters
from gpumon.web.cache import Cache

# An answer is kept for as long as a page waits before it asks again.
FLEET_SECONDS, OTHER_SECONDS = 5, 30
FLEET_TIMEOUT, OTHER_TIMEOUT = 10, 30
MAX_RUNNING, MAX_PENDING, MAX_KEPT = 2, 10, 40
MAX_ROWS = 5000
TROUBLES_NS = 7 * DAY
_OF_OWNERS = {*OWNER_TAGS, GROUP, ACCOUNT, "job"}

Result = TypeVar("Result")
Timed = tuple[Result, int]  # with the time at which it was asked


class QueryService:
    """Each raises PageRefusal. Those with a period or filters take them from the request."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.prices = settings, prices_of(settings)
        self.shows_owners = not (settings.web_hide_owners or settings.no_owners)
        self._fleet, self._others = Cache(FLEET_SECONDS, 1), Cache(OTHER_SECONDS, MAX_KEPT)
        self._pending = threading.Semaphore(MAX_PENDING)
        self._running = threading.Semaphore(MAX_RUNNING)
        self._down = WarnOnce()

    def whole_fleet(self) -> Timed[list[HostNow]]:
        """With its owners, and empty if nothing is stored."""

        def read(reader: Reader, now_ns: int) -> list[HostNow]:
            return read_fleet(reader, now_ns, SILENT_MEMORY_NS)

        return self._fleet.get(None, lambda: self._read(read, FLEET_TIMEOUT))

    def fleet(self) -> Timed[list[HostNow]]:
        hosts, time_ns = self.whole_fleet()
        if not hosts:
            why, _ = self._ask("empty", lambda r, t: why_empty(r, Period(t - SILENT_MEMORY_NS, t)))
            raise errors.nothing_there(f"{why} A new daemon shows within some seconds.")
        return hosts if self.shows_owners else [*map(without_owners, hosts)], time_ns

    def troubles(self) -> list[Point] | None:
        def read(reader: Reader, now_ns: int) -> list[Point] | None:
            period = Period(now_ns - TROUBLES_NS, now_ns + CLOCK_SKEW_NS)
            return recent_troubles(reader, period, self.shows_owners)

        return self._ask("troubles", read)[0]

    def sheet(self, host: HostNow | None, name: str) -> Timed[BoardReport]:
        def read(reader: Reader, now_ns: int) -> BoardReport:
            return full_board_report(
                reader, current_board_report(host, name) if host else None, name, now_ns
            )

        return self._ask(("sheet", host and host.name, name), read)

    def host(self, name: str) -> Timed[HostPast]:
        period = parameters.period()
        return self._ask(
            ("host", name, _filters()),
            lambda reader, _: read_host(reader, name, period, self.shows_owners),
            period,
        )

    def report(self) -> Timed[Report]:
        period, selection = parameters.period(), parameters.selection()
        by = parameters.text("by") or ("user" if self.shows_owners else "host")
        if selection.job or _OF_OWNERS & {name.lower() for name in (by, *selection.tags)}:
            self._need_owners()

        def read(reader: Reader, _: int) -> Report:
            report = build_report(reader, period, by, self.prices, True, selection)
            if len(report.usage.held) > MAX_ROWS:
                raise too_many_rows(len(report.usage.held), "report")
            return report if self.shows_owners else report._replace(runs=[])

        return self._ask(("report", by, _filters()), read, period)

    def jobs(self) -> Timed[tuple[list[JobRow], int, Period]]:
        """The first MAX_ROWS, and the number of all."""
        self._need_owners()
        period, selection = parameters.period(), parameters.selection()
        sort = parameters.choice("sort", SORTS)

        def read(reader: Reader, now_ns: int) -> tuple[list[JobRow], int, Period]:
            jobs = list_jobs(reader, period, now_ns, selection, self.prices, sort)
            return jobs[:MAX_ROWS], len(jobs), period

        return self._ask(("jobs", sort, _filters()), read, period)

    def job(self, name: str) -> Timed[RunSummary]:
        self._need_owners()
        key = ("job", name, viewer_zone.get())
        return self._ask(key, lambda reader, now_ns: read_job(reader, name, now_ns, self.prices))

    def _need_owners(self) -> None:
        if not self.shows_owners:
            raise errors.owners_hidden()

    def _ask(
        self, key: Hashable, read: Callable[[Reader, int], Result], period: Period | None = None
    ) -> Timed[Result]:
        def in_turn() -> Timed[Result]:
            with contextlib.ExitStack() as stack:
                for turns, seconds in ((self._pending, 0), (self._running, OTHER_TIMEOUT)):
                    if not turns.acquire(timeout=seconds):
                        raise errors.too_busy()
                    stack.callback(turns.release)
                return self._read(read, OTHER_TIMEOUT, period)

        return self._others.get(key, in_turn)

    def _read(
        self, read: Callable[[Reader, int], Result], seconds: float, period: Period | None = None
    ) -> Timed[Result]:
        now_ns, deadline = time.time_ns(), time.monotonic() + seconds
        try:
            with contextlib.closing(open_reader(self.settings, None, seconds, period)) as reader:
                reader.place, reader.deadline = "the store", deadline
                reader.remark = None if reader.keeps_events else reader.remark  # it names a folder
                result = read(reader, now_ns)
        except errors.HttpError:
            raise
        except (NothingRecorded, NoSuchJob) as error:
            raise errors.nothing_there(str(error)) from None
        except (UsageError, CannotAnswer) as error:
            raise errors.bad_request(str(error)) from None
        except Failure as error:
            if period and time.monotonic() > deadline:
                raise errors.bad_request(
                    f"The store gave no answer in {seconds} s. Ask for a shorter period or fewer"
                    " hosts, or use the command, which waits longer."
                ) from None
            self._down.begin(f"The pages have no answer. {error}")
            raise errors.store_down() from None
        self._down.end("The pages read the store again.")
        return result, now_ns


def too_many_rows(count: int, command: str) -> errors.HttpError:
    return errors.bad_request(
        f"The answer has {count:,} rows, and at most {MAX_ROWS:,} are served. Ask for a shorter"
        f" period, add a filter, or use gpumon {command}."
    )


def _filters() -> Hashable:
    """As they were written: "7d" is the same question a moment later."""
    return viewer_zone.get(), *(tuple(parameters.texts(name)) for name in parameters.FILTERS)
