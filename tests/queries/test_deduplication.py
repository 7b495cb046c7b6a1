"""A VictoriaMetrics that keeps one point in some seconds gives the right bill, or no bill."""

import contextlib
import csv
import functools
import json
import random
import time

import pytest

from gpumon.accounting.ledger import Ledger
from gpumon.accounting.prices import Prices
from gpumon.accounting.rollups import HourlyRollups
from gpumon.commands.doctor_store import check_store
from gpumon.config.settings import load_settings
from gpumon.model.catalogue import RAW
from gpumon.model.checks import PROBLEM
from gpumon.model.periods import SECOND, Period, iso_time
from gpumon.queries.deduplication import MAX_DOUBT, POINTS_MISSING
from gpumon.queries.job import read_job
from gpumon.queries.report import build_report
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from tests.queries.test_jobs import record
from tests.servers import Nginx, VictoriaServer
from tests.stores import START_NS, Store, at, gpu, happening, holder
from tests.web.client import get, serve

HOUR = 3600
PRICES = Prices(gpu_hour=HOUR)  # so that a cost is a number of seconds


@pytest.fixture(scope="module")
def deduplicating(tmp_path_factory):
    """Returns the server that keeps one point in this interval."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def server(interval):
            flags = [f"-dedup.minScrapeInterval={interval}"]
            return stack.enter_context(VictoriaServer(tmp_path_factory.mktemp("vm"), flags=flags))

        yield server


def daemon(start, end, interval=5, fate="stopped", index=0, mark=30):
    """Returns what a daemon stores of one held GPU. Its sums are at second `mark` of each hour.

    A `killed` daemon stores no sums of its last hour, and a `recovered` one sums 30 s old.
    """
    ledger, rollups, stored, saved = Ledger(interval), HourlyRollups(), [], []
    grid = range(int(start // interval + 1) * interval, int(end), interval)
    for second in (start, *grid, *([end] if fate == "stopped" else [])):
        tick = Tick(at(second), second, Depth.FULL)
        readings = [
            gpu(tick.time_ns, index, processes=1, power_watts=100),
            holder(at(second), index),
        ]
        points = ledger.book(tick, readings).points
        stored += points + (due := rollups.add(tick.time_ns, points))
        saved = rollups.so_far() if second <= end - 30 else [] if due else saved
    stored += {"stopped": rollups.so_far(), "recovered": saved}.get(fate, [])
    return [p if p.measurement in RAW else at_second_of_its_hour(p, mark) for p in stored]


def at_second_of_its_hour(point, second):
    return point._replace(time_ns=at((point.time_ns - START_NS) // SECOND // HOUR * HOUR + second))


def held_seconds(points, start, end):
    raw = (p for p in points if p.measurement in RAW and at(start) <= p.time_ns < at(end))
    return sum(point.fields.get("held_seconds", 0) for point in raw)


def report(store, start, end):
    with store.reader() as reader:
        return build_report(reader, Period(at(start), at(end)), "user", PRICES)


def filled(folder, server, points):
    store = Store(folder, server)
    store.write(points)
    return store


def is_doctor_content(store):
    return PROBLEM not in [check.level for check in check_store(store.doctors_settings())]


def from_now(points, seconds_ago):
    shift_ns = (time.time_ns() - START_NS) // (60 * SECOND) * 60 * SECOND - seconds_ago * SECOND
    return [p._replace(time_ns=p.time_ns + shift_ns) for p in points if p.measurement in RAW]


@pytest.mark.parametrize("interval", ["15s", "1m", "5m"])
def test_whole_hours_are_billed_exactly(tmp_path, deduplicating, interval):
    store = filled(tmp_path, deduplicating(interval), daemon(-100, 2 * HOUR + 100))
    assert report(store, 0, 2 * HOUR).usage.all_held.cost == pytest.approx(2 * HOUR)


def test_hours_with_a_start_a_restart_and_a_stop_are_billed_from_their_sums(
    tmp_path, deduplicating
):
    points = daemon(1802.5, 5 * HOUR + 901.5, mark=5) + daemon(
        5 * HOUR + 903, 13 * HOUR + 52, mark=40
    )
    found = report(filled(tmp_path, deduplicating("15s"), points), 10, 14 * HOUR - 10)
    assert found.usage.all_held.cost == pytest.approx(held_seconds(points, 0, 14 * HOUR))
    assert found.usage.total.energy_kwh == pytest.approx(found.usage.total.gpu_hours / 10)
    assert found.usage.unattributed is None


@pytest.mark.parametrize(
    ("interval", "daemons", "period"),
    [
        ("15s", [(-100, 2 * HOUR + 100)], (900, 2 * HOUR)),
        ("15s", [(-100, 2 * HOUR + 100)], (0, HOUR + 14)),
        ("15s", [(-100, HOUR + 100, 10, "killed")], (0, 2 * HOUR)),
        ("15s", [(-100, 1800), (1803, HOUR + 100)], (0, HOUR)),
        ("15s", [(2, 47, 5, "killed")], (0, HOUR)),
        ("15s", [(2, 82, 5, "recovered")], (0, HOUR)),
        ("1m", [(5, 25), (27, 47)], (0, HOUR)),
        ("1m", [(5, 50), (52, 97)], (0, HOUR)),
        ("1m", [(-100, HOUR + 100, 5, "stopped", 0, 50), (-100, 900, 5, "stopped", 1)], (0, HOUR)),
        ("1m", [(-100, 1840, 60), (1842, HOUR + 100, 60)], (0, HOUR)),
        ("2h", [(-100, 8 * HOUR + 100)], (0, 8 * HOUR)),
    ],
    ids=[
        "start within an hour",
        "short end",
        "slow polling",
        "merged sums of a restart",
        "no sums",
        "old sums",
        "two runs in one interval",
        "two runs in two intervals",
        "merged marks of two GPUs' daemons",
        "a restart within one slow interval",
        "downsampling",
    ],
)
def test_what_the_sums_cannot_save_is_not_billed(
    tmp_path, deduplicating, interval, daemons, period
):
    points = [point for each in daemons for point in daemon(*each)]
    found = report(filled(tmp_path, deduplicating(interval), points), *period)
    assert found.lacks_points
    assert found.usage.all_held.cost is None


def test_a_short_recording_has_its_hours_from_the_sums(tmp_path, deduplicating):
    found = report(filled(tmp_path, deduplicating("15s"), daemon(2, 47)), -HOUR, 60)
    assert found.usage.total.gpu_hours == pytest.approx(45 / HOUR)


def troubled_past(rng):
    """Returns the points of daemons that stop, crash and start again, for three hours."""
    points, start, interval = [], -rng.uniform(0, 100), rng.choice([5, 5, 10, 60])
    while start < 3 * HOUR:
        start = round(start, 3)
        end = round(start + rng.choice([3, 8, 20, 200, 2000, 6000]) * rng.uniform(1, 1.2), 3)
        fate = rng.choice(["stopped", "stopped", "killed", "recovered"])
        points += daemon(start, end, interval, fate, mark=rng.randrange(60_000) / 1000)
        start = end + rng.choice([0.5, 2, 30, 900])
    return points


@pytest.mark.parametrize("seed", range(8))
def test_any_past_is_billed_by_a_sound_store_and_never_wrongly_by_another(
    tmp_path, deduplicating, seed
):
    rng = random.Random(seed)
    points = troubled_past(rng)
    sound, *others = (
        filled(tmp_path, deduplicating(each), points) for each in ("1ms", "15s", "1m")
    )
    for period in [(0, 3 * HOUR), (rng.randrange(HOUR), HOUR + rng.randrange(HOUR, 2 * HOUR))]:
        truth = held_seconds(points, *period)
        assert report(sound, *period).usage.all_held.cost == pytest.approx(truth)
        for store in others:
            cost = report(store, *period).usage.all_held.cost
            assert cost is None or cost == pytest.approx(truth, rel=MAX_DOUBT)


def suspends():
    """A laptop that is awake for one sample at a time. Its monotonic clock stops in between."""
    wakes = range(100, HOUR, 100)
    return [gpu(at(s), interval_seconds=5, unheld_seconds=5) for s in wakes] + [
        happening(at(second - 1), "clock_step") for second in wakes
    ]


@pytest.mark.parametrize(
    "points",
    [
        lambda: [p for n in range(60) for p in daemon(60 * n + 0.5, 60 * n + 3, mark=n)],
        lambda: [p for p in daemon(-100, 3000) if p.time_ns > at(2990) or p.time_ns < at(900)],
        lambda: [p for p in daemon(-100, 3000, 300) if p.time_ns > at(2000)],
        suspends,
    ],
    ids=["a start each minute", "a backlog on its way", "a backlog of slow polling", "suspends"],
)
def test_a_sound_store_with_gaps_is_billed(tmp_path, deduplicating, points):
    found = report(filled(tmp_path, deduplicating("1ms"), points()), 0, HOUR)
    assert not found.lacks_points
    assert found.usage.total.cost > 0


def test_every_form_says_that_points_are_missing_and_has_no_cost(gpumon, tmp_path, deduplicating):
    store = filled(tmp_path, deduplicating("15s"), daemon(0, 600, fate="killed"))
    since, until = (iso_time(at(second))[:19] + "Z" for second in (0, HOUR))
    options = (*store.arguments, "--gpu_hour_price=2")

    def printed(*form):
        return gpumon("report", *options, "--since", since, "--until", until, *form).stdout

    pages, asked = serve(gpumon, *options).port, f"?since={since}&until={until}"
    for text in (printed(), printed("--html"), get(pages, f"/usage{asked}").text):
        assert POINTS_MISSING.partition(":")[0] in text
        assert "To invoice" not in text
    for shape in (json.loads(printed("--json")), get(pages, f"/api/v1/report{asked}").json):
        assert shape["points_missing"] is True
        assert {row["cost"] for row in (*shape["rows"], shape["held"], shape["total"])} == {None}
    for text in (printed("--csv"), get(pages, f"/usage.csv{asked}").text):
        rows = csv.DictReader(text.splitlines())
        assert {(row["cost"], row["points_missing"]) for row in rows} == {("", "1")}


def test_a_running_job_has_the_total_of_its_own_record(tmp_path, deduplicating):
    store = Store(tmp_path, deduplicating("15s"))
    record(store, "node1", lambda _: [{}], end=300, owner={"job_id": 9})
    with store.reader() as reader:
        assert read_job(reader, "9", at(301), PRICES).total.cost == pytest.approx(300)


@pytest.mark.parametrize("path", ["", "/influx"])
@pytest.mark.parametrize(("interval", "is_content"), [("1ms", True), ("15s", False)])
def test_doctor_reads_the_flag_before_any_point_is_lost(
    tmp_path, deduplicating, path, interval, is_content
):
    store = Store(tmp_path, deduplicating(interval))
    store.options["host"] += path
    assert is_doctor_content(store) == is_content


@pytest.mark.parametrize(("interval", "is_content"), [("1ms", True), ("15s", False), ("1m", False)])
def test_doctor_reads_the_points_where_the_flags_are_hidden(
    tmp_path, deduplicating, interval, is_content
):
    server = deduplicating(interval)
    store = filled(tmp_path, server, from_now(daemon(2, 100) + daemon(130, 200), 7200))
    routes = f"location /flags {{ return 403; }} location / {{ proxy_pass {server.url}; }}"
    with Nginx(tmp_path / "nginx", routes) as proxy:
        store.options["host"] = proxy.url
        assert is_doctor_content(store) == is_content


def test_doctor_accepts_deduplication_of_scraped_counters(tmp_path):
    with VictoriaServer(tmp_path / "vm", flags=["-dedup.minScrapeInterval=15s"]) as server:
        line = f'gpu_measurements_up{{host="n",gpu="0"}} 1 {int(time.time() - 60) * 1000}'
        server.request("POST", "/api/v1/import/prometheus", line.encode())
        server.flush()
        checks = check_store(load_settings({"host": server.url}))
        assert PROBLEM not in [check.level for check in checks]
