"""Deletes from a local history that is over its limit. Telemetry goes first, and bills go last."""

import sqlite3

from gpumon.model.catalogue import GPU, JOB, KEPT_LONGEST, PROCESS, STORED, SUMS
from gpumon.model.periods import HOUR
from gpumon.storage.sqlite import tiers

_TELEMETRY = [each for each in STORED if each not in (*KEPT_LONGEST, GPU, PROCESS)]


def thin_job_points(database: sqlite3.Connection, before_ns: int) -> bool:
    """Keeps only each job's newest point, which has its totals. Returns whether any was deleted."""
    newest = f"SELECT max(time_ns), series FROM {JOB} GROUP BY series, job_id, user"
    older = f"DELETE FROM {JOB} WHERE time_ns < ? AND (time_ns, series) NOT IN ({newest})"
    return database.execute(older, (before_ns,)).rowcount > 0


def delete_oldest_telemetry(database: sqlite3.Connection, before_ns: int) -> int | None:
    """Deletes one hour of telemetry. Returns that hour's end, or None if there is no such hour.

    The points of GPUs and holders have the ledger, so they count as telemetry only from the first
    hour that has hourly sums.
    """
    starts_ns = dict.fromkeys(_TELEMETRY, 0)
    if (first_sums_ns := tiers.oldest_ns(database, SUMS)) is not None:
        starts_ns |= dict.fromkeys((GPU, PROCESS), first_sums_ns - first_sums_ns % HOUR)
    return _delete_oldest_hour(database, starts_ns, before_ns)


def delete_oldest_hour(database: sqlite3.Connection, before_ns: int) -> int | None:
    """Deletes all of one hour. Returns that hour's end, or None if there is no such hour."""
    return _delete_oldest_hour(database, dict.fromkeys(STORED, 0), before_ns)


def _delete_oldest_hour(
    database: sqlite3.Connection, starts_ns: dict[str, int], before_ns: int
) -> int | None:
    """`starts_ns` has the measurements to delete from, each with the earliest time to delete."""
    oldest_ns = min(_oldest_ns(database, *item, before_ns) for item in starts_ns.items())
    if (end_ns := oldest_ns - oldest_ns % HOUR + HOUR) > before_ns:
        return None
    with database:
        database.execute("BEGIN IMMEDIATE")
        for measurement, start_ns in starts_ns.items():
            for tier in tiers.tiers_of(measurement):
                rows = f"{tier.table(measurement)} WHERE time_ns >= ? AND time_ns < ?"
                database.execute(f"DELETE FROM {rows}", (start_ns, end_ns))
            unused = "series WHERE measurement = ? AND until_ns <= ?"
            left_ns = _oldest_ns(database, measurement, 0, end_ns)
            database.execute(f"DELETE FROM {unused}", (measurement, left_ns))
    return end_ns


def _oldest_ns(database: sqlite3.Connection, measurement: str, start_ns: int, most_ns: int) -> int:
    """Returns the oldest time from `start_ns` on in any tier, but at most `most_ns`."""
    tables = (tier.table(measurement) for tier in tiers.tiers_of(measurement))
    times = (tiers.oldest_ns(database, table, start_ns) for table in tables)
    return min([most_ns, *(time_ns for time_ns in times if time_ns is not None)])
