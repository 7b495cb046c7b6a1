"""Runs the visitors' queries on the store, with a cache and with limits on number and time."""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, TypeVar

from gpumon.accounting.budgets import Balances
from gpumon.config.periods import parse_period
from gpumon.config.settings import Settings
from gpumon.jobs.summary import RunSummary
from gpumon.model.calendar import EVERY
from gpumon.model.errors import Failure, PartErrors, UsageError, WarnOnce, cause_of
from gpumon.model.periods import Period, viewer_zone
from gpumon.queries.arrivals import Arrivals
from gpumon.queries.board import BoardReport, current_board_report, full_board_report
from gpumon.queries.budgets import balances_or_problem
from gpumon.queries.demand import DEFAULT_SINCE, Demand, read_demand
from gpumon.queries.fleet import HostNow, read_expected_fleet
from gpumon.queries.job import read_job
from gpumon.queries.job_lookup import NoSuchJob
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.no_hosts import why_no_hosts
from gpumon.queries.report import Report, build_report
from gpumon.queries.selection import Selection
from gpumon.sampling.self_check import descriptor_shortage
from gpumon.storage.choice import open_reader
from gpumon.storage.ownerless import OwnerlessReader
from gpumon.storage.reader import CannotAnswer, OwnersHidden, Reader, ReadFault
from gpumon.web import errors, parameters
from gpumon.web.cache import Cache
from gpumon.web.files import BillingFiles
from gpumon.web.parameters import MAX_ROWS

if TYPE_CHECKING:
    from gpumon.demo.lab import Lab

# A result is cached for as long as its page waits between two refreshes.
FLEET_SECONDS, OTHER_SECONDS = 5, 30
FLEET_TIMEOUT, OTHER_TIMEOUT = 10, 30
MAX_RUNNING, MAX_PENDING, MAX_CACHED = 2, 10, 40

Result = TypeVar("Result")
Timed = tuple[Result, int]  # a result, and the time at which it was read


class QueryService:
    """The queries of the pages and the API.

    Every method raises HttpError if it has no result. A method that needs a period or filters
    reads them from the current request. If owners are hidden, no method can read them.
    """

    def __init__(self, settings: Settings, lab: "Lab | None" = None) -> None:
        self._lab = lab  # the demo simulates its past when it is asked for
        self.settings = settings
        self.shows_owners = not (settings.web_hide_owners or settings.no_owners)
        self.files = BillingFiles(settings, self.shows_owners)
        self._fleet_cache = Cache(FLEET_SECONDS, 1)
        self._read_fleet = partial(read_expected_fleet, arrivals=Arrivals())
        self._other_cache = Cache(OTHER_SECONDS, MAX_CACHED)
        self._pending = threading.Semaphore(MAX_PENDING)
        self._running = threading.Semaphore(MAX_RUNNING)
        self.background_slot = threading.Semaphore()  # for queries that no request waits for
        self.part_errors = PartErrors("The rest of the page works")
        self._store_problem = WarnOnce()

    def hosts(self) -> Timed[list[HostNow]]:
        """Returns all hosts that are not retired. The list may be empty."""
        return self._fleet_cache.get(None, lambda: self._read(self._read_fleet, FLEET_TIMEOUT))

    def fleet(self) -> Timed[list[HostNow]]:
        """Returns all hosts, or raises the reason why there is no host."""
        hosts, time_ns = self.hosts()
        if not hosts:
            reason, _ = self._cached_read("empty", why_no_hosts)
            raise errors.not_found(f"{reason} A new daemon appears within some seconds.")
        return hosts, time_ns

    def board_report(self, host: HostNow | None, name: str) -> Timed[BoardReport]:
        def read(reader: Reader, now_ns: int) -> BoardReport:
            return full_board_report(
                reader, current_board_report(host, name) if host else None, name, now_ns
            )

        return self._cached_read(("board", host and host.name, name), read)

    def cached_read(
        self, key: Hashable, read: Callable[[Reader, int], Result], period: Period | None = None
    ) -> Timed[Result]:
        """Runs a page's own query. With a period, the request's filters are part of the key."""
        return self._cached_read((key, period and _filter_key()), read, period)

    def report(self, with_charts: bool, with_causes: bool = True) -> Timed[Report]:
        """The time is that from which the period was counted."""
        time_ns = parameters.now_ns()
        period, selection = parameters.period(time_ns), parameters.selection()
        by = ",".join(parameters.texts("by")) or ("user" if self.shows_owners else "host")
        every = parameters.optional_choice("every", EVERY)

        def read(reader: Reader, _: int) -> Timed[Report]:
            request = (period, by, self.files.prices(), with_charts, selection)
            projects = self.files.projects(has_project([*by.split(","), *selection.tags]))
            report = build_report(
                reader, *request, every=every, projects=projects, with_causes=with_causes
            )
            if (rows := sum(len(table.held) for _, table in report.tables)) > MAX_ROWS:
                raise too_many_rows(rows, "report")
            return report, time_ns

        as_of = parameters.text("as_of")
        key = ("report", by, every, with_charts, with_causes, as_of, _filter_key())
        return self._cached_read(key, read, period)[0]

    def balances(self) -> Balances | None:
        """Returns the budgets at the end of the period. None if there are none to show."""
        if not (self.shows_owners and self.settings.budgets):
            return None
        period = parameters.period()

        def read(reader: Reader, _: int) -> Balances | None:
            balances = balances_or_problem(reader, self.settings, period)
            problem = self.files.noted("budgets", balances.problem if balances else None)
            return balances and balances._replace(problem=problem)

        needed = period
        if self._lab:
            from gpumon.demo.files import budgets_period

            needed = budgets_period(self.settings, period)
        found, _ = self._cached_read(("budgets", _filter_key(parameters.PERIOD)), read, needed)
        return found and found._replace(is_beside_filters=bool(str(parameters.selection())))

    def demand(self) -> Timed[Demand]:
        period = parameters.period(default_since=DEFAULT_SINCE)
        return self._demand(period, parameters.selection(), _filter_key())

    def recent_demand(self) -> Timed[Demand]:
        """Works like `demand`, for at least four weeks, and with no filter but by host and GPU."""
        asked, selection = parameters.period(), parameters.selection()
        least = parse_period(DEFAULT_SINCE, None, asked.end_ns)
        period = asked._replace(start_ns=min(asked.start_ns, least.start_ns))
        tags = {tag: values for tag, values in selection.tags.items() if tag in ("host", "model")}
        key = (_filter_key(parameters.PERIOD), repr(tags), frozenset(selection.gpus), "recent")
        return self._demand(period, Selection(tags, None, selection.gpus), key)

    def _demand(self, period: Period, selection: Selection, key: Hashable) -> Timed[Demand]:
        return self._cached_read(
            ("demand", key), lambda reader, _: read_demand(reader, period, selection), period
        )

    def job(self, name: str) -> Timed[RunSummary]:
        key = ("job", name, viewer_zone.get())
        if self._lab:
            self._lab.simulate([], [name])
        files = (self.files.prices(), self.files.projects(is_needed=False))
        return self._cached_read(key, lambda reader, now_ns: read_job(reader, name, now_ns, *files))

    def _cached_read(
        self, key: Hashable, read: Callable[[Reader, int], Result], period: Period | None = None
    ) -> Timed[Result]:
        """Returns the cached result, or reads it once fewer than MAX_RUNNING queries run."""

        def read_when_free() -> Timed[Result]:
            with contextlib.ExitStack() as stack:
                for semaphore, seconds in ((self._pending, 0), (self._running, OTHER_TIMEOUT)):
                    if not semaphore.acquire(timeout=seconds):
                        raise errors.too_busy()
                    stack.callback(semaphore.release)
                if self._lab and period:
                    self._lab.simulate([period])
                return self._read(read, OTHER_TIMEOUT, period)

        return self._other_cache.get(key, read_when_free)

    def _read(
        self, read: Callable[[Reader, int], Result], seconds: float, period: Period | None = None
    ) -> Timed[Result]:
        """Runs one query with a deadline, and turns its errors into HTTP errors."""
        now_ns, deadline = time.time_ns(), time.monotonic() + seconds
        try:
            with contextlib.closing(open_reader(self.settings, None, seconds, period)) as reader:
                reader.place, reader.deadline = "the store", deadline
                if reader.keeps_events:
                    reader.remark = None  # the remark of such a store names a folder
                result = read(reader if self.shows_owners else OwnerlessReader(reader), now_ns)
        except errors.HttpError:
            raise
        except OwnersHidden:
            raise errors.owners_hidden() from None
        except (NothingRecorded, NoSuchJob) as error:
            raise errors.not_found(str(error)) from None
        except (UsageError, CannotAnswer) as error:
            raise errors.bad_request(str(error)) from None
        except Failure as error:
            if shortage := descriptor_shortage():
                self._store_problem.begin(f"{shortage} The pages cannot read the store.", shortage)
                raise errors.out_of_descriptors() from None
            if period and time.monotonic() > deadline:
                raise errors.bad_request(
                    f"The store gave no answer in {seconds} s. Ask for a shorter period or fewer"
                    " hosts, or use the command, which waits longer."
                ) from None
            self._store_problem.begin(f"The pages cannot read the store. {error}", cause_of(error))
            is_refused = error.cause in (HTTPStatus.UNAUTHORIZED, ReadFault.NO_PERMISSION)
            raise (errors.login_refused() if is_refused else errors.store_down()) from None
        self._store_problem.end("The pages can read the store again.")
        return result, now_ns


def too_many_rows(count: int, command: str) -> errors.HttpError:
    return errors.bad_request(
        f"The answer has {count:,} rows, and at most {MAX_ROWS:,} are served. Ask for a shorter"
        f" period, add a filter, or use gpumon {command}."
    )


def has_project(names: Iterable[str]) -> bool:
    return "project" in (name.strip().lower() for name in names)


def _filter_key(names: Sequence[str] = parameters.FILTERS) -> Hashable:
    """Returns the filters as typed, so that "since=7d" has the same cache key a moment later."""
    return viewer_zone.get(), *(tuple(parameters.texts(name)) for name in names)
