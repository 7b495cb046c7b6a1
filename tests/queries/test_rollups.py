"""A report from roll-ups equals one from raw points, whatever happened to the daemons."""

import json
import random
from collections import Counter

import pytest

from gpumon.accounting.holders import by_owner
from gpumon.accounting.ledger import Ledger
from gpumon.accounting.prices import Prices
from gpumon.accounting.rollups import HourlyRollups
from gpumon.model.catalogue import GPU, PROCESS, RAW
from gpumon.model.errors import Failure
from gpumon.model.periods import DAY, HOUR, Period
from gpumon.queries.export import export
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.report import build_report
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import Selection
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.demo import DemoSource
from gpumon.views.json_shapes import as_json, report_shape
from tests.servers import VictoriaServer
from tests.stack import queries
from tests.stores import Store, at

HOURS = 12
LATER_FIELDS = ("utilized_seconds", "utilization_known_seconds")


def daemon(start, end, interval=300, fate="stopped", seed=0):
    """Returns the points that a daemon stores.

    A `killed` daemon stores no roll-ups of its last hour, and a `recovered` one stores stale ones.
    """
    source, ledger, rollups = DemoSource(seed), Ledger(interval), HourlyRollups()
    stored, saved = [], []
    for second in range(-(-start // interval) * interval, end, interval):
        tick, saved = Tick(at(second), second, Depth.FULL), rollups.so_far()
        present, departed, _ = ledger.book(tick, by_owner(source.read(tick)))
        points = [point for point in present + departed if point.measurement in (GPU, PROCESS)]
        if fate == "first release":
            for point in points:
                for name in LATER_FIELDS:
                    point.fields.pop(name, None)
            stored += points
        else:
            stored += points + (due := rollups.add(tick.time_ns, points))
            saved = [] if due else saved
    return stored + {"stopped": rollups.so_far(), "recovered": saved}.get(fate, [])


def a_hosts_past(rng, seed, twins_lag_ns):
    points, start = [], rng.randrange(7200)
    while start < HOURS * 3600:
        end = start + rng.choice([900, 4000, 15_000, 25_000]) + rng.randrange(600)
        fate = rng.choice(["stopped", "stopped", "killed", "recovered", "first release"])
        points.append(daemon(start, end, 300, fate, seed))
        if fate != "first release" and rng.random() < 0.3:
            twin_start = rng.randrange(start, end)
            twin = (twin_start, rng.randrange(twin_start, end), rng.choice([300, 450]))
            stored = daemon(*twin, rng.choice(["stopped", "killed"]), seed)
            points.append([p._replace(time_ns=p.time_ns + twins_lag_ns) for p in stored])
        start = end + rng.choice([0, 0, 500, 9000])
    return points


def answer(store, period, by="user"):
    with store.reader() as reader:
        try:
            report = build_report(reader, period, by, Prices(0.3, 2), with_charts=True)
        except NothingRecorded:
            return None
    shape = json.loads(as_json(report_shape(report, False)))
    for host in shape["hosts"]:
        del host["double_counted"]  # a threshold, on buckets whose length follows the period's
    return shape


def nearly(shape):
    return json.loads(json.dumps(shape), parse_float=lambda x: pytest.approx(float(x), abs=1e-9))


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5])
def test_the_fast_answer_equals_the_raw_one(store, tmp_path, seed):
    rng, raw = random.Random(seed), Store(tmp_path / "raw", store.server)
    # Of two values at one time, VictoriaMetrics keeps either.
    lag_ns = 10**6 if isinstance(store.server, VictoriaServer) else 0
    batches = [
        (f"node{number}", points[first : first + 400])
        for number in range(2)
        for points in a_hosts_past(rng, number, lag_ns)
        for first in range(0, len(points), 400)
    ]
    rng.shuffle(batches)
    for host, points in batches:
        store.write(points, host)
        raw.write([point for point in points if point.measurement in RAW], host)
    periods = [Period(at(0), at(HOURS * 3600))]
    periods += [Period(at(s := rng.randrange(20_000)), at(s + rng.randrange(30_000))) for _ in "ab"]
    for period, by in zip(periods, ["user", "gpu", "job"], strict=True):
        assert answer(store, period, by) == nearly(answer(raw, period, by))
    with store.reader() as reader:
        plan = RollupPlan(reader, periods[0])
    read_raw = sum(gap.period.seconds * (len(gap.hosts) or 2) for gap in plan.gaps)
    assert 0 < read_raw < 2 * HOURS * 3600


def test_raw_points_are_read_only_at_the_edges_and_around_a_restart(store):
    store.write(daemon(-600, 5 * 3600 + 900) + daemon(5 * 3600 + 1000, 11 * 3600))
    store.write(daemon(-600, 11 * 3600, seed=1), "node2")
    with store.reader() as reader:
        plan = RollupPlan(reader, Period(at(1800), at(9 * 3600 + 60)))
    assert plan.edges == [(at(1800), at(3600)), (at(9 * 3600), at(9 * 3600 + 60))]
    assert plan.gaps == [((at(5 * 3600), at(6 * 3600)), ["node1"])]


def test_two_opening_marks_do_not_make_an_hour_whole(store):
    store.write(daemon(-600, 900, fate="killed"))
    store.write(daemon(1200, 2100, fate="killed"), tags={"rack": "a"})
    assert answer(store, Period(at(0), at(3600)))["coverage"]["percent"] >= 100 * 1500 / 3600


def test_rollups_that_arrive_during_a_report_make_it_start_again(tmp_path, influx):
    store, points = Store(tmp_path, influx), daemon(-600, 3 * 3600 + 600)
    late = [p for p in points if p.measurement not in RAW and at(7200) <= p.time_ns < at(10_800)]
    store.write([point for point in points if point not in late])
    with store.reader() as reader:
        plan = RollupPlan(reader, Period(at(0), at(10_800)))
        assert not plan.is_outdated()
        store.write(late)
        assert plan.is_outdated()


def test_charts_are_the_same_from_rollups_and_from_a_rolled_up_history(tmp_path):
    stores = [Store(tmp_path / name) for name in ("sums", "raw")]
    points = daemon(0, 11 * 86_400, interval=1800)
    stores[0].write(points)
    stores[1].write([point for point in points if point.measurement in RAW])
    charts = []
    for store in stores:
        store.tidy(at(0) + 11 * DAY)
        with store.reader() as reader:
            charts.append(
                build_report(reader, Period(at(0), at(0) + 11 * DAY), "gpu", Prices(), True)
            )
    fast, slow = (report.charts.means for report in charts)
    assert [(p.tags, p.time_ns, pytest.approx(p.fields)) for p in fast] == [
        (p.tags, p.time_ns, p.fields) for p in slow
    ]
    assert charts[0].charts.step_ns == 3 * HOUR


def test_the_rollups_answer_once_the_raw_points_are_deleted(tmp_path, influx, caplog):
    store, whole = Store(tmp_path, influx), Period(at(3600), at(8 * 3600))
    store.write(daemon(0, 9000) + daemon(9500, 9 * 3600))
    before = answer(store, whole)
    for name in ("gpu_measurements", "gpu_measurements_process"):
        delete = f"DELETE FROM {name} WHERE time < '2026-01-01T06:00:00Z'"
        influx.query(delete, store.options["database"])
    assert answer(store, whole) == nearly(before)
    with store.reader() as reader:
        export(reader, "gpu", Period(at(-7200), whole.end_ns), Selection())
        with pytest.raises(Failure, match="All of this period is kept only as sums"):
            export(reader, "gpu", Period(at(-7200), at(5 * 3600)), Selection())
    assert "The start of this period is kept only as sums" in caplog.text
    moved = answer(store, whole._replace(start_ns=at(3700)))
    assert moved["total"] == nearly(before["total"])
    assert (moved["since"], len(moved["notes"])) == (before["since"], len(before["notes"]) + 1)


@pytest.mark.parametrize("span", [(1000, 33_000), (20_000, 20_900), (0, 36_000), (18_000, 19_000)])
def test_grafanas_usage_page_gives_the_reports_figures(tmp_path, influx, span):
    store, board = Store(tmp_path, influx), queries.dashboard("usage")
    store.write(
        daemon(0, 9000, fate="first release") + daemon(9001, 23_000) + daemon(23_400, 35_000)
    )
    start, end = (at(second) / 1e9 for second in span)

    def ask(query, **variables):
        query = queries.expand(query, "gpu_measurements", start, end - 0.001, "10m", **variables)
        return influx.query(query, store.options["database"])

    def shown(title, **variables):
        panel, totals = queries.panels(board)[title], Counter()
        for row in (row for query in queries.queries(panel) for row in ask(query, **variables)):
            totals[row.get("user")] += row.get("total", row.get("hours"))
        return totals

    (variable,) = (each for each in board["templating"]["list"] if each["name"] == "sums_lead")
    lead = str(ask(variable["query"])[0]["first"])
    report = answer(store, Period(*map(at, span)))
    users = {row["user"]: row["gpu_hours"] for row in report["rows"] if row["kind"] == "held"}
    for variables in ({"sums_lead": lead}, {"sums_lead": lead, "use_sums": "0"}, {}):
        assert shown("Energy", **variables)[None] == pytest.approx(report["total"]["energy_kwh"])
        assert shown("By user", **variables) == pytest.approx(users)
    if span[1] - span[0] > 7200:
        influx.query("DROP MEASUREMENT gpu_measurements_gpu_sums", store.options["database"])
        assert shown("Energy", sums_lead=lead)[None] < 0.5 * report["total"]["energy_kwh"]
