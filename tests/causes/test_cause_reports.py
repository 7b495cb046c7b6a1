"""Reports by cause: their sums, their rows and their outputs."""

import csv
import json
import random
from collections import Counter

import pytest

from gpumon.model.causes import WASTES, Cause
from gpumon.model.errors import UsageError
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection
from gpumon.views.csv_tables import report_csv, report_table
from gpumon.views.html.report import report_page
from gpumon.views.json_shapes import as_json, report_shape
from gpumon.views.terminal.console import open_console
from gpumon.views.terminal.report import report_view
from tests.causes.lab import (
    IDLES,
    PRICES,
    SPINS,
    STARVES,
    UNREADABLE,
    WORKS,
    Phase,
    between,
    minutes_of,
    recording,
    report,
    run_end,
)
from tests.stores import Store

MINUTES = 200
FIGURES = ("gpu_hours", "energy_kwh", "cost")


def write_random_lab(store, rng):
    for host in ("node1", "node2", "node3"):
        phases, ends = [], []
        for gpu in (0, 1):
            minute = 0
            while (start := minute + rng.choice([0, 0, 17])) < MINUTES:
                job, user = f"{host}-{gpu}-{start}", rng.choice(["vision", "speech"])
                tags = {"job_run_tags": json.dumps({"team": rng.choice("ab")})}
                minute = start
                for does in rng.choices([WORKS, WORKS, SPINS, IDLES, STARVES, UNREADABLE], k=2):
                    span = (minute, minute := minute + rng.randrange(3, 60))
                    phases.append(Phase(job, span, does, gpu, user, fields=tags))
                ends.append(run_end(job, (start, minute), rng.choice([0, 1, 130])))

        def boards(index, minute):
            return {"drained_since_seconds": 1} if index and minute > 100 else {}

        points = recording(phases, (0, MINUTES), host, 2, boards, is_old=host == "node3")
        store.write([*points, *ends], host)


def shape_of(found):
    return json.loads(as_json(report_shape(found, False)))


@pytest.mark.parametrize("seed", [1])
def test_the_causes_add_up_to_the_total_however_the_report_is_cut(store, seed):
    rng = random.Random(seed)
    write_random_lab(store, rng)
    period = between(rng.randrange(50), rng.randrange(130, MINUTES))
    for where in ({}, {"user": "speech"}, {"team": "a"}, {"host": "node2"}):
        plain = shape_of(report(store, "host", period, **where))
        groupings = ["user", "cause", "cause,user", "job,cause", "team,cause", "gpu,cause"]
        for by in rng.sample(groupings, 2):
            every = rng.choice([None, "hour"])
            found = shape_of(report(store, by, period, every, **where))
            causes = found["hours_by_cause"]
            assert [each["cause"] for each in causes] == [cause.value for cause in Cause]
            for name in FIGURES:
                assert min(each[name] for each in causes) >= 0
                for rows in (causes, found["rows"], [found["total"]]):
                    assert sum(row[name] for row in rows) == pytest.approx(plain["total"][name])
            for each in causes if "cause" in by else ():
                own = (row["gpu_hours"] for row in found["rows"] if row["cause"] == each["cause"])
                assert sum(own) == pytest.approx(each["gpu_hours"])


def test_boards_holders_and_the_record_give_the_same_causes(store):
    write_random_lab(store, random.Random(3))
    period = between(60, 180)
    of_boards = minutes_of(report(store, "user", period).causes.totals)
    assert len(of_boards) == len(Cause)
    for by in ("user,cause", "job,cause", "team,cause"):
        assert minutes_of(report(store, by, period).causes.totals) == of_boards
    of_users = Counter()
    for user in ("vision", "speech"):
        of_users.update(minutes_of(report(store, "host", period, user=user).causes.totals))
    assert {c.value: of_users[c.value] for c in WASTES} == {c.value: of_boards[c] for c in WASTES}


@pytest.mark.parametrize("where", [{}, {"user": "speech"}, {"team": "b"}])
def test_the_worst_jobs_are_the_largest_rows_of_a_report_by_job(store, where):
    write_random_lab(store, random.Random(3))
    worst = report(store, "host", between(60, 180), **where).causes.worst_jobs
    rows = report(store, "cause,job", between(60, 180), **where).usage.held
    assert worst[Cause.FAILED]
    for cause in WASTES:
        own = {key[1:3]: row.gpu_hours for key, row in rows.items() if key[0] == cause}
        largest = sorted((hours for hours in own.values() if hours >= 1 / 60), reverse=True)[:3]
        assert [job.gpu_hours for job in worst[cause]] == pytest.approx(largest)
        assert [own[job.id, job.user] for job in worst[cause]] == pytest.approx(largest)


@pytest.mark.parametrize("where", [{}, {"user": ["speech"]}, {"team": ["b"]}, {"cause": ["hung"]}])
def test_a_bill_has_the_same_rows_without_its_causes(store, where):
    write_random_lab(store, random.Random(3))
    with store.reader() as reader:
        for by in ("user", "job", "gpu", "team,cause"):
            request = (reader, between(60, 180), by, PRICES, False, Selection(where))
            whole, bare = (
                [*report_table(build_report(*request, every="hour", with_causes=wanted))[1]]
                for wanted in (True, False)
            )
            assert whole and bare == [pytest.approx(row) for row in whole]


@pytest.fixture
def small_lab(tmp_path):
    store = Store(tmp_path)
    phases = [Phase("7", (0, 30), WORKS), Phase("7", (30, 90), SPINS)]
    phases.append(Phase("8", (0, 120), IDLES, 1, "<b>speech"))
    store.write(recording(phases, (0, 120), gpus=2))
    return store


def test_the_csv_has_a_row_for_each_user_and_cause(small_lab):
    text = "".join(report_csv(report(small_lab, "user,cause"))).lstrip("\ufeff")
    rows = [
        (row["kind"], row["user"], row["cause"], float(row["gpu_hours"]))
        for row in csv.DictReader(text.splitlines())
    ]
    assert rows == [
        ("held", "<b>speech", "held_but_idle", 2),
        ("held", "vision", "at_work", 0.5),
        ("held", "vision", "hung", 1),
        ("unheld", "", "unheld", 0.5),
    ]


def test_a_filter_keeps_only_its_causes(small_lab):
    found = report(small_lab, cause="Held but idle,unheld")
    assert minutes_of(found.causes.totals) == {"held_but_idle": 120, "unheld": 30}
    assert list(found.usage.held) == [("<b>speech",)]
    assert found.usage.total.gpu_hours == pytest.approx(2.5)
    assert not found.causes.worst_jobs[Cause.HUNG]
    with pytest.raises(UsageError, match=r"no cause 'lost'.*at_work"):
        report(small_lab, cause="lost")


def test_a_users_tag_named_cause_keeps_its_meaning(tmp_path):
    store = Store(tmp_path)
    store.write(recording([Phase("7", (0, 60), WORKS)], (0, 60)), tags={"cause": "climate"})
    assert list(report(store, "cause").usage.held) == [("climate",)]
    assert report(store, cause="climate").usage.total.gpu_hours == pytest.approx(1)
    assert list(report(store, "causes").usage.held) == [("at_work",)]


def test_each_output_leads_to_the_worst_job(small_lab):
    found, console = report(small_lab, "user,cause", every="hour"), open_console()
    with console.capture() as terminal:
        console.print(report_view(found, None))
    page = report_page(found, None)
    for text in (terminal.get(), page):
        assert "gpumon job 7" in text
        assert "NCCL_DEBUG" in text
    assert "<b>speech" not in page
    assert page.count('<svg role="img" aria-label="') == 5
    opened = [(job["cause"], job["open_with"]) for job in shape_of(found)["worst_jobs"]]
    assert opened == [("hung", "gpumon job 7"), ("held_but_idle", "gpumon job 8")]
