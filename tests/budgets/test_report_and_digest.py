"""gpumon report with --budgets and with --notify. See lab.py for the data."""

import contextlib
import csv
import io
import json

import pytest

from gpumon.accounting.prices import Prices
from gpumon.accounting.projects import NO_PROJECTS
from gpumon.config.periods import parse_whole_period
from gpumon.model.periods import Period
from gpumon.queries.digest import read_digest
from gpumon.queries.report import build_report
from gpumon.views.digest import digest_message
from tests.budgets.lab import days_of_use, midnight
from tests.receivers import SECRET, MailServer, Webhook
from tests.stores import Store, happening

WEEK = "--period=2026-W24"  # 8 to 14 June
HOSTILE = "=<script>[/bold]"


@pytest.fixture
def local(tmp_path):
    return Store(tmp_path / "history")


@pytest.fixture
def report(gpumon, local, tmp_path):
    local.write(days_of_use(1, 7, hours=(20, 4)) + days_of_use(8, 14))
    (tmp_path / "budgets.csv").write_text(
        f"user,hours,money,every\nspeech,,900,month\nvision,360,,month\n{HOSTILE},5,,week"
    )
    files = ("--budgets=budgets.csv", "--gpu_hour_price=2", "--currency=EUR")

    def run(*words, status=0, env=None):
        done = gpumon("report", *local.arguments, *files, *words, env=env)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def hook():
    with contextlib.closing(Webhook()) as webhook:
        yield webhook


def digest_text(store, period, end_ns=None):
    named = parse_whole_period(period, midnight(60))
    asked = Period(named.period.start_ns, end_ns or named.period.end_ns)
    with store.reader() as reader:
        built = build_report(reader, asked, "user", Prices())
        digest = read_digest(reader, built, asked, named, Prices(), NO_PROJECTS)
    return digest_message(digest, None).text


def test_every_form_has_the_budgets(report):
    first, second, _ = budgets = json.loads(report(WEEK, "--json").stdout)["budgets"]
    assert first | {"used_percent": None} == {
        "project": None,
        "user": "vision",
        "unit": "gpu_hours",
        "currency": None,
        "amount": 360,
        "first_day": "2026-06-01",
        "last_day": "2026-06-30",
        "every": "month",
        "used": 308,
        "left": 52,
        "used_percent": None,
        "recent_per_day": 24,
        "outlook": "runs_out",
        "runs_out_on": "2026-06-17",
        "coverage_percent": 100,
        "notes": [],
    }
    assert (second["used"], second["currency"], second["outlook"]) == (140, "EUR", "lasts")
    assert json.loads(report(WEEK, "--json", "--only_budgets").stdout)["budgets"] == budgets
    rows = list(csv.DictReader(io.StringIO(report(WEEK, "--csv", "--only_budgets").stdout)))
    assert [row["left"] for row in rows] == ["52.0", "760.0", "5.0"]
    assert set(first) < set(rows[0])
    assert rows[2]["user"] == f"'{HOSTILE}"
    for words in ((), ("--only_budgets",)):
        text, page = report(WEEK, *words).stdout, report(WEEK, *words, "--html").stdout
        assert "The budget of user vision runs out on 17 June 2026" in text
        assert HOSTILE in text
        assert "The budget of user vision runs out on 17 June 2026" in page
        assert "<script>" not in page


def test_the_bills_csv_does_not_depend_on_the_budgets(report, tmp_path):
    before = report(WEEK, "--csv").stdout
    (tmp_path / "budgets.csv").write_text("user,hours\nvision,many")
    assert report(WEEK, "--csv").stdout == before
    assert "budgets.csv, line 2" in report(WEEK, status=2).stderr


def test_the_digest_reaches_mail_and_a_webhook(report, local, hook):
    local.write([happening(midnight(9), "xid", 1, "Xid 79: gone.", 79)])
    with contextlib.closing(MailServer()) as mail:
        urls = (f"--notify={hook.url}", f"--notify={mail.url('head@example.org')}")
        printed = report(WEEK, *urls, "--web_url=https://lab.example.org/gpus").stdout
    ((_, subject, mailed),), (posted,) = mail.mails, hook.messages
    assert subject == posted["title"] == "gpumon: GPU use in week 24 of 2026"
    assert mailed.strip().splitlines() == posted["message"].splitlines()
    for text in (
        "held 210 GPU-hours",
        "25% more than in the week before (168 GPU-hours)",
        "420.00 EUR. That is 25% more",
        "- vision: 168 GPU-hours (80%), 336.00 EUR",
        "- The budget of user vision runs out on 17 June 2026",
        "- node1 GPU 1: 1 fault",
        "https://lab.example.org/gpus/usage?period=2026-W24",
    ):
        assert text in posted["message"]
        assert text in printed
    assert "of user speech" not in printed


def test_only_the_argument_sends(report, hook, tmp_path):
    (tmp_path / ".env").write_text(f"GPUMON_NOTIFY={hook.url}\nGPUMON_WEEKLY_DIGEST=1")
    report(WEEK, env={"GPUMON_NOTIFY": hook.url})
    report(WEEK)
    report(WEEK, env={"GPUMON_WEB_URL": "ftp://"})
    assert "--notify is empty" in report(WEEK, "--notify=", status=2).stderr
    assert "--json" in report(WEEK, f"--notify={hook.url}", "--json", status=2).stderr
    assert hook.tries == 0


@pytest.mark.parametrize(
    ("only", "change"),
    [
        ("--user=speech", "50% more than in the week before (28 "),
        ("--where=cause=hung", "the same"),
    ],
)
def test_both_periods_have_the_reports_filters(report, hook, only, change):
    assert f"That is {change}" in report(WEEK, only, f"--notify={hook.url}").stdout


def test_a_failed_delivery_is_an_error_without_the_secret(report, hook):
    hook.status = 500
    done = report(WEEK, f"--notify={hook.url}", "--debug", status=1)
    assert "Receiver 1 (JSON) did not accept" in done.stderr
    assert SECRET not in done.stdout + done.stderr


def test_the_wastes_of_the_demo_lead_to_jobs(gpumon, hook):
    gpumon("report", "--demo", "--since=3d", f"--notify={hook.url}")
    wastes = hook.messages[0]["message"].split("Largest wastes:\n")[1].split("\n\n")[0]
    hours = [float(line.split(": ")[1].split()[0].replace(",", "")) for line in wastes.splitlines()]
    assert len(hours) == 3
    assert hours == sorted(hours, reverse=True)
    assert "The worst job" in wastes
    assert hook.titles[0].startswith("gpumon: SIMULATED")


@pytest.mark.parametrize(
    ("first_day", "sentence"),
    [
        (1, "That is about as much as in the week before (210 GPU-hours)."),
        (6, "no comparison, because 96 GPU-hours were recorded in the week before, and 336"),
        (8, "Nothing was recorded in the week before"),
    ],
)
def test_a_week_with_little_data_is_not_compared(store, first_day, sentence):
    store.write(days_of_use(first_day, 14))
    text = digest_text(store, "2026-W24")
    assert sentence in text
    assert "more than" not in text


def test_a_new_host_is_no_rise_in_use(local):
    local.write(days_of_use(1, 14))
    local.write(days_of_use(8, 14), "node2")
    assert "There is no comparison" in digest_text(local, "2026-W24")


def test_months_are_compared_by_day_and_a_part_with_the_same_part(local):
    local.write(days_of_use(1, 61))
    assert "about as much a day as in the month before (900" in digest_text(local, "2026-07")
    begun = digest_text(local, "2026-07", midnight(34))
    assert "about as much as in the same part of the month before (90 " in begun
