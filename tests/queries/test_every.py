"""The rows of --every equal separate reports, and add up to the total."""

import csv
import json
import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from gpumon.accounting.prices import Prices
from gpumon.cli.output import print_view
from gpumon.model.catalogue import GPU, JOB_PROGRESS, PROCESS
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, HOUR, SECOND, Period, viewer_zone
from gpumon.queries import totals
from gpumon.queries.every import periods_of
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection
from gpumon.storage.ownerless import OwnerlessReader
from gpumon.views.csv_tables import report_csv
from gpumon.views.html.report import report_page
from gpumon.views.json_shapes import as_json, report_shape
from gpumon.views.period_text import period_label
from gpumon.views.terminal.report import report_view
from gpumon.views.usage_cells import usage_cells
from tests.queries.test_report_jobs import H100, OTHER_H100, job, record, run
from tests.queries.test_rollups import a_hosts_past
from tests.stores import Store, at

PRICES = Prices(gpu_hour=2)
SUMS = ("gpu_hours", "idle_gpu_hours", "cost")
# Which row gets a cent that rounding leaves depends on the other rows.
NOT_COMPARED = ("period_start", "period_end", "invoice_cents")
MARCH_28 = 86 * 24  # in hours since `at(0)`. In Europe, the next day has 23 hours


@pytest.fixture
def zone():
    yield lambda name: viewer_zone.set(ZoneInfo(name))
    viewer_zone.set(None)


@pytest.fixture
def history(tmp_path):
    return Store(tmp_path, None)


def report(store, period, every, by="user", **selection):
    with store.reader() as reader:
        return build_report(reader, period, by, PRICES, False, Selection(**selection), every=every)


def shape(*arguments, **selection):
    try:
        return json.loads(as_json(report_shape(report(*arguments, **selection), False)))
    except NothingRecorded:
        return {"rows": []}


def comparable(rows):
    """Gives the rows in an order and a precision that rounding does not change."""
    rows = (
        {n: round(v, 5) + 0.0 if isinstance(v, float | int) else v for n, v in row.items()}
        for row in rows
    )
    return sorted(
        json.dumps({name: value for name, value in row.items() if name not in NOT_COMPARED})
        for row in rows
    )


def start_ns(row):
    return round(datetime.fromisoformat(row["period_start"]).timestamp()) * SECOND


def assert_like_separate_reports(store, period, every, by, **selection):
    divided, whole = (shape(store, period, each, by, **selection) for each in (every, None))
    assert len({row["period_start"] for row in divided["rows"]}) > 1
    for own in periods_of(period, every):
        rows = [row for row in divided["rows"] if start_ns(row) == own.start_ns]
        assert comparable(rows) == comparable(shape(store, own, None, by, **selection)["rows"])
    # For release 0.1, the utilization is a mean of samples, and so depends a little on the slices.
    del whole["total"]["utilization_percent"], divided["total"]["utilization_percent"]
    assert divided["total"] == pytest.approx(whole["total"], abs=1e-6)
    assert comparable(divided["hours_by_cause"]) == comparable(whole["hours_by_cause"])
    assert sum(row["invoice_cents"] for row in divided["rows"]) == whole["invoice_cents"]
    for name in SUMS:
        rows_sum = sum(row[name] or 0 for row in divided["rows"])
        assert rows_sum == pytest.approx(divided["total"][name])


def random_jobs(rng, hours):
    for number in range(8):
        start = rng.uniform(0, hours - 1)
        options = {"hours": (start, start + rng.uniform(0.2, hours / 2)), "user": rng.choice("abc")}
        options["gpus"] = rng.sample(range(3), rng.randint(1, 2))
        yield rng.choice(
            [
                job(job_program_id=f"program{number}", **options),
                job(owner={"job_id": number}, **options),
                run(f"run{number}", {"team": rng.choice("xy")}, **options),
            ]
        )


def hours_by_start(*arguments):
    rows = shape(*arguments)["rows"]
    return {r["period_start"][:16]: round(r["gpu_hours"], 6) for r in rows if r["kind"] == "held"}


@pytest.mark.parametrize(
    ("seed", "name", "hourly_groupings"),
    [(0, "America/Denver", ["group,host", "host"]), (1, "America/St_Johns", ["gpu", "cause"])],
)
def test_the_ledgers_rows_equal_separate_reports_whatever_happened_to_the_daemons(
    store, zone, monkeypatch, seed, name, hourly_groupings
):
    zone(name)
    monkeypatch.setattr(totals, "MAX_SLICES_BY_BOARD", 3)  # so the hours count as many
    rng = random.Random(seed)
    for number in range(2):
        for points in a_hosts_past(rng, number, 10**6):
            store.write(points, f"node{number}")
    period = Period(at(rng.randrange(1, 120) * 60), at(7 * 3600 + 600))
    for every, groupings in (("day", ["user", "gpu"]), ("hour", hourly_groupings)):
        for by in groupings:
            assert_like_separate_reports(store, period, every, by)


@pytest.mark.parametrize(("seed", "name"), [(0, "Europe/Berlin"), (1, "Asia/Kathmandu")])
def test_the_records_rows_equal_separate_reports(store, zone, seed, name):
    zone(name)
    jobs = list(random_jobs(random.Random(seed), 72))
    record(store, jobs, (0, 20), has_record=False)
    record(store, jobs, (20, 72))
    days, hours = Period(at(1800), at(70 * 3600)), Period(at(41 * 3600 + 900), at(45 * 3600))
    for by in ("job", "project,cause"):
        assert_like_separate_reports(store, days, "day", by)
    assert_like_separate_reports(store, days, "day", "user", tags={"user": ["a", "b"]})
    assert_like_separate_reports(store, hours, "hour", "job,gpu")


def test_a_runs_tag_is_divided_too(store, zone):
    zone("UTC")
    record(store, [run("a", {"team": "x"}, hours=(0.5, 2.25)), job([OTHER_H100], (1, 2))])
    rows = shape(store, Period(at(1), at(3 * 3600 + 1)), "hour", "team")["rows"]
    found = [(r["period_start"][11:13], r["team"], r["gpu_hours"] * 12) for r in rows if r["team"]]
    # An entry has the five minutes before it.
    assert found == [("00", "x", 5), ("01", "x", 12), ("02", "x", pytest.approx(4))]


def test_a_day_of_23_hours(store, zone):
    zone("Europe/Berlin")
    hours = (MARCH_28 - 2, MARCH_28 + 96)
    record(store, [job(hours=hours, job_program_id="long")], hours)
    period = Period(at((MARCH_28 - 1) * 3600), at((MARCH_28 + 94) * 3600))
    days = {f"2026-03-{day}T00:00": 23 if day == 29 else 24 for day in range(28, 32)}
    for by in ("user", "job", "host"):
        assert hours_by_start(store, period, "day", by) == days
    assert hours_by_start(store, period, "week") == {"2026-03-28T00:00": 47, "2026-03-30T00:00": 48}


def test_the_hour_that_comes_twice_has_two_names(zone):
    zone("Europe/Berlin")
    start = at(297 * 86_400)  # 25 October, 02:00 in summer time
    assert periods_of(Period(start - 2 * HOUR, start + 2 * DAY), "day")[0].seconds == 25 * 3600
    hours = periods_of(Period(start, start + 2 * HOUR), "hour")
    labels = [period_label(hour, "hour") for hour in hours]
    assert labels == ["2026-10-25 02:00 CEST", "2026-10-25 02:00 CET"]


def test_with_only_hourly_sums_a_day_in_india_begins_at_the_stored_hour(store, zone, monkeypatch):
    zone("Asia/Kolkata")
    write = store.write

    def without_raw_points(points, *labels):
        write([p for p in points if p.measurement not in (GPU, PROCESS, JOB_PROGRESS)], *labels)

    monkeypatch.setattr(store, "write", without_raw_points)
    record(store, [job(hours=(0, 50), job_program_id="long")], (0, 50))
    period = Period(at(3600), at(48 * 3600))
    for by in ("user", "job"):
        assert list(hours_by_start(store, period, "day", by).items()) == [
            ("2026-01-01T06:30", 17),
            ("2026-01-02T00:00", 24),
            ("2026-01-03T00:00", 6),
        ]
        assert_like_separate_reports(store, period, "day", by)
    assert "only hourly sums" in report(store, period, "day").notes[0]


def test_the_number_of_queries_does_not_grow_with_the_periods(history, zone, monkeypatch):
    zone("America/Denver")
    record(history, [job(hours=(0, 250))], (0, 250))
    calls = []
    with history.reader() as reader:
        parts = type(reader).parts
        monkeypatch.setattr(type(reader), "parts", lambda *a: calls.append(1) or parts(*a))
    counts = {}
    for every in (None, "day", "hour"):
        calls.clear()
        report(history, Period(at(7 * 3600), at(247 * 3600)), every)
        counts[every] = len(calls)
    assert counts["day"] == counts[None] <= counts["hour"] <= counts[None] + 1


def test_hidden_owners_get_local_days_too(store, zone):
    zone("America/Denver")
    record(store, [job(hours=(0, 56))], (0, 56))
    with store.reader() as reader:
        period = Period(at(7 * 3600), at(55 * 3600))
        found = build_report(OwnerlessReader(reader), period, "host", PRICES, every="day")
    assert [table.all_held.gpu_hours for _, table in found.periods] == pytest.approx([24, 24])


def test_each_period_merges_its_own_small_rows(history, zone):
    zone("UTC")
    jobs = [job([gpu], (0, 3 - gpu), user=f"early{gpu}") for gpu in range(3)]
    record(history, [*jobs, job([H100], (25, 25.5), user="late")], (0, 26))
    found = report(history, Period(at(0), at(26 * 3600)), "day")
    cells = usage_cells(found, 1)
    assert [row.cells[:3] for row in cells.rows if row.cells[1] != "(unheld)"] == [
        ["2026-01-01", "early0", "3.0"],
        ["2026-01-01", "(2 more)", "3.0"],
        ["2026-01-02*", "late", "0.5"],
    ]
    assert "top 1 of each day" in " ".join(cells.notes)
    assert "2026-01-02*" in report_page(found, None)
    rows = list(csv.DictReader(report_csv(found)))
    assert [row["period_end"][:13] for row in rows if row["kind"] == "unheld"] == [
        "2026-01-02T00",
        "2026-01-02T02",
    ]


def test_a_long_table_has_every_row_whole_in_a_narrow_terminal(history, zone, capsys, monkeypatch):
    zone("UTC")
    record(history, [job(hours=(0, 100))], (0, 100))
    monkeypatch.setenv("COLUMNS", "40")
    print_view(report_view(report(history, Period(at(3600), at(100 * 3600)), "hour"), None))
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "vision" in line]
    assert [(line[4], line[-1]) for line in lines] == [("1.00", "2.00")] * 99


def test_a_narrow_terminal_has_each_period_above_its_rows(history, zone, capsys, monkeypatch):
    zone("UTC")
    record(history, [job(hours=(0, 48))], (0, 48))
    monkeypatch.setenv("COLUMNS", "64")
    print_view(report_view(report(history, Period(at(0), at(48 * 3600)), "day"), None))
    words = [word for line in capsys.readouterr().out.splitlines() for word in line.split()[:1]]
    assert words[words.index("2026-01-02") :][:3] == ["2026-01-02", "vision", "(unheld)"]
    assert "Total" in words


def test_absurd_sizes_are_refused(history, monkeypatch):
    with pytest.raises(UsageError, match="at most 10,000 hours"):
        periods_of(Period(0, at(0)), "hour")
    record(history, [job()])
    monkeypatch.setattr(totals, "MAX_BOARD_SLICES", 200)
    with pytest.raises(UsageError, match="3 GPUs in 72 steps"):
        report(history, Period(at(0), at(72 * 3600)), "hour")
