"""Simulates histories, sends them to a server, and asks both for their answers."""

import contextlib
import json
from collections import Counter

import pytest

from gpumon.accounting.prices import Prices
from gpumon.config.settings import load_settings
from gpumon.demo.simulation import simulate
from gpumon.model.catalogue import GPU, JOB, RAW
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.queries.job import read_job
from gpumon.queries.jobs import list_jobs
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection
from gpumon.storage.influx.server import Server
from gpumon.storage.sqlite import deletion, tiers
from gpumon.storage.sqlite.database import FILE_NAME, connect
from gpumon.storage.transfer import send_history, sending
from gpumon.views.json_shapes import as_json, report_shape
from tests.stack import queries
from tests.stores import Store, at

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
        rows = list_jobs(reader, WHOLE, NOW_NS, Selection(), PRICES, "start").jobs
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
