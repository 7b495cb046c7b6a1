"""Rolls up old points and enforces the size limit, in small steps that block no writer long."""

import math
import sqlite3
import time
from collections.abc import Sequence

from gpumon.model.catalogue import GPU, HOST, JOB
from gpumon.model.errors import WarnOnce, log
from gpumon.model.periods import DAY, HOUR, MINUTE, TimeForm, local_time
from gpumon.storage.sqlite import deletion, tiers
from gpumon.storage.sqlite.tiers import HOURS, MINUTES, RAW, Tier

RAW_AGE_NS, MINUTES_AGE_NS = 2 * DAY, 30 * DAY
# The newest points stay raw whatever the limit is. top and doctor read them, and a second daemon
# with the same settings must be able to merge its copies into them.
RECENT_NS = 10 * MINUTE
DEFAULT_LIMIT = 2_000_000_000
VACUUM_PAGES = 256
RECOUNT_SECONDS = 600
_ROLLED_UP_EARLY = [each for each in tiers.ROLLED_UP if each != JOB]  # a roll-up keeps no job ID
_DELETIONS = {
    "the local history's readings, but no sum, job or event,": deletion.delete_oldest_telemetry,
    "the local history": deletion.delete_oldest_hour,
}


class Upkeep:
    def __init__(self, database: sqlite3.Connection, limit: int | None) -> None:
        self._database = database
        self._new_limit = limit
        self._limit = DEFAULT_LIMIT
        self._full_warning, self._limit_warning = WarnOnce(), WarnOnce()
        self._counted_at, self._cutoffs_ns = -math.inf, [0, 0]
        self._deleted_before_ns: dict[str, int] = {}  # by what was deleted

    def run(self, now_ns: int, seconds: float, trusts_clock: bool) -> None:
        """Takes one step, and more while there is work and `seconds` have not passed."""
        deadline = time.monotonic() + seconds
        self._sync_limit()
        cutoffs_ns = [now_ns - RAW_AGE_NS, now_ns - MINUTES_AGE_NS]
        if not trusts_clock:
            cutoffs_ns = list(map(min, cutoffs_ns, self._cutoffs_by_recorded_hours()))
        try:
            while self._step(now_ns, *cutoffs_ns) and time.monotonic() < deadline:
                pass
        finally:
            self._log_deletions()

    def _cutoffs_by_recorded_hours(self) -> list[int]:
        """Returns the times before which raw points and minutes are old enough to roll up.

        Only hours that have points count as age, so a clock that is ahead rolls nothing up early.
        """
        if time.monotonic() - self._counted_at >= RECOUNT_SECONDS:
            self._counted_at = time.monotonic()
            hours = {RAW: RAW_AGE_NS // HOUR, MINUTES: (MINUTES_AGE_NS - RAW_AGE_NS) // HOUR}
            self._cutoffs_ns = [self._start_of_newest_hours(*item) for item in hours.items()]
        return self._cutoffs_ns

    def _start_of_newest_hours(self, tier: Tier, hours: int) -> int:
        """Returns where the newest `hours` hours with points begin, or 0 if there are fewer."""
        start_ns = 2**63 - 1
        newest = (
            f"(SELECT max(time_ns) FROM {tier.table(m)} WHERE time_ns < ?1)" for m in (GPU, HOST)
        )
        query = f"SELECT {', '.join(newest)}"
        for _ in range(hours):
            times = self._database.execute(query, (start_ns,)).fetchall()[0]
            start_ns = max(time_ns or 0 for time_ns in times) // HOUR * HOUR
            if not start_ns:
                break
        return start_ns

    def _sync_limit(self) -> None:
        """Saves a given limit in the file, and loads the saved limit.

        Otherwise a writer that was given no limit would cut the file down to the default.
        """
        if self._new_limit is not None:
            save = "REPLACE INTO settings VALUES ('history_limit', ?)"
            self._database.execute(save, (self._new_limit,))
            self._new_limit = None
        find = "SELECT value FROM settings WHERE name = 'history_limit'"
        for (limit,) in self._database.execute(find).fetchall():
            self._limit = limit

    def _step(self, now_ns: int, raw_before_ns: int, minutes_before_ns: int) -> bool:
        """Does a small piece of work. Returns whether more may be left."""
        rolled_up = [
            self._roll_up(RAW, MINUTES, raw_before_ns),
            self._roll_up(MINUTES, HOURS, minutes_before_ns),
        ]
        pages, free = self._pragma("page_count"), self._pragma("freelist_count")
        excess = pages - self._limit // self._pragma("page_size")
        if excess > 0 and free:
            # `execute` would stop after the first page.
            self._database.executescript(f"PRAGMA incremental_vacuum({min(excess, VACUUM_PAGES)})")
            return self._pragma("page_count") < pages or any(rolled_up)
        return any(rolled_up) or (excess > 0 and self._make_room(now_ns - RECENT_NS))

    def _make_room(self, before_ns: int) -> bool:
        """Rolls up early, or else deletes the oldest hour of what matters least."""
        if (
            self._roll_up(RAW, MINUTES, before_ns, _ROLLED_UP_EARLY)
            or self._roll_up(MINUTES, HOURS, before_ns)
            or deletion.thin_job_points(self._database, before_ns)
        ):
            self._full_warning.begin(
                "The local history has reached --history_limit, so samples are rolled up early."
                " Sums, peaks and events stay exact."
            )
            return True
        for what, delete in _DELETIONS.items():
            if end_ns := delete(self._database, before_ns):
                self._deleted_before_ns[what] = end_ns
                return True
        self._limit_warning.begin(
            f"The local history's last hour alone is over --history_limit ({self._limit:,} bytes),"
            " and is kept. Raise the limit, or the polling interval."
        )
        return False

    def _roll_up(
        self,
        source: Tier,
        target: Tier,
        before_ns: int,
        measurements: Sequence[str] = tiers.ROLLED_UP,
    ) -> bool:
        """Rolls up each measurement's oldest bucket, if it has ended by `before_ns`."""
        has_rolled_up = False
        for measurement in measurements:
            oldest = tiers.oldest_ns(self._database, source.table(measurement))
            if oldest is not None and (end := bucket_end(oldest, target.bucket_ns)) <= before_ns:
                tiers.roll_up(self._database, measurement, source, target, end)
                has_rolled_up = True
        return has_rolled_up

    def _log_deletions(self) -> None:
        for what, end_ns in self._deleted_before_ns.items():
            log.warning(
                "Deleted %s before %s to stay within %s bytes. Raise --history_limit to keep more.",
                *(what, local_time(end_ns, TimeForm.DATE_MINUTE_ZONE), f"{self._limit:,}"),
            )
        self._deleted_before_ns.clear()

    def _pragma(self, name: str) -> int:
        return int(self._database.execute(f"PRAGMA {name}").fetchall()[0][0])


def bucket_end(time_ns: int, bucket_ns: int) -> int:
    return time_ns - time_ns % bucket_ns + bucket_ns
