"""The demo is one lab for every command and page, and a real lab stays out of it."""

import contextlib
import json
import re
import time
from datetime import datetime
from pathlib import Path

import pytest

from gpumon.accounting.prices import Prices
from gpumon.config.settings import load_settings
from gpumon.demo import lab
from gpumon.demo.hosts import LAB_JOBS
from gpumon.model.calendar import CalendarPeriod, local_day
from gpumon.model.periods import DAY, HOUR, SECOND, Period, url_time
from gpumon.queries.report import build_report
from gpumon.storage.sqlite.reader import HistoryReader
from tests.receivers import Webhook
from tests.support import free_port
from tests.web.client import get, serve

LAST_MONTH = CalendarPeriod.containing("month", local_day(time.time_ns())).before()
OLDEST_DAY = LAST_MONTH.before().first_day.isoformat()


def answer(gpumon, *arguments, env=None):
    done = gpumon(*arguments, "--demo", "--json", env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def hours_and_energy(report):
    return {
        (row["kind"], row.get("project"), row.get("user")): (
            round(row["gpu_hours"], 4),
            round(row["energy_kwh"], 4),
        )
        for row in report["rows"]
    }


def test_commands_and_pages_show_one_lab_even_after_a_recording(gpumon):
    assert gpumon("--demo", "--duration=0.1").returncode == 0
    port = serve(gpumon, "--demo").port
    for day in (OLDEST_DAY, "yesterday"):
        printed = answer(gpumon, "report", f"--period={day}", "--by=project,user")
        served = get(port, f"/api/v1/report?period={day}&by=project,user").json
        assert hours_and_energy(served) == hours_and_energy(printed)
        assert (printed["simulated"], printed["currency"]) == (True, "EUR")
    projects = {row["project"] for row in printed["rows"] if row["kind"] == "held"}
    assert projects >= {"imaging", "chatbot", "dialects", "teaching", None}


def test_the_jobs_of_the_oldest_day_open_by_their_ids(gpumon):
    jobs = answer(gpumon, "jobs", f"--period={OLDEST_DAY}")["jobs"]
    one_of_each_kind = {job["kind"]: job for job in jobs}.values()
    opened = answer(gpumon, "job", *(job["id"] for job in one_of_each_kind))["jobs"]
    energy = [job["total"]["energy_joules"] / 3.6e6 for job in opened]
    assert energy == pytest.approx([job["energy_kwh"] for job in one_of_each_kind])
    assert len(energy) >= 3


def test_each_board_has_a_serial_number_that_finds_it(gpumon):
    port = serve(gpumon, "--demo").port
    serials = [
        serial
        for host in ("demo", "node2", "node3", "workstation")
        for serial in re.findall(r"SIM\d+", get(port, f"/board?find={host}").text)
    ]
    assert len(set(serials)) == 18
    assert "This board is faulty" in get(port, "/board?find=SIM00010002").text


def test_a_period_between_two_samples_shows_its_holders(gpumon):
    port = serve(gpumon, "--demo").port
    start_ns = (time.time_ns() - 3 * DAY) // HOUR * HOUR + 300 * SECOND
    period = f"since={url_time(start_ns)}&until={url_time(start_ns + 900 * SECOND)}"
    assert "python pretrain.py" in get(port, f"/host?name=demo&{period}").text


def test_no_job_runs_across_the_end_of_a_block():
    assert [job for job in LAB_JOBS if lab.BLOCK_NS % (job.hours * HOUR)] == []


def test_the_past_is_the_same_in_whichever_order_it_is_simulated(tmp_path):
    start_ns = (time.time_ns() - 10 * DAY) // lab.BLOCK_NS * lab.BLOCK_NS
    first = Period(start_ns, start_ns + lab.BLOCK_NS)
    second = Period(first.end_ns, first.end_ns + lab.BLOCK_NS)
    whole, totals = Period(first.start_ns, second.end_ns), []
    for name, periods in {"at once": [whole], "backwards": [second, first]}.items():
        with contextlib.closing(lab.Lab(tmp_path / name, "demo", start_ns)) as simulated:
            for period in periods:
                simulated.simulate([period])
        with contextlib.closing(HistoryReader(tmp_path / name, "demo")) as reader:
            total = build_report(reader, whole, "user", Prices()).usage.total
        totals.append((total.gpu_hours, total.idle_gpu_hours, total.energy_kwh))
    assert totals[0] == pytest.approx(totals[1])
    assert totals[0][0] == pytest.approx(18 * whole.seconds / 3600)


@pytest.mark.parametrize("now", ["2027-03-01T00:00:30", "2027-08-29T23:59:30", "2028-01-05T12:00"])
def test_the_last_day_is_whole_on_any_date(monkeypatch, now):
    now_ns = round(datetime.fromisoformat(now).timestamp()) * SECOND
    monkeypatch.setattr(time, "time_ns", lambda: now_ns)
    period = Period(now_ns - DAY, now_ns)
    with lab.lab_reader(load_settings({"demo": True}), period) as reader:
        report = build_report(reader, period, "user", Prices())
    assert report.hosts["demo"].percent == pytest.approx(100, abs=0.01)


def test_a_real_labs_files_stay_out_unless_they_are_arguments(gpumon):
    Path("real.csv").write_text("user,project\nstudent,real-grant\n")
    Path(".env").write_text("GPUMON_PROJECTS=real.csv\nGPUMON_PRICE=99\nGPUMON_CURRENCY=USD\n")
    report = ("report", "--since=1h", "--by=project")
    plain = gpumon(*report, "--demo", env={"GPUMON_BUDGETS": "missing.csv"})
    assert "teaching" in plain.stdout and "EUR" in plain.stdout
    assert "real-grant" not in plain.stdout
    assert "leaves out GPUMON_PROJECTS in .env" in plain.stderr
    given = gpumon(*report, "--demo", "--projects=real.csv", "--price=1").stdout
    assert "real-grant" in given and "teaching" not in given and "EUR" not in given


def test_a_real_labs_receivers_get_nothing(gpumon):
    with contextlib.closing(Webhook()) as real:
        Path(".env").write_text(f"GPUMON_NOTIFY={real.url}\n")
        running = gpumon.start("serve", free_port(), "--demo")
        running.wait_for_output("The pages are at", timeout=120)
        assert running.stop() == 0
    assert "leaves out GPUMON_NOTIFY" in running.output()
    assert real.messages == []


def test_the_last_days_have_every_cause_and_both_kinds_of_budget(gpumon):
    report = answer(gpumon, "report", "--since=2d")
    assert [each["cause"] for each in report["hours_by_cause"] if not each["gpu_hours"]] == []
    used = {each["project"]: each["used_percent"] for each in report["budgets"]}
    assert 80 < used["imaging"] < 100
    assert used["enzymes"] < 10
    assert "gpumon job --demo " in json.dumps(report["worst_jobs"])


def test_a_job_has_a_profile_and_a_throughput(gpumon):
    jobs = answer(gpumon, "jobs", "--user=speech")["jobs"]
    job = answer(gpumon, "job", next(job["id"] for job in jobs if job["state"] == "ended"))
    assert job["profile"][0]["activity"] == "loading_data"
    assert job["throughput"]["joules_per_token"] > 0
