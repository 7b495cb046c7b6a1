"""A history that is sent to a server gives the same bills, faults and jobs there, and only once."""

import contextlib
import json
import random
import sqlite3
from collections import Counter

import pytest

from gpumon.accounting.prices import Prices
from gpumon.config.settings import load_settings
from gpumon.demo.simulation import simulate
from gpumon.model.catalogue import CATALOGUE, GPU, JOB, PROCESS, PROCESS_SUMS, RAW
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.queries.board import full_board_report
from gpumon.queries.job import read_job
from gpumon.queries.jobs import list_jobs
from gpumon.queries.report import NothingRecorded, build_report
from gpumon.queries.selection import Selection
from gpumon.storage.influx.server import Server
from gpumon.storage.sqlite import deletion, tiers
from gpumon.storage.sqlite.database import FILE_NAME, connect
from gpumon.storage.transfer import send_history, sending
from gpumon.views.json_shapes import as_json, report_shape
from tests.stack import queries
from tests.stores import Store, at, held_hour, holder

HOURS = 9
WHOLE = Period(at(0), at(HOURS * 3600))
NOW_NS = WHOLE.end_ns + DAY
PRICES = Prices(0.3, 2)
LATER_FIELDS = ("utilized_seconds", "utilization_known_seconds")


class Transfer:
    """A local history, and an empty database with a login that may only write."""

    def __init__(self, folder, influx):
        self.folder, self.history, self.server = folder, Store(folder), Store(folder, influx)
        self.influx, self.database = influx, self.server.options["database"]
        self.login = {"username": f"writer_{self.database}", "password": "only-writes"}
        influx.query(f"CREATE USER {self.login['username']} WITH PASSWORD 'only-writes'")
        influx.query(f"GRANT WRITE ON {self.database} TO {self.login['username']}")

    def send(self, **options):
        return send_history(self.folder, load_settings(self.server.options | self.login | options))

    def query(self, influxql):
        return self.influx.query(influxql, self.database)

    def open_history(self):
        return contextlib.closing(connect(self.folder / FILE_NAME))

    def roll_up(self, minutes_before_ns, hours_before_ns=0):
        with self.open_history() as database:
            for each in tiers.ROLLED_UP:
                tiers.roll_up(database, each, tiers.RAW, tiers.MINUTES, minutes_before_ns)
                tiers.roll_up(database, each, tiers.MINUTES, tiers.HOURS, hours_before_ns)

    def delete_readings(self, before_ns):
        """As at the history's size limit."""
        with self.open_history() as database:
            while deletion.delete_oldest_telemetry(database, before_ns):
                pass


@pytest.fixture
def transfer(tmp_path, influx):
    return Transfer(tmp_path / "state", influx)


def daemon(start, end, fate="stopped", seed=0, interval=100):
    """Returns the points that a daemon stores. A killed daemon has no sums of its last hour."""
    *batches, last = simulate(Period(at(start), at(end)), interval, seed)
    points = [point for batch in (*batches, last) for point in batch]
    if fate == "killed":
        last_hour_ns = max(p.time_ns for p in points if p.measurement == GPU) // HOUR * HOUR
        return [
            point
            for point in points
            if point.measurement in RAW
            or point.time_ns < last_hour_ns
            or "sums_opened" in point.fields
        ]
    if fate == "first release":
        return [
            point._replace(fields={n: v for n, v in point.fields.items() if n not in LATER_FIELDS})
            for point in points
            if point.measurement in RAW and point.measurement != JOB
        ]
    return points


def record_a_past(history, rng, host, seed, fates):
    """Stores daemons that follow each other, the first of them with the first of `fates`."""
    start, fate = rng.randrange(1800), fates[0]
    while start < WHOLE.seconds - 600:
        end = min(start + rng.choice([900, 4000, 12_000]) + rng.randrange(600), HOURS * 3600)
        history.write(daemon(start, end, fate, seed), host, {"rack": f"r {seed}"})
        start, fate = end + rng.choice([0, 0, 500, 4000]), rng.choice(fates[1:])


def bill(store, period, by="user", selection=None, **options):
    """Returns a report without what depends on the period's ends or on means of readings."""
    with store.reader(**options) as reader:
        try:
            report = build_report(reader, period, by, PRICES, selection=selection)
        except NothingRecorded:
            return None
    shape = json.loads(as_json(report_shape(report, False)))
    for row in (*shape["rows"], shape["held"], shape["total"]):
        del row["utilization_percent"]
    shape["double_counted"] = report.double_counted_hosts
    return {key: shape[key] for key in ("rows", "held", "total", "double_counted")}


def shape_of(store, period, by="user"):
    with store.reader() as reader:
        return json.loads(as_json(report_shape(build_report(reader, period, by, PRICES), False)))


def nearly(shape):
    def approximate(text):
        return pytest.approx(float(text), rel=1e-12, abs=1e-9)

    return json.loads(json.dumps(shape), parse_float=approximate)


def grafana(transfer, period, title, use_sums):
    """Returns what a panel of the Usage page shows, by user."""
    board, totals = queries.dashboard("usage"), Counter()

    def ask(query, **variables):
        span = (period.start_ns / SECOND, period.end_ns / SECOND)
        return transfer.query(queries.expand(query, "gpu_measurements", *span, "10m", **variables))

    (variable,) = (each for each in board["templating"]["list"] if each["name"] == "sums_lead")
    lead = "".join(str(row["first"]) for row in ask(variable["query"]))
    for query in queries.queries(queries.panels(board)[title]):
        for row in ask(query, sums_lead=lead, use_sums=use_sums):
            totals[row.get("user")] += row.get("total", row.get("hours"))
    return totals


def assert_sums_agree_with_points(transfer):
    def by_hour(measurement, field):
        span = f"time >= {WHOLE.start_ns} AND time < {NOW_NS}"
        query = f"SELECT sum({field}) FROM gpu_measurements{measurement} WHERE {span}"
        rows = transfer.query(f'{query} GROUP BY time(1h), "user" fill(none)')
        return {(row["time"], row["user"]): row["sum"] for row in rows}

    for field in ("interval_seconds", "energy_delta_joules", "unheld_seconds"):
        assert by_hour("_gpu_sums", field) == pytest.approx(by_hour("", field))
    for field in ("held_seconds", "idle_seconds", "energy_delta_joules"):
        for sums in ("_process_sums", "_user_sums"):
            assert by_hour(sums, field) == pytest.approx(by_hour("_process", field))


def assert_same_bills(transfer, periods, groupings=("user", "gpu")):
    for period in periods:
        for by in groupings:
            assert bill(transfer.server, period, by) == nearly(bill(transfer.history, period, by))
    assert_sums_agree_with_points(transfer)


def ended_jobs(store):
    with store.reader() as reader:
        rows = list_jobs(reader, WHOLE, NOW_NS, Selection(), PRICES, "start")
        totals = [read_job(reader, row.id, NOW_NS, PRICES).total for row in rows]
    amounts = [(t.held_seconds, t.idle_seconds, t.energy_joules, t.cost) for t in totals]
    return json.loads(
        json.dumps({row.id: [row, each] for row, each in zip(rows, amounts, strict=True)})
    )


@contextlib.contextmanager
def interrupted(monkeypatch, batches):
    """Ends a transfer when the server has stored this many batches, before it has said so."""
    write, count = Server.write, iter(range(1, 10**6))

    def write_and_stop(server, lines):
        reply = write(server, lines)
        if next(count) == batches:
            raise KeyboardInterrupt
        return reply

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sending, "BATCH_LINES", 300)
        patch.setattr(Server, "write", write_and_stop)
        yield


@pytest.mark.parametrize("seed", range(4))
def test_a_history_in_all_tiers_gives_the_same_answers(transfer, seed):
    rng = random.Random(seed)
    fates = [["first release", "stopped"][seed % 2], "stopped", "stopped", "killed"]
    for number in range(2):
        record_a_past(transfer.history, rng, f"node{number}", number, fates)
    transfer.roll_up(at(rng.randrange(300, 480) * 60), at(rng.randrange(2, 5) * 3600))
    assert transfer.send() > 1000
    starts = [rng.randrange(20_000) for _ in range(5)]
    edged = [Period(at(start), at(start + rng.randrange(3700, 12_000))) for start in starts]
    assert_same_bills(
        transfer, [WHOLE, edged[0]], ("user", "job", "gpu", "host", "account", "rack")
    )
    assert_same_bills(transfer, edged[1:])
    own = Selection({"user": ["speech"], "host": ["node1"]})
    assert bill(transfer.server, WHOLE, "job", own) == nearly(
        bill(transfer.history, WHOLE, "job", own)
    )
    local, sent = (shape_of(store, WHOLE) for store in (transfer.history, transfer.server))
    assert local["faults"]
    for key in ("faults", "boards", "health_changes", "coverage", "hosts"):
        assert sent[key] == nearly(local[key]), key
    jobs = ended_jobs(transfer.history)
    assert jobs
    assert ended_jobs(transfer.server) == nearly(jobs)
    users = {row["user"]: row["gpu_hours"] for row in local["rows"] if row["kind"] == "held"}
    for use_sums in ("0", "1"):
        assert grafana(transfer, WHOLE, "By user", use_sums) == pytest.approx(users)
        energy = grafana(transfer, WHOLE, "Energy", use_sums)[None]
        assert energy == pytest.approx(local["total"]["energy_kwh"])


@pytest.mark.parametrize("seed", range(6))
def test_it_counts_once_after_interruptions_and_further_roll_ups(transfer, monkeypatch, seed):
    rng = random.Random(seed)
    fates = [["first release", "stopped"][seed % 2], "stopped", "killed"]
    record_a_past(transfer.history, rng, "node1", 0, fates)
    for minutes_hour, hours_hour in [(1, 0), (3, 1), (5, 4)]:
        transfer.roll_up(at(minutes_hour * 3600 + rng.randrange(60) * 60), at(hours_hour * 3600))
        with interrupted(monkeypatch, rng.randrange(1, 9)):
            transfer.send()
    transfer.roll_up(at(8 * 3600), at(6 * 3600))
    periods = [WHOLE, Period(at(3600), at(7 * 3600 + 120))]
    for _ in range(2):
        transfer.send()
        assert_same_bills(transfer, periods)
        transfer.roll_up(NOW_NS, at(7 * 3600))


def test_a_second_transfer_changes_no_point(transfer):
    transfer.history.write(daemon(0, 12_000))
    transfer.roll_up(at(7200), at(3600))
    count, points = transfer.send(), transfer.query("SELECT * FROM /.*/")
    assert count == len(points)
    assert transfer.send(legacy_fields=True) == count
    assert transfer.query("SELECT * FROM /.*/") == points


@pytest.mark.parametrize("hours_before", [0, 7200], ids=["minutes", "hours"])
def test_a_bucket_that_was_partly_sent_adds_only_its_rest(transfer, tmp_path, influx, hours_before):
    transfer.history.write(daemon(4500, 5010, interval=5))
    transfer.send()
    transfer.history.write(daemon(5020, 5400, interval=5))
    transfer.roll_up(at(7200), at(hours_before))
    transfer.send()
    assert_same_bills(transfer, [WHOLE])
    other = Transfer(transfer.folder, influx)
    other.send()
    assert_same_bills(other, [WHOLE])


def test_an_hour_that_is_only_partly_rolled_up_counts_once(transfer):
    transfer.history.write(daemon(0, 7200))
    transfer.send()
    transfer.roll_up(at(1200), at(3600))
    transfer.roll_up(at(2400))
    transfer.send()
    assert_same_bills(transfer, [WHOLE])


@pytest.mark.parametrize("fate", ["stopped", "killed", "first release"])
def test_it_adds_up_with_the_daemon_that_follows_in_the_same_hour(transfer, fate):
    transfer.history.write(daemon(0, 9000, fate))
    transfer.roll_up(at(5400), at(3600))
    transfer.send()
    later = daemon(9100, 16_000)
    transfer.server.write(later)
    transfer.send()
    transfer.history.write(later)
    assert_same_bills(transfer, [WHOLE, Period(at(8000), at(10_000))])


@pytest.mark.parametrize("was_sent_before", [False, True])
def test_hours_that_have_only_sums_keep_their_bill(transfer, was_sent_before):
    transfer.history.write(daemon(0, 5000) + daemon(5200, 20_000))
    before = bill(transfer.history, WHOLE, "job")
    if was_sent_before:
        transfer.send()
    transfer.roll_up(at(4 * 3600), at(4 * 3600))
    transfer.delete_readings(at(3 * 3600))
    transfer.send()
    assert bill(transfer.server, WHOLE, "job") == nearly(before)
    assert_same_bills(transfer, [Period(at(3600), at(7200))])


def test_sums_add_nothing_to_an_hour_that_still_has_its_ledger(transfer):
    stray = holder(at(30), user="gone", held_seconds=5)
    sums = stray._replace(measurement=PROCESS_SUMS, fields={"held_seconds": 5.0})
    transfer.history.write([*held_hour(at(10)), sums])
    transfer.send()
    assert_same_bills(transfer, [WHOLE])


def test_the_bill_stays_beside_a_host_that_has_raw_points_of_those_hours(transfer):
    transfer.history.write(daemon(0, 5000, "killed") + daemon(5200, 12_000))
    transfer.roll_up(NOW_NS, NOW_NS)
    transfer.send()
    other = daemon(0, 5000, seed=1) + daemon(5200, 12_000, seed=1)
    for store in (transfer.history, transfer.server):
        store.write(other, "node2")
    assert_same_bills(transfer, [WHOLE], ("user", "host"))


def test_two_histories_share_the_sums_of_a_user(transfer, tmp_path):
    transfer.history.write(daemon(-100, 7300))
    transfer.send()
    Store(tmp_path / "second").write(daemon(-100, 7300), "node2")
    send_history(tmp_path / "second", load_settings(transfer.server.options))
    transfer.history.write(daemon(-100, 7300), "node2")
    assert_same_bills(transfer, [WHOLE])


@pytest.mark.parametrize("fate", ["stopped", "first release"])
def test_whole_hours_keep_their_use_and_their_charts(transfer, fate):
    transfer.history.write(daemon(-3600, 5 * 3600, fate))
    transfer.roll_up(at(3 * 3600), at(2 * 3600))
    transfer.send()
    period, charts = Period(at(0), at(4 * 3600)), []
    for by in ("user", "gpu"):
        local, sent = (shape_of(store, period, by) for store in (transfer.history, transfer.server))
        assert sent == nearly(local)
    for store in (transfer.history, transfer.server):
        with store.reader() as reader:
            charts.append(build_report(reader, period, "gpu", PRICES, True).charts.means)
    assert len(charts[0]) == 4 * 8
    assert charts[1] == [point._replace(fields=pytest.approx(point.fields)) for point in charts[0]]


def test_no_mean_of_a_roll_up_is_stored_as_a_reading(transfer):
    transfer.history.write(daemon(0, 12_000, interval=20))
    transfer.roll_up(at(7200), at(3600))
    transfer.send()
    for measurement, name in ((GPU, "gpu_measurements"), (PROCESS, "gpu_measurements_process")):
        rows = transfer.query(f"SELECT *::field FROM {name} WHERE time < {at(7200)}")
        fields = {name for row in rows for name, value in row.items() if value is not None}
        gauges = {n for n in fields - {"time"} if CATALOGUE[measurement][n].kind.name != "AMOUNT"}
        assert "memory_used_bytes" in gauges
        assert gauges <= {"up", "health", "energy_estimated", "memory_used_bytes"}


@pytest.mark.parametrize("hours_before_ns", [0, NOW_NS], ids=["minutes", "hours"])
def test_a_board_that_is_gone_keeps_its_counters_and_faults(transfer, hours_before_ns):
    uuid = "GPU-00000000-0000-0000-0000-000000000004"
    points = daemon(0, 9000)
    last = next(p for p in reversed(points) if p.measurement == GPU and p.tag("uuid") == uuid)
    transfer.history.write([*points, last.with_fields({"remapped_uncorrected_rows": 3})])
    transfer.roll_up(NOW_NS, hours_before_ns)
    transfer.send()
    reports = []
    for store in (transfer.history, transfer.server):
        with store.reader() as reader:
            reports.append(full_board_report(reader, None, uuid, NOW_NS + 3 * DAY))
    local, sent = reports
    assert 3 in [counter.value for counter in sent.counters]
    assert sent.counters == local.counters
    assert sent.faults == local.faults != []
    assert 0 <= local.seen_ns - sent.seen_ns <= HOUR
    assert_same_bills(transfer, [WHOLE, Period(at(1000), at(8000))])


def test_every_series_name_goes_with_its_own_tags(transfer):
    tags = {"team": 'a b,c="d"'}
    transfer.history.write(held_hour(at(10)), "old name", tags, series_name="my gpus")
    transfer.history.write(held_hour(at(20)))
    transfer.roll_up(at(60))
    transfer.send(hostname="new", series_name="new")
    sent = bill(transfer.server, WHOLE, "team", series_name="my gpus")
    assert sent["rows"][0]["team"] == tags["team"]
    assert sent == nearly(bill(transfer.history, WHOLE, "team", series_name="my gpus"))
    assert bill(transfer.server, WHOLE, "host") == nearly(bill(transfer.history, WHOLE, "host"))


def test_a_renamed_history_reaches_another_server_only_under_its_new_name(transfer, influx):
    transfer.history.write(held_hour(at(10)))
    transfer.send()
    with transfer.open_history() as database:
        database.execute("UPDATE series SET name = 'lab'")
    other = Transfer(transfer.folder, influx)
    other.send()
    assert other.query("SELECT * FROM /^gpu_measurements/") == []
    assert bill(other.server, WHOLE, series_name="lab") == nearly(bill(transfer.server, WHOLE))


def test_nothing_is_deleted_from_the_history(transfer):
    def rows():
        with contextlib.closing(sqlite3.connect(transfer.folder / FILE_NAME)) as database:
            return {line for line in database.iterdump() if "transferred" not in line}

    transfer.history.write(daemon(0, 9000))
    transfer.roll_up(at(7200), at(3600))
    before = rows()
    transfer.send()
    assert rows() == before
