"""`gpumon report --demand` as a user runs it."""

import csv
import json

import pytest

from gpumon.model.periods import iso_time
from tests.demand.labs import BUSY, FREE, H100, SIZES, record
from tests.history import stored
from tests.standin import Process
from tests.stores import at, held_hour
from tests.support import wait_for

PERIOD = ("--since", iso_time(at(0)), "--until", iso_time(at(7 * 86_400)))
MARKED = "=<b>[red]X"


def test_all_forms_give_the_same_answer(gpumon, history, monkeypatch):
    def report(*options):
        words = ("report", "--demand", *PERIOD, *history.arguments, *options)
        done = gpumon(*words, env={"TZ": "UTC"})
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    monkeypatch.setitem(SIZES, MARKED, SIZES[H100])
    history.write(record(lambda h: [BUSY if 9 <= h % 24 < 15 else FREE], models=[MARKED]))
    (model,) = json.loads(report("--json"))["demand"]
    assert (model["none_free_percent"], model["conclusion"]) == (25, "more_gpus")
    week = {(cell["weekday"], cell["hour"]): cell["none_free_percent"] for cell in model["week"]}
    assert (week[1, 9], week[1, 8], week[2, 9]) == (100, 0, None)

    lines = report().splitlines()
    assert lines[-1] == model["conclusion_text"]
    assert f"{MARKED}, 1 GPU" in lines
    assert f"Mon{'  .' * 9}{' ##' * 6}{'  .' * 9}" in lines
    assert f"Tue{'  ?' * 24}" in lines

    total, *cells = csv.DictReader(report("--csv").removeprefix("\ufeff").splitlines())
    assert (total["model"], total["conclusion"]) == (f"'{MARKED}", "more_gpus")
    assert (
        sum(int(cell["none_free_hours"]) for cell in cells) == int(total["none_free_hours"]) == 30
    )

    page = report("--html")
    assert model["conclusion_text"] in page
    assert (page.count('class="shade4"'), page.count('class="no-data"')) == (30, 48)
    assert "<b>" not in page


def test_less_than_an_hour_is_too_little(gpumon, history):
    history.write(held_hour(at(600)))
    period = ("--since", iso_time(at(300)), "--until", iso_time(at(900)))
    done = gpumon("report", "--demand", *period, *history.arguments)
    assert done.returncode == 0
    assert "too little data" in done.stdout


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--user=vision", 2, "no filter by user"),
        ("--where=project=vision", 2, "no filter by user"),
        ("--every=week", 2, "Leave out --every"),
        ("--by=host", 2, "Leave out --by"),
        ("log.csv", 2, "Leave the LOG out"),
        ("--hostname=other", 1, "Nothing"),
    ],
)
def test_what_does_not_fit_is_refused(gpumon, history, option, status, message):
    history.write(held_hour(at(600)))
    done = gpumon("report", "--demand", *PERIOD, *history.arguments, option)
    assert done.returncode == status
    assert message in done.stderr


def test_the_daemon_books_the_wait_of_a_run_that_never_starts(gpumon, driver):
    def booked():
        return [row for row in stored("gpu") if "demand_waiting_seconds" in row]

    driver.install("h100", "h100", "h100")
    driver.gpus[2].set(name="NVIDIA L4")
    for gpu in driver.gpus:
        gpu.set_processes([Process(1, utilization=50)])
    gpumon.start("run", "--free=1", "--model=h100", "true").wait_for_output("Waiting")
    gpumon.start("--flush_interval=0.1")
    wait_for(lambda: len(booked()) >= 2)
    assert {row["gpu"] for row in booked()} == {"0", "1"}
    assert {row["demand_waiting_seconds"] / row["interval_seconds"] for row in booked()} == {0.5}
