"""Whatever happens to the daemons, a job's totals are the sums of its entries in the ledger."""

import random
from datetime import date

import pytest

from gpumon.accounting.prices import PriceChange, Prices
from gpumon.accounting.rates import Rates
from gpumon.model.periods import DAY, HOUR, MINUTE, Period
from gpumon.queries import parts
from gpumon.queries.job import read_job
from gpumon.queries.job_rows import job_row, merged_row
from gpumon.queries.jobs import list_jobs
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.parts import read_parts
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection
from tests.queries.eventful_host import SECONDS, booked, eventful_past
from tests.stores import Store, at

FACTORS = {0: 1, at(3600): 3, at(3 * 3600): 0.5}  # of the prices from each time on
CHANGES = [
    PriceChange(time_ns, date.min, Rates(None, 360 * factor, {"H100": 3600 * factor}))
    for time_ns, factor in FACTORS.items()
]
PRICES = Prices(changes=tuple(CHANGES))
ALWAYS = Period(at(0) - DAY, at(0) + 2 * DAY)
NOW_NS = ALWAYS.end_ns + DAY


def record(store, rng):
    """Stores the batches out of order, and some of them twice."""
    everything = []
    for host in ("node1", "node2"):
        everything += (batches := eventful_past(rng, host))
        arrivals = batches + rng.sample(batches, len(batches) // 10)
        rng.shuffle(arrivals)
        for tags in ({}, {"rack": "a"}):
            points = [point for batch in arrivals if batch.tags == tags for point in batch.points]
            store.write(points, host, tags)
    return everything


def expected(entries):
    def total(name):
        return sum(entry.fields.get(name, 0) for entry in entries)

    def cost_of(entry):
        factor = [factor for start_ns, factor in FACTORS.items() if start_ns <= entry.time_ns][-1]
        return entry.fields["held_seconds"] * factor * (0.1 if "T4" in entry.tag("model") else 1)

    on_t4 = any("T4" in entry.tag("model") for entry in entries if entry.fields["held_seconds"])
    kwh = None if on_t4 else total("energy_delta_joules") / 3.6e6
    cost = sum(map(cost_of, entries))
    return pytest.approx([total("held_seconds") / 3600, total("idle_seconds") / 3600, kwh, cost])


def amounts(figures):
    return [figures.gpu_hours, figures.idle_gpu_hours, figures.energy_kwh, figures.cost]


def assert_totals_agree(store, batches, periods):
    whole = booked(batches, ALWAYS)
    with store.reader() as reader:
        for period in periods:
            jobs, period = list_jobs(reader, period, NOW_NS, Selection(), PRICES, "start")
            assert len({job.id for job in jobs}) == len(jobs)
            used = {job.id: job for job in jobs if job.in_period.gpu_hours > 1e-9}
            entries = booked(batches, period)
            assert used.keys() == entries.keys()
            for name, job in used.items():
                assert amounts(job.in_period) == expected(entries[name]), (name, period)
                assert amounts(job.whole) == expected(whole[name]), (name, period)
            assert_report_agrees(reader, period, used.values())
        for name in sorted(whole)[::4]:
            total = read_job(reader, name, NOW_NS, PRICES).total
            kwh = total.energy_joules and total.energy_joules / 3.6e6
            hours = [total.held_seconds / 3600, total.idle_seconds / 3600]
            assert [*hours, kwh, total.cost] == expected(whole[name]), name


def assert_report_agrees(reader, period, jobs):
    try:
        by_user = build_report(reader, period, "user", PRICES).usage.all_held
    except NothingRecorded:
        assert not jobs
        return
    assert by_user.gpu_hours == pytest.approx(sum(job.in_period.gpu_hours for job in jobs))
    assert by_user.cost == pytest.approx(sum(job.in_period.cost for job in jobs))
    by_job = build_report(reader, period, "job", PRICES).usage
    assert sorted(key[0] or "" for key in by_job.held) == sorted(job.id for job in jobs)
    rows = {key[0]: amounts(row) for key, row in by_job.held.items()}
    for job in jobs:
        assert rows[job.id] == pytest.approx(amounts(job.in_period)), (job.id, period)
    assert amounts(by_job.all_held) == pytest.approx(amounts(by_user))
    by_gpu = build_report(reader, period, "gpu", PRICES).usage.all_held
    assert by_gpu.gpu_hours == pytest.approx(by_user.gpu_hours)
    assert by_gpu.idle_gpu_hours == pytest.approx(by_user.idle_gpu_hours or 0)


def random_periods(rng):
    for unit in (1, MINUTE, HOUR):
        start_ns = rng.randrange(at(0), at(SECONDS)) // unit * unit
        yield Period(start_ns, start_ns + rng.choice([HOUR, 3 * HOUR]) + unit * rng.randrange(3))
    yield ALWAYS


@pytest.mark.parametrize("seed", range(3))
def test_every_store_gives_the_ledgers_sums(store, seed):
    rng = random.Random(seed)
    batches = record(store, rng)
    assert_totals_agree(store, batches, random_periods(rng))


def test_the_queries_for_many_hosts_give_the_same_sums(store, monkeypatch):
    monkeypatch.setattr(parts, "MAX_HOSTS_BY_ID", 0)
    rng = random.Random(3)
    assert_totals_agree(store, record(store, rng), random_periods(rng))


@pytest.mark.parametrize(("seed", "days"), [(10, 5), (11, 5), (12, 40), (13, 40)])
def test_a_rolled_up_history_gives_the_ledgers_sums(tmp_path, seed, days):
    rng, store = random.Random(seed), Store(tmp_path)
    batches = record(store, rng)
    store.tidy(at(0) + days * DAY)
    assert_totals_agree(store, batches, random_periods(rng))


def test_the_short_way_to_a_row_gives_what_the_long_way_gives(tmp_path):
    record(store := Store(tmp_path), random.Random(0))
    with store.reader() as reader:
        parts = [*read_parts(reader, Period(at(3000), at(SECONDS))), *read_parts(reader, ALWAYS)]
    assert any(part.ending == "left" and part.uuid for part in parts)
    for part in parts:
        assert job_row([part], PRICES, NOW_NS) == merged_row([part], PRICES, NOW_NS)
