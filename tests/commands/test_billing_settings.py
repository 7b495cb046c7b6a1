"""Prices, their file and the currency, through the daemon, `run`, `doctor` and the pages."""

import os
import time
from pathlib import Path

import pytest

from gpumon.accounting.amounts import Amounts
from gpumon.commands.doctor_billing import is_open_to_all
from gpumon.commands.run.midnights import Midnights
from gpumon.commands.run.parts import RunParts
from gpumon.config.settings import load_settings
from gpumon.config.shared import MACHINE_FILE, system_path
from gpumon.model.calendar import CalendarPeriod, local_day
from gpumon.model.catalogue import PROCESS
from gpumon.model.errors import UsageError
from gpumon.model.gpus import gpu_id
from gpumon.model.periods import SECOND
from gpumon.model.points import Point, make_tags
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.web.query_service import QueryService
from tests.commands.test_run import GIB, finish, start_job
from tests.commands.test_run_share import wait_for_stored_seconds
from tests.history import stored
from tests.standin import Process

WRONG = {
    "GPUMON_PRICE": "0,30",
    "GPUMON_CURRENCY": "=1",
    "GPUMON_NOTIFY": "nobody",
    "GPUMON_ALERT_RULES": "none=1h",
    "GPUMON_WEB_URL": "lab",
    "GPUMON_PROMETHEUS": "high",
}


def write_machine_file(text):
    system_path(MACHINE_FILE).parent.mkdir(parents=True, exist_ok=True)
    system_path(MACHINE_FILE).write_text(text)


def test_wrong_extras_and_bad_files_stop_only_what_needs_them(driver, gpumon):
    Path("bad.csv").write_text("price\ndear\n")
    env = WRONG | {f"GPUMON_{name}": "bad.csv" for name in ("PRICES", "PROJECTS", "BUDGETS")}
    recorded = gpumon("record", "--duration=0.1", env=env)
    assert recorded.returncode == 0
    assert stored("gpu")
    checked = gpumon("doctor", env=env)
    assert checked.returncode == 1
    for key in WRONG:
        assert key in recorded.stderr
        assert f"{key}: " in checked.stdout
    for words in (["health"], ["top", "--once"]):
        assert gpumon(*words, env=env).returncode == 0
    assert "not stored" not in gpumon("run", "true", env=env).stderr
    refused = gpumon("report", env=env)
    assert refused.returncode == 2
    assert "GPUMON_PRICE: '0,30'" in refused.stderr


def test_a_wrong_setting_that_guards_owners_is_still_refused(monkeypatch):
    monkeypatch.setenv("GPUMON_WEB_HIDE_OWNERS", "please")
    with pytest.raises(UsageError, match="neither true nor false"):
        load_settings()


def test_a_file_in_the_machines_settings_needs_its_whole_path():
    write_machine_file("GPUMON_PRICES=prices.csv\n")
    assert "not a whole path" in load_settings().mistakes["prices"]


def test_doctor_names_the_line_and_a_place_that_the_services_cannot_read(driver, gpumon):
    (path := Path("prices.csv").absolute()).write_text("price\ndear\n")
    write_machine_file(f"GPUMON_PRICES={path}\n")
    assert "line 2: 'dear'" in " ".join(gpumon("doctor").stdout.split())
    path.write_text("price\n2\n")
    path.chmod(0o600)
    assert "may be unable to read" in " ".join(gpumon("doctor").stdout.split())
    assert is_open_to_all(Path(os.devnull))


def test_a_run_is_priced_by_the_file_and_outlives_a_bad_one(driver, gpumon):
    Path("prices.csv").write_text("from;price\n2020-01-01;3600,00 €\n2199-01-01;1\n")
    running, pid = start_job(gpumon, "--prices=prices.csv")
    driver.gpus[0].set_processes([Process(pid, GIB)])
    wait_for_stored_seconds(0)
    summary = finish(running, driver)
    assert summary["total"]["cost"] > 0
    assert summary["total"]["cost"] == pytest.approx(summary["total"]["held_seconds"])
    assert summary["currency"] == "€"
    assert gpumon("run", "--prices=missing.csv", "touch", "ran").returncode == 2
    result = gpumon("run", "touch", "ran", env={"GPUMON_PRICES": "missing.csv"})
    assert (result.returncode, Path("ran").exists()) == (0, True)


def test_a_run_keeps_what_it_had_used_at_each_midnight():
    today = CalendarPeriod("day", local_day(time.time_ns()))
    first_ns, second_ns = today.after().period
    midnights, tags, used = Midnights(today.period.start_ns), make_tags({"uuid": "a"}), Amounts(0)
    for time_ns in (first_ns - 1, first_ns, first_ns + 1, second_ns + 1):
        midnights.pass_to(time_ns, {tags: used})
        used.seconds += 1
    assert midnights.of(gpu_id(tags)) == {first_ns: Amounts(1), second_ns: Amounts(3)}


def test_a_runs_record_has_what_it_had_used_at_midnight():
    midnight_ns = CalendarPeriod("day", local_day(time.time_ns())).period.end_ns
    names = {"run_id": "a", "job_id": "a", "job_kind": "run", "user": "u", "job_name": None}
    parts, points = RunParts(load_settings({}), names, 0), []
    parts.open(points.extend)
    for second in range(12):
        time_ns = midnight_ns + (second - 9) * SECOND
        entry = Point(PROCESS, make_tags({"gpu": 0}), {"held_seconds": 1}, time_ns)
        parts.add(Tick(time_ns, second, Depth.FULL), [entry])
    before = [point.fields["part_held_seconds"] for point in points if point.time_ns < midnight_ns]
    assert max(before) == 9


def test_the_pages_follow_edits_and_never_use_an_outdated_price(caplog):
    queries, path = QueryService(load_settings({"prices": "prices.csv"})), Path("prices.csv")

    def cost_with(price):
        path.write_text(f"price\n{price}\n")
        return queries.files.prices().cost_at([(0, "H100", Amounts(3600))])

    assert [cost_with(price) for price in (2, 30, "dear")] == [2, 30, None]
    assert str(Path.cwd()) not in queries.files.prices().why_unknown([])
    assert caplog.text.count("prices.csv, line 2") == 1
    assert cost_with(4) == 4
