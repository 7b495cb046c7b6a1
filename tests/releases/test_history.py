"""The jobs, verdicts, faults and hourly sums in a release's history give its answers."""

import contextlib
import sqlite3

import pytest

from tests.releases import lab
from tests.releases.answers import ask, ask_server, differences
from tests.releases.staging import Clock
from tests.web.client import serve


@pytest.fixture(autouse=True)
def at_the_time_of_its_answers(said, gpumon):
    Clock(gpumon, said["now_ns"], is_running=False)


def delete_readings(before_ns):
    with contextlib.closing(sqlite3.connect("lab/history.sqlite")) as database, database:
        for table in ("gpu", "mig", "process"):
            database.execute(f"DELETE FROM {table} WHERE time_ns < ?", [before_ns])


@pytest.mark.parametrize("command", ["report", "jobs", "job", "health", "export"])
def test_a_command_gives_its_answers(said, gpumon, command):
    answers = [(words, answer) for words, answer in said["answers"] if words[0] == command]
    assert answers
    for words, answer in answers:
        assert list(differences(answer, ask(gpumon, words))) == [], words


def test_the_pages_give_its_json_and_csv(said, gpumon):
    server = serve(gpumon, lab.STATE, *lab.PRICES, *lab.CARBON)
    for route, answer in said["routes"]:
        assert list(differences(answer, ask_server(server.port, route))) == [], route


def test_stored_verdicts_open_whole_without_the_readings(said, gpumon):
    """No new verdict can be made then. These sentences are stored, and are shown as they are."""
    delete_readings(said["now_ns"])
    assert [run["outcome"] for run in said["runs"]] == ["nothing_found", "findings", "too_short"]
    for run in said["runs"]:
        job = ask(gpumon, ("job", run["run_id"], lab.STATE, "--json"))
        verdict = {key: run[key] for key in ("outcome", "findings", "exit_status")}
        assert list(differences(verdict, job)) == []
        assert [each["evidence"] for each in job["findings"]] == [
            each["evidence"] for each in run["findings"]
        ]
        assert job["next_time"] == run["next_time"] and set(run["notes"]) <= set(job["notes"])


def test_its_hourly_sums_give_the_same_bill_without_the_raw_points(said, gpumon):
    delete_readings(lab.TEN_NS)
    answers = [(words, answer) for words, answer in said["answers"] if lab.WHOLE_HOUR[0] in words]
    assert answers
    for words, answer in answers:
        bill = {key: answer[key] for key in ("rows", "held", "total")}
        assert list(differences(bill, ask(gpumon, words))) == [], words
