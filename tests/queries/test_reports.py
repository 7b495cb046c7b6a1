"""Whatever takes `store` runs on the local history and on a real InfluxDB."""

import json

import pytest

from gpumon.accounting.prices import Prices
from gpumon.demo.simulation import simulate
from gpumon.model.catalogue import GPU, HOST
from gpumon.model.periods import DAY, HOUR, Period
from gpumon.model.points import Point
from gpumon.model.states import word
from gpumon.queries import agents
from gpumon.queries.fleet import read_fleet
from gpumon.queries.grouping import GROUPINGS
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.report import build_report
from gpumon.queries.usage import Usage
from gpumon.views.json_shapes import as_json, report_shape
from tests.stores import Store, agent, at, gpu, happening, held_hour, holder

FIRST_DAY = Period(at(0), at(86_400))
NO_PRICES = Prices()


def report(store, period=FIRST_DAY, by="user", prices=NO_PRICES, **options):
    with store.reader(**options) as reader:
        return build_report(reader, period, by, prices, with_charts=True)


def rounded(built):
    data = json.loads(
        as_json(report_shape(built, False)), parse_float=lambda x: pytest.approx(float(x))
    )
    return data | {"notes": None}


def test_both_stores_and_every_tier_give_the_same_numbers(tmp_path, influx):
    local, server = Store(tmp_path), Store(tmp_path, influx)
    for seed, host in enumerate(["node1", "node2"]):
        points = [p for batch in simulate(Period(at(0), at(7200)), 31, seed) for p in batch]
        local.write(points, host)
        server.write(points, host)
    period, prices = Period(at(3600), at(7200)), Prices(0.3, 2)
    expected = {by: report(server, period, by, prices) for by in GROUPINGS}
    assert expected["user"].usage.total.gpu_hours == pytest.approx(16, rel=0.01)
    assert expected["user"].faults
    for age in (0, 2 * DAY + HOUR * 3 // 2, 30 * DAY + HOUR, 40 * DAY):
        local.tidy(at(0) + age)
        for by in GROUPINGS:
            got = json.loads(as_json(report_shape(report(local, period, by, prices), False)))
            assert got | {"notes": None} == rounded(expected[by])


@pytest.mark.parametrize("by", GROUPINGS)
def test_the_rows_add_up_to_what_the_boards_booked(tmp_path, by):
    store = Store(tmp_path)
    points = [p for batch in simulate(Period(at(0), at(3600)), 31) for p in batch]
    store.write(points)
    table = report(store, by=by, prices=Prices(0.5, 2)).usage
    boards = [point.fields for point in points if point.measurement == GPU]
    hours = sum(fields["interval_seconds"] for fields in boards) / 3600
    kwh = sum(fields["energy_delta_joules"] for fields in boards) / 3.6e6
    rows = [*table.held.values(), table.unheld]
    for name, value in {"gpu_hours": hours, "energy_kwh": kwh, "cost": kwh / 2 + 2 * hours}.items():
        assert sum(getattr(row, name) for row in rows) == pytest.approx(value)
        assert getattr(table.total, name) == pytest.approx(value)


def test_each_kind_of_time_has_its_row(store):
    free = gpu(at(1), 1, interval_seconds=7200, unheld_seconds=7200, energy_delta_joules=3.6e6)
    free.fields["unheld_energy_delta_joules"] = 3.6e6
    hidden = gpu(at(1), 2, interval_seconds=1800, unattributed_seconds=1800)
    store.write([*held_hour(at(1)), free, hidden])
    built = report(store, prices=Prices(kwh=10))
    assert built.usage.held == {("vision",): Usage(1, 0.25, 80, 2**30, 0.1, 1)}
    assert built.usage.unheld == Usage(2, energy_kwh=1, cost=10)
    assert built.usage.unattributed == Usage(0.5)
    assert built.usage.total == Usage(3.5, 0.25, 80, 2**30, 1.1, None)
    assert built.coverage == (3, pytest.approx(100 * 3.5 / 72))
    assert "No energy is counted for 1 of the GPUs" in built.notes[0]
    by_gpu = report(store, by="gpu").usage.held
    assert [(key[1], row.gpu_hours, row.energy_kwh) for key, row in by_gpu.items()] == [
        *[("0", 1, 0.1), ("1", 0, 0), ("2", 0, None)]
    ]


def test_a_cost_that_needs_an_unknown_energy_is_unknown_as_in_a_run(store):
    meterless = [gpu(at(1), 1, interval_seconds=3600), holder(at(1), 1, held_seconds=3600)]
    store.write([*held_hour(at(1)), *meterless, *held_hour(at(1), 2, "speech")])

    def costs(prices):
        table = report(store, prices=prices).usage
        return [row.cost for row in (*table.held.values(), table.unheld, table.total)]

    assert costs(Prices(10, 2)) == [None, 3, 0, None]
    assert costs(Prices(gpu_hour=2)) == [4, 2, 0, 6]
    assert "cost is not known" in report(store, prices=Prices(10, 2)).notes[-1]


def test_a_job_spans_hosts_and_commands(store):
    job, helper = {"job_id": 7}, {"job_id": 7, "command": "helper"}
    store.write(held_hour(at(1), 0, owner=job) + held_hour(at(1), 1, owner={"pod": "web"}))
    store.write(held_hour(at(1), 2) + held_hour(at(2), 0, owner=job))
    store.write(held_hour(at(1), 0, owner=helper), "node2")
    assert {key: row.gpu_hours for key, row in report(store, by="job").usage.held.items()} == {
        ("7", "vision", "train"): 3,
        ("web", "vision", "train"): 1,
        (None, "vision", "train"): 1,
    }


def test_utilization_is_weighted_by_time_not_by_samples(store):
    often = [holder(at(s), 0, held_seconds=1, utilization_percent=100) for s in range(10)]
    seldom = holder(at(0), 1, held_seconds=30, utilization_percent=20)
    store.write(
        [*often, seldom, gpu(at(0), interval_seconds=10), gpu(at(0), 1, interval_seconds=30)]
    )
    assert report(store).usage.held["vision",].utilization_percent == 40


def test_periods_in_an_older_tier_snap_and_still_add_up(tmp_path):
    store = Store(tmp_path)
    store.write([p for second in (10, 3700, 7000, 7300) for p in held_hour(at(second))])
    store.tidy(at(0) + 40 * DAY)
    early, late = (report(store, Period(at(a), at(b))) for a, b in [(20, 5000), (5000, 20_000)])
    assert (early.period, late.period) == (Period(at(0), at(3600)), Period(at(3600), at(20_000)))
    assert (early.usage.total.gpu_hours, late.usage.total.gpu_hours) == (1, 3)
    assert len(early.notes) == len(report(store, early.period).notes) + 1
    assert report(store, Period(at(20), at(30))).period == Period(at(0), at(3600))


@pytest.mark.parametrize("name", ["'; DROP MEASUREMENT x; --", 'a" OR "1"="1', "/.*/", "é, =%"])
def test_names_stay_text_in_queries(store, name):
    series = name.replace('"', "'")
    store.write(held_hour(at(1), user=name), name, series_name=series)
    store.write(held_hour(at(1), user="other"), "other", series_name=series)
    built = report(store, host=name, series_name=series)
    assert (list(built.usage.held), list(built.hosts)) == ([(name,)], [name])


def test_an_xid_that_several_programs_stored_counts_once(store):
    store.write([happening(at(s), "xid", 0, code=31, hardware=0) for s in (100, 103.1, 500)])
    store.write([happening(at(100.2), "xid", 0, code=31, hardware=0)], "container")
    store.write([happening(at(100.4), "xid", 0, code=31, hardware=0)], tags={"run": "a"})
    store.write([happening(at(100), "xid", 1, code=79), happening(at(7), "clock_step")])
    assert [(f.gpu, f.code, f.times_ns) for f in report(store).faults] == [
        ("1", 79, [at(100)]),
        ("0", 31, [at(100), at(500)]),
    ]


def test_boards_are_ranked_by_faults_and_a_standing_problem_is_named(store):
    reason = "row remapping failed: replace the board"
    store.write([happening(at(-9e6), "health_changed", 2, f"GPU 2 is faulty: {reason}.", 2)])
    store.write([gpu(at(5), 2, health=2, interval_seconds=5), gpu(at(5), 3, health=0)])
    store.write([happening(at(s), "xid", 0, code=79, health=2) for s in (100, 900)])
    store.write([happening(at(2000), "gpu_lost", 0, code=15)], "node2")
    store.write([happening(at(50), "xid", 1, code=94, health=1)])
    store.write([happening(at(51), "health_changed", 1, "GPU 1 is degraded: Xid 94.", 1)])
    store.write([happening(at(s), "xid", 3, code=45, health=0) for s in (10, 20, 30, 40)])
    for _ in ("raw", "rolled up")[: 1 if store.server else 2]:
        built = report(store)
        assert [(b.uuid, b.host, b.faults, b.worst_health, b.reason) for b in built.boards] == [
            ("GPU-0", "node2", 3, 0, None),
            ("GPU-1", "node1", 1, 1, "Xid 94"),
            ("GPU-2", "node1", 0, 2, reason),
        ]
        assert [change.time_ns for change in built.health_changes] == [at(51)]
        store.tidy(at(0) + 40 * DAY)


def test_runs_are_paired_by_their_id(store):
    store.write(
        [
            happening(at(10), "run_start", run_id="a"),
            happening(at(20), "run_start", run_id="b"),
            happening(at(30), "run_end", run_id="a", duration_seconds=19, code=3),
            happening(at(40), "run_end", run_id="c", duration_seconds=100),
        ]
    )
    runs = [(r.run_id, r.start_ns, r.end and r.end.fields["code"]) for r in report(store).runs]
    assert runs == [("b", at(20), None), ("a", at(10), 3), ("c", at(-60), 0)]


def ledger(start, end, interval):
    return [gpu(at(s), interval_seconds=interval) for s in range(start, end, interval)]


def test_two_daemons_are_noticed_though_a_gap_hides_them_in_the_total(store):
    for host in ("single", "twice"):
        store.write(ledger(0, 3600, 5) + ledger(80_000, 80_600, 5), host)
    store.write(ledger(0, 86_400, 3600), "slow")
    store.write(ledger(1, 1200, 4), "twice", {"second": "daemon"})
    assert report(store).double_counted_hosts == ["twice"]
    if not store.server:
        store.tidy(at(0) + 40 * DAY)
        assert report(store).double_counted_hosts == ["twice"]


def test_nothing_to_report_is_explained(store):
    with pytest.raises(NothingRecorded, match="Nothing has been recorded"):
        report(store)
    store.write([gpu(at(5)), Point(HOST, (), {"cpu_percent": 1.0}, at(5))])
    cases = {
        "readings .* but no ledger": {},
        "Nothing was recorded from .* earlier --since": {"period": Period(at(6), at(9))},
        "on the host 'node9'": {"host": "node9"},
        "no series other in .* It has gpu_measurements:": {"series_name": "other"},
    }
    for message, options in cases.items():
        with pytest.raises(NothingRecorded, match=message):
            report(store, **options)


def test_the_newest_agent_point_is_read_whole(store):
    old = agent(at(1))
    store.write([old._replace(fields=old.fields | {"spool_bytes": 9}), agent(at(2), 30)])
    with store.reader("node1") as reader:
        (newest,) = agents.newest_agents(reader, FIRST_DAY)
    assert newest == agent(at(2), 30)._replace(tags=(("host", "node1"),))


def fleet(store, seconds=1000):
    with store.reader() as reader:
        return {host.name: host for host in read_fleet(reader, at(seconds), DAY)}


def test_each_state_of_a_gpu(store):
    def full(index, **fields):
        return gpu(at(995), index, **{"health": 0, "processes": 0} | fields)

    store.write(
        [
            *(full(0), holder(at(990), 0, "gone")),
            *(
                full(1, processes=2),
                holder(at(995), 1),
                holder(at(995), 1, "b", idle_since_seconds=5),
            ),
            *(full(2, processes=1), holder(at(995), 2, idle_since_seconds=5)),
            *(gpu(at(990), 3, health=0, processes=0), full(3, processes=None)),
            *(full(4, health=2), full(5, mig_enabled=1)),
            *(full(6, processes=1, power_watts=90), holder(at(995), 6), gpu(at(999), 6, up=0)),
            full(7, memory_used_bytes=20 * 2**30, memory_total_bytes=80 * 2**30),
            full(8, memory_used_bytes=2**29, memory_total_bytes=80 * 2**30),
            *(full(10, power_watts=70), gpu(at(999), 10)),
            Point(GPU, (("gpu", "10"),), {"up": 0}, at(980)),
        ]
    )
    gpus = fleet(store)["node1"].gpus
    states = ["free", "busy", "idle", "unknown", "faulty", "mig", "down", "unknown", "free", "free"]
    assert [word(each.state) for each in gpus] == states
    assert (gpus[6].fields, gpus[6].holders) == ({"up": 0}, [])
    assert "power_watts" not in gpus[-1].fields


def test_a_silent_host_shows_no_old_values(store):
    for host, second, interval in [("live", 998, 1), ("silent", 900, 1), ("slow", 500, 600)]:
        store.write([agent(at(second), interval), gpu(at(second), health=0, processes=0)], host)
    store.write([agent(at(998))], "driverless")
    assert {name: (h.is_silent, len(h.gpus), h.seen_ns) for name, h in fleet(store).items()} == {
        "live": (False, 1, at(998)),
        "silent": (True, 0, at(900)),
        "slow": (False, 1, at(500)),
        "driverless": (False, 0, at(998)),
    }


@pytest.mark.parametrize("users", [("hidden", "vision"), ("vision", "hidden")])
def test_a_run_that_names_holders_otherwise_than_the_daemon_adds_none(store, users):
    daemons, runs = holder(at(5), user=users[0], held_seconds=5), holder(at(6), user=users[1])
    store.write([agent(at(5)), gpu(at(5), health=0, processes=1), daemons, runs])
    with store.reader() as reader:
        (host,) = read_fleet(reader, at(7), HOUR)
    assert [each.tag("user") for each in host.gpus[0].holders] == [users[0]]
