"""Budgets against a stored ledger. vision uses 24 GPU-hours a day, and speech 6."""

import random
import time

import pytest

from gpumon.accounting.budgets import Budget, Outlook
from gpumon.accounting.prices import prices_of
from gpumon.accounting.projects import read_projects
from gpumon.config.settings import load_settings
from gpumon.demo.files import with_lab_files
from gpumon.demo.lab import lab_reader
from gpumon.demo.simulation import simulate
from gpumon.model.calendar import day_start_ns, local_day
from gpumon.model.periods import DAY, HOUR, Period
from gpumon.queries.budgets import balances_of, read_balances
from gpumon.queries.report import build_report
from gpumon.storage.ownerless import OwnerlessReader
from gpumon.storage.reader import Reader
from gpumon.views.budget_text import cautions
from tests.budgets.lab import PROJECTS, days_of_use, june, midnight
from tests.stores import Store, gpu, holder

HEADER = "project,user,gpu_hours,money,from,until,every\n"


@pytest.fixture
def local(tmp_path):
    return Store(tmp_path / "history")


@pytest.fixture
def settings_with(tmp_path):
    def write(lines, projects=PROJECTS, prices=None, **options):
        for name, text in {
            "budgets": HEADER + lines,
            "projects": projects,
            "prices": prices,
        }.items():
            if text:
                options[name] = tmp_path / f"{name}.csv"
                options[name].write_text(text)
        return load_settings(options)

    return write


def balances(store, settings, last_day=10, end_ns=None):
    with store.reader() as reader:
        period = Period(midnight(last_day), end_ns or midnight(last_day + 1))
        return read_balances(reader, settings, period)


def notes(found):
    return " ".join(cautions(found.rows[0], found))


def test_each_outlook_and_their_order(store, settings_with):
    store.write(days_of_use(1, 10))
    lines = (
        ",speech,10,,2026-07-01,,\n"
        ",speech,1000,,,,month\n"
        "imaging,,,1000,2026-06-01,2026-12-31,\n"
        "imaging,speech,100,,2026-06-02,,\n"
        ",speech,61,,2026-06-01,2026-06-10,\n"
        ",vision,96,,2026-06-03,2026-06-30,\n"
        ",vision,1,,2026-06-01,2026-06-09,\n"
    )
    found = balances(store, settings_with(lines, gpu_hour_price="2"))
    assert [(b.outlook, b.used, b.left, b.per_day, b.runs_out_on) for b in found.rows] == [
        (Outlook.RAN_OUT, 192, -96, 24, june(6)),
        (Outlook.RUNS_OUT, 600, 400, 60, june(17)),
        (Outlook.RUNS_OUT, 54, 46, 6, june(18)),
        (Outlook.LASTS, 60, 940, 6, None),
        (Outlook.ENDED, 60, 1, 6, None),
        (Outlook.NOT_STARTED, 0, 10, None, None),
    ]
    assert found.ended_count == 1
    assert [note for each in found.rows for note in cautions(each, found)] == []


@pytest.fixture(params=["UTC", "IST-5:30"])
def zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def test_used_is_what_the_bill_says(store, settings_with, zone):
    chance, start_ns, end_ns = random.Random(2), midnight(2) - 2 * HOUR, midnight(2) + 2 * HOUR
    points = [point for batch in simulate(Period(start_ns, end_ns), 61) for point in batch]
    store.write(points)
    users = sorted({user for point in points if (user := point.tag("user"))})
    projects = "user,project,from\n" + "".join(
        f"{user},{chance.choice('ab')},2026-06-0{day}\n" for user in users for day in (1, 2)
    )
    prices = "from,gpu_hour,kwh\n2026-01-01,2.5,0.3\n2026-06-02,1.25,0.4\n"
    files = settings_with("", projects, prices)
    for by, first in ((by, first) for by in ("user", "project") for first in (1, 2)):
        with store.reader() as reader:
            asked = (Period(midnight(first), end_ns), by, prices_of(files))
            bill = build_report(reader, *asked, projects=read_projects(files.projects)).usage.held
        form = "{},,1,1,{},,\n" if by == "project" else ",{},1,1,{},,\n"
        lines = "".join(form.format(name, june(first)) for (name,) in bill if name)
        rows = balances(store, settings_with(lines, projects, prices), 2, end_ns).rows
        assert len(rows) >= 4
        for each in rows:
            row = bill[getattr(each.budget, by),]
            billed = row.cost if each.budget.unit == "money" else row.gpu_hours
            assert each.used == pytest.approx(billed, rel=1e-9)


def test_a_run_is_charged_to_its_own_project():
    """The demo's lab has accounts, a namespace, a projects file and a run with a tag."""
    period = Period(time.time_ns() - 2 * DAY, time.time_ns())
    days = Period(day_start_ns(local_day(period.start_ns)), period.end_ns)
    with (
        with_lab_files(load_settings({"demo": True})) as settings,
        lab_reader(settings, days) as lab,
    ):
        prices, projects = prices_of(settings), read_projects(settings.projects)
        bill = build_report(lab, days, "project", prices, projects=projects).usage.held
        costs = {name: row.cost for (name,), row in bill.items() if name}
        budgets = [Budget(name, None, "money", 1, local_day(days.start_ns)) for name in costs]
        rows = balances_of(lab, budgets, days, prices, projects).rows
    assert len(costs) > 3
    assert {each.budget.project: each.used for each in rows} == pytest.approx(costs)


def test_many_budgets_need_no_more_reads_than_one(local, settings_with, monkeypatch):
    local.write(days_of_use(1, 10))
    reads, parts = [], Reader.parts
    monkeypatch.setattr(Reader, "parts", lambda *given: reads.append(1) or parts(*given))

    def count(lines):
        reads.clear()
        balances(local, settings_with(lines))
        return len(reads)

    many = "".join(f"p{n},,5,,2026-06-0{n % 9 + 1},,\n" for n in range(200))
    assert 0 < count("imaging,,5,,2026-06-01,,") == count(many)


def test_a_months_first_day_has_the_rate_of_the_days_before(local, settings_with):
    local.write(days_of_use(20, 31))
    (balance,) = balances(local, settings_with(",vision,100,,,,month"), 31).rows
    assert (balance.used, balance.per_day, balance.runs_out_on) == (24, 24, june(35))


@pytest.mark.parametrize(("hours", "per_day"), [(12, None), (48, 24)])
def test_the_rate_leaves_out_the_time_before_the_first_data(local, settings_with, hours, per_day):
    first_ns = midnight(11) - hours * HOUR
    local.write([point for point in days_of_use(9, 10) if point.time_ns > first_ns])
    found = balances(local, settings_with(",vision,1000,,,,month"))
    assert found.rows[0].per_day == per_day
    assert notes(found).startswith(f"The data begins on {11 - (hours + 23) // 24} June 2026")


def test_a_gap_lowers_the_coverage(store, settings_with):
    store.write(days_of_use(1, 4) + days_of_use(7, 10))
    found = balances(store, settings_with(",vision,1000,,,,month"))
    assert notes(found) == "Data covers 80% of its period so far, so more may have been used."


def test_a_host_that_joined_later_does_not_lower_the_coverage(local, settings_with):
    local.write(days_of_use(1, 10))
    local.write(days_of_use(8, 10), "node2")
    found = balances(local, settings_with(",vision,1000,,,,month"))
    assert (found.rows[0].used, notes(found)) == (13 * 24, "")


def test_double_booking_is_named(local, settings_with):
    local.write(days_of_use(1, 10))
    local.write(days_of_use(5, 5), tags={"rack": "a"})
    assert "Two daemons" in notes(balances(local, settings_with(",vision,1000,,,,month")))


@pytest.mark.parametrize(
    ("name", "used", "note"),
    [("IMAGING", 300, ""), ("imagnig", 0, "Did you mean imaging?"), ("x", 0, "its spelling.")],
)
def test_a_name_that_matches_nothing_is_named(local, settings_with, name, used, note):
    local.write(days_of_use(1, 10))
    found = balances(local, settings_with(f"{name},,1000,,,,month"))
    assert found.rows[0].used == used
    assert notes(found).endswith(note)
    assert bool(notes(found)) == bool(note)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs prices"),
        ({"gpu_hour_price": "A100=1"}, "not known for NVIDIA H100"),
        ({"prices": "from,gpu_hour\n2026-06-02,1"}, "no price holds"),
        ({"price": "1"}, "energy"),
    ],
)
def test_an_unknown_cost_gives_no_figures(local, settings_with, options, cause):
    time_ns = midnight(5)
    without_meter = [gpu(time_ns, 2, interval_seconds=60), holder(time_ns, 2, held_seconds=60)]
    local.write(days_of_use(1, 10) + without_meter)
    found = balances(local, settings_with(",vision,,1000,,,month", **options))
    assert (found.rows[0].outlook, found.rows[0].used) == (Outlook.UNKNOWN, None)
    assert cause in notes(found)


def test_an_empty_store_gives_no_forecast(local, settings_with):
    local.write(days_of_use(-30, -30))
    found = balances(local, settings_with(",vision,1000,,,,month"))
    assert found.rows[0].outlook is Outlook.NO_FORECAST
    assert "Data covers 0%" in notes(found)


def test_there_are_no_budgets_where_owners_are_hidden(local, settings_with):
    local.write(days_of_use(1, 1))
    with local.reader() as reader:
        period = Period(midnight(1), midnight(2))
        assert not read_balances(OwnerlessReader(reader), settings_with(",a,1,,,,week"), period)
