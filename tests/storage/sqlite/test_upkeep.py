import contextlib
import sqlite3
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpumon.accounting.rollups import HourlyRollups
from gpumon.model.catalogue import GPU, JOB
from gpumon.model.periods import DAY, HOUR, MINUTE, Period
from gpumon.model.points import Point
from gpumon.storage.reader import Reduce
from gpumon.storage.sqlite.database import FILE_NAME
from tests.queries.test_rollups import answer
from tests.stores import Store, at, gpu, happening, held_hour

ALWAYS = Period(0, at(10**9))
WANTED = {
    "seconds": Reduce("sum", "interval_seconds"),
    "use": Reduce("mean", "utilization_percent"),
    "peak": Reduce("max", "memory_used_bytes"),
}


@pytest.fixture
def store(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("gpumon.model.errors.log.handlers", [caplog.handler])
    monkeypatch.setattr("gpumon.model.errors.log.propagate", False)
    return Store(tmp_path)


def rows(store, query):
    with contextlib.closing(sqlite3.connect(store.options["state_dir"] / FILE_NAME)) as database:
        return database.execute(query).fetchall()


def size(store):
    return (store.options["state_dir"] / FILE_NAME).stat().st_size


def limit_with_room(room_bytes):
    """The empty tables take most of a small limit, and they grow with each new field."""
    with tempfile.TemporaryDirectory() as folder:
        (empty := Store(Path(folder))).write([gpu(at(0), interval_seconds=1)])
        return size(empty) + room_bytes


def totals(store):
    with store.reader() as reader:
        return next((point.fields for point in reader.reduce(GPU, WANTED, ALWAYS, [])), {})


def test_each_age_has_its_tier_and_events_stay(store):
    now_ns = at(0) + 40 * DAY + 30 * 10**9
    ages = [30 * DAY + HOUR, 30 * DAY, 2 * DAY + MINUTE, 2 * DAY]
    store.write([gpu(now_ns - age) for age in ages] + [happening(at(0.123), "xid", 0)])
    store.tidy(now_ns)
    assert rows(store, "SELECT time_ns FROM gpu") == [(now_ns - 2 * DAY,)]
    minutes = [(at(0) + 10 * DAY,), (at(0) + 38 * DAY - MINUTE,)]
    assert rows(store, "SELECT time_ns FROM gpu_minutes") == minutes
    assert rows(store, "SELECT time_ns FROM gpu_hours") == [(at(0) + 10 * DAY - HOUR,)]
    assert rows(store, "SELECT time_ns FROM event") == [(at(0.123),)]


def test_storing_rolls_up_by_itself(store):
    store.write([gpu(at(0), interval_seconds=5)])
    store.write([gpu(at(3600 * hour)) for hour in range(1, 50)])
    assert rows(store, "SELECT interval_seconds_sum FROM gpu_minutes") == [(5,)]


def test_a_roll_up_keeps_the_worst_state_and_invents_nothing(store):
    store.write(
        [gpu(at(s), health=h, thermal_headroom_celsius=c) for s, h, c in [(0, 2, 3), (5, 0, 9)]]
    )
    store.tidy(at(0) + 40 * DAY)
    columns = "health_max, thermal_headroom_celsius_min, power_watts_sum, power_watts_count"
    assert rows(store, f"SELECT {columns} FROM gpu_hours") == [(2, 3, None, 0)]


SAMPLE = st.fixed_dictionaries(
    {},
    optional={
        "interval_seconds": st.floats(0, 10),
        "utilization_percent": st.floats(0, 100),
        "memory_used_bytes": st.integers(0, 2**56),
    },
)


@settings(max_examples=15)
@given(st.dictionaries(st.integers(0, 7300), st.tuples(SAMPLE, st.sampled_from([0, 3, 40]))))
def test_sums_means_and_peaks_survive_roll_ups_and_late_points(samples):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        for days in (40, 3, 0):
            store.write([gpu(at(s), **fields) for s, (fields, d) in samples.items() if d == days])
            store.tidy(at(0) + days * DAY)
        before = totals(store)
        store.tidy(at(0) + 40 * DAY)
        after = totals(store)
    expected = {}
    for name, (function, field) in WANTED.items():
        if values := [fields[field] for fields, _ in samples.values() if field in fields]:
            total = max(values) if function == "max" else sum(values)
            expected[name] = total / len(values) if function == "mean" else total
    assert before == pytest.approx(expected) == after
    assert after.get("peak") == expected.get("peak")


def test_at_the_limit_detail_goes_before_any_sum(store, caplog):
    store.write([gpu(at(s), interval_seconds=1, utilization_percent=s % 7) for s in range(10_000)])
    before = totals(store)
    assert size(store) > 1_000_000
    store.tidy(at(10_000), limit=(limit := limit_with_room(260_000)))
    assert size(store) <= limit
    assert totals(store) == pytest.approx(before)
    assert rows(store, "SELECT count(*) FROM gpu")[0][0] > 1000
    assert caplog.text.count("rolled up early") == 1
    assert "Deleted" not in caplog.text


def test_past_the_limit_the_oldest_hours_are_deleted_and_logged(store, caplog):
    hours = [held_hour(at(3600 * hour), owner={"job_id": hour}) for hour in range(500)]
    store.write([happening(at(0), "xid", 0), *(point for hour in hours for point in hour)])
    store.tidy(at(3600 * 500), limit=350_000)
    assert size(store) <= 350_000
    ((first_ns,),) = rows(store, "SELECT min(time_ns) FROM gpu_hours")
    count = totals(store)["seconds"] / 3600
    assert 0 < count < 500
    assert first_ns == at(3600 * (500 - count))
    assert rows(store, "SELECT count(*) FROM series") == [(count + 1,)]
    assert rows(store, "SELECT * FROM event") == []
    assert caplog.text.count("Deleted the local history before 2026-01-") == 1


def test_past_the_limit_telemetry_goes_before_any_sum_job_or_event(store):
    rollups, points = HourlyRollups(), [happening(at(0), "xid", 0)]
    for hour in range(300):
        held = held_hour(at(3600 * hour))
        readings = [gpu(at(3600 * hour), index, power_watts=70) for index in range(1, 8)]
        progress = {"job_id": f"{hour // 100}", "job_held_seconds": hour}
        points += (
            [*held, *readings, *rollups.add(at(3600 * hour), held)]
            if hour >= 10 and hour != 30
            else held
        )
        points.append(Point(JOB, (), progress, at(3600 * hour)))
    store.write(points + rollups.so_far())
    store.write(
        [
            Point(JOB, (), {"job_id": "young", "job_held_seconds": n}, at(3600 * 299 + n))
            for n in (1, 2)
        ]
    )
    store.tidy(at(3600 * 300), limit=(limit := limit_with_room(80_000)))
    assert size(store) <= limit
    assert rows(store, f"SELECT count(*) FROM gpu_hours WHERE time_ns = {at(3600 * 20)}") == [(0,)]
    assert rows(store, "SELECT count(*) FROM event") == [(1,)]
    assert rows(store, "SELECT job_id, job_held_seconds FROM job") == [("2", 299), ("young", 2)]
    # The first ten hours have no sums, as in data of release 0.1. One more hour has none.
    assert answer(store, Period(at(0), at(3600 * 300)))["total"]["gpu_hours"] == pytest.approx(300)


def test_a_limit_that_cannot_be_met_spares_the_newest_points(store, caplog):
    store.write([gpu(at(second), interval_seconds=1) for second in range(300)])
    store.tidy(at(300), limit=10_000)
    assert rows(store, "SELECT count(*) FROM gpu") == [(300,)]
    assert "Raise the limit" in caplog.text


def test_a_writer_that_is_given_no_limit_follows_the_files(store, monkeypatch):
    monkeypatch.setattr("gpumon.storage.sqlite.upkeep.DEFAULT_LIMIT", 400_000)
    store.tidy(at(0), limit=10**9)
    store.write([gpu(at(second)) for second in range(10_000)])
    store.tidy(at(10_000), limit=None)
    assert rows(store, "SELECT count(*) FROM gpu") == [(10_000,)]
    store.tidy(at(10_000), limit=500_000)
    assert size(store) <= 500_000
